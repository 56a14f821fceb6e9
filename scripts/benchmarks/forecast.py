"""What the forecast adds to a check, with the import of its modules."""

from __future__ import annotations

from functools import partial

from benchmarks.harness import Bench, medians, show
from tests.fakes.drivers import Gpu, nvidia_driver

#: Times the verdict and the report's line, in a process that has imported all else that a check needs.
TIMED = """\
import gc, sys, time
gc.set_threshold(100_000)  # As the command does.
from preflight import snapshots
from preflight.probes import built_in
from preflight.probes.engine.situation import Situation
import preflight.report.summary
s, fit = Situation(snapshots.load(sys.argv[1])), built_in()["device.fit"]
if sys.argv[3] == "ahead":  # As a check does while it waits for the driver.
    import preflight.report.forecast
began = time.thread_time()
verdicts = list(fit.judge(s))
from preflight.report import forecast
assert forecast.of_job(s).line and verdicts[0].status == sys.argv[2], verdicts
print(time.thread_time() - began)
"""
LAUNCHES = {
    "a job that fits": ("--model 7b --max_length 1024", "pass"),
    "one that does not, with the search for its hint": ("--model 70b --tuner_type full", "fail"),
}


def measure(bench: Bench) -> None:
    variables = {**bench.swift_job(), **nvidia_driver(bench.scratch, [Gpu()], version="580.95.05", cuda=13000)}
    for name, (flags, status) in LAUNCHES.items():
        launch = f"swift sft --model_type llama --template default --dataset rows.jsonl {flags}".split()
        snapshot = bench.run([bench.preflight, "snapshot", "--quick", "--", *launch], **variables).stdout
        (bench.scratch / "snapshot.json").write_text(snapshot)

        def timer(imports: str, status: str = status) -> float:
            done = bench.run([bench.python, "-c", TIMED, "snapshot.json", status, imports])
            if done.returncode:
                raise SystemExit(done.stderr)
            return float(done.stdout)

        whole, rest = medians({imports: partial(timer, imports) for imports in ("late", "ahead")}).values()
        show(name, f"{whole * 1000:.1f} ms of CPU, {rest * 1000:.1f} ms of it after the driver's answer")
