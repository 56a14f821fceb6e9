"""A check against its peers, against its own imports, and on a large machine."""

from __future__ import annotations

from collections.abc import Callable

from benchmarks.harness import Bench, medians, show
from tests.fakes.drivers import Gpu, nvidia_driver

PEERS = (["env-doctor", "check"], ["cuda-doctor", "diagnose"], ["mlenvdoctor", "diagnose"])
SCRIPT = """\
#!/bin/bash
set -euo pipefail
MODEL=${MODEL:-tiny}
OUTPUT=output/$(basename "$MODEL")
mkdir -p "$OUTPUT"
swift sft --model "$MODEL" --model_type llama --template default --dataset rows.jsonl \\
    --use_cpu true --max_length 2048 --learning_rate 1e-4 --output_dir "$OUTPUT" 2>&1 | tee "$OUTPUT/log"
"""


def measure(bench: Bench) -> None:
    check = [bench.preflight, "check"]
    (bench.scratch / "train.py").write_text("import torch\nimport torchvision\n")
    launch = ["--", "torchrun", "--nproc_per_node", "1", "--master_port", "29517", "train.py", "--output_dir", "out"]
    (bench.scratch / "train.sh").write_text(SCRIPT)
    script, swift = [*check, "--", "bash", "train.sh"], bench.swift_job()
    ours = {
        "repeat check of a script with a model and a dataset": bench.timer(script, **swift),
        "the same, with a 7B model whose weights are missing": bench.timer(script, MODEL="7b", **swift),
        "the same script through preflight.check()": bench.timer(
            [bench.python, "-c", "import preflight; preflight.check(['bash', 'train.sh'])"], **swift
        ),
        "repeat check": bench.timer(check),
        "check --quick": bench.timer([*check, "--quick"]),
        "repeat check of a torchrun launch": bench.timer([*check, *launch]),
        "repeat run -- true": bench.timer([bench.preflight, "run", "--", "true"]),
        "python -c 'import preflight; preflight.check()'": bench.timer(
            [bench.python, "-c", "import preflight; preflight.check()"]
        ),
    }
    times = medians({**{" ".join(peer): bench.timer(peer) for peer in PEERS}, **ours}, rounds=15)
    fastest = min(seconds for name, seconds in times.items() if name not in ours)
    for name, seconds in times.items():
        show(name, f"{seconds:.3f} s" + f"  {fastest / seconds:.1f} x the fastest peer" * (name in ours))

    bare = bench.timer([bench.python, "-c", "import os, torch; os._exit(0)"])
    first = medians({"import": bare, "check": bench.first_time(bench.timer(check))})
    show("first check, over a bare import of torch", f"{first['check'] - first['import']:+.3f} s")
    bench.forget()
    show("own memory, first check of a launch", f"{bench.peak_mib(['check', *launch]):.0f} MiB")

    sizes = medians({"small": _machine(bench, 1, 0), "large": _machine(bench, 16, 1000)})
    show("repeat check, 1 stand-in GPU", f"{sizes['small']:.3f} s")
    show("with 16 and 1,000 more distributions", f"{sizes['large']:.3f} s  {sizes['large'] / sizes['small']:.2f} x")


def _machine(bench: Bench, devices: int, distributions: int) -> Callable[[], float]:
    folder = bench.scratch / f"machine-{devices}"
    site = folder / "site-packages"
    site.mkdir(parents=True)
    for number in range(distributions):
        for name in (f"filler{number}", f"filler{number}-1.0.dist-info"):
            (site / name).mkdir()
        (site / f"filler{number}-1.0.dist-info/METADATA").write_text(f"Name: filler{number}\nVersion: 1.0\n")
    driver = nvidia_driver(folder, [Gpu()] * devices, version="580.95.05", cuda=13000)
    return bench.timer([bench.preflight, "check"], PYTHONPATH=str(site), **driver)
