"""What --rehearse costs for models shaped as 7B and 70B, against the real two steps of a tiny one, under ms-swift."""

from __future__ import annotations

import shutil
import statistics
import threading

import psutil

from benchmarks.harness import Bench, medians, show

SFT = "swift sft --model_type llama --template default --dataset rows.jsonl --output_dir out"
TWO_STEPS = "--max_steps 2 --gradient_accumulation_steps 1 --use_cpu true --torch_dtype float32 --fp16 false"
#: Without a network, ms-swift's look-up of a local model on its hub would add 20 s of retries to the real run.
NO_HUB = "--check_model false"


def measure(bench: Bench) -> None:
    bench.env |= bench.swift_job()
    tiny = f"{SFT} --model tiny {TWO_STEPS} {NO_HUB}".split()

    def really() -> float:
        seconds = bench.timer(tiny)()
        shutil.rmtree(bench.scratch / "out")
        return seconds

    for model in ("7b", "70b"):
        rehearsal = [bench.preflight, "check", "--rehearse", "-v", "--", *f"{SFT} --model {model}".split()]
        bench.forget()
        report, peak = with_peak_memory(bench, rehearsal)
        if "PASS rehearsal.run" not in report:
            raise SystemExit(f"The rehearsal did not pass:\n{report}")
        real, first = medians({"real": really, "first": bench.first_time(bench.timer(rehearsal))}, rounds=3).values()
        show(f"{model}: first rehearsal, and the tiny model's real run", f"{first:.1f} s, {real:.1f} s")
        show(f"{model}: peak memory of all its processes", f"{peak / 2**30:.2f} GiB")
    for model in ("70b", "tiny"):
        repeats(bench, model)


def repeats(bench: Bench, model: str) -> None:
    """The two differ by less than a machine's speed drifts, so each round's own difference counts."""
    launch = f"{SFT} --model {model}".split()
    rehearsed, plain = (bench.timer([bench.preflight, "check", *flag, "--", *launch]) for flag in (["--rehearse"], []))
    times = [(rehearsed(), plain()) for _ in range(203)][3:]
    gap = statistics.median(first - second for first, second in times)
    without = statistics.median(second for _, second in times)
    show(f"{model}: a repeat check, and what --rehearse adds to it", f"{without * 1000:.1f} ms, {gap * 1000:+.1f} ms")


def with_peak_memory(bench: Bench, words: list[str]) -> tuple[str, int]:
    """The report, and the most that its processes held together, with shared pages counted once."""
    done, peak = threading.Event(), 0

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.2):
            try:
                peak = max(peak, sum(each.memory_full_info().pss for each in psutil.Process().children(recursive=True)))
            except psutil.Error:
                continue

    watcher = threading.Thread(target=watch)
    watcher.start()
    report = bench.run(words).stdout
    done.set()
    watcher.join()
    return report, peak
