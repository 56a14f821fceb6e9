"""`axolotl train`, which hands its config to accelerate or torchrun (axolotl/cli/main.py and cli/utils/train.py)."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

from preflight.launch import launchers
from preflight.launch.builder import JobBuilder
from preflight.launch.flags import read_flags
from preflight.shell.command import Word

#: Its own options that go to accelerate, as do all the words after `--`.
_FOR_ACCELERATE = ("num_processes", "main_process_port")


def read(builder: JobBuilder, words: Sequence[Word]) -> None:
    builder.add("packages", "axolotl")
    if not words or words[0].text != "train":
        builder.set(trains=bool(words) and not words[0].known)
        return
    own = list(takewhile(lambda word: word.text != "--", words[1:]))
    passed_on, options = list(words[len(own) + 2 :]), read_flags(own)

    def word(text: str) -> Word:
        return words[0]._replace(text=text)

    # Only an option's first word is its value, since the config may come next.
    given = options.get("launcher")
    launcher = "python" if "no_accelerate" in options else given.texts[0] if given and given.texts else "accelerate"
    if "cloud" in options:
        builder.set(trainer="axolotl", elsewhere="axolotl --cloud")
    elif launcher == "accelerate":
        named = [
            word(f"--{name}={each.texts[0]}") for name in _FOR_ACCELERATE if (each := options.get(name)) and each.texts
        ]
        launchers.start(builder, "accelerate-launch", [*named, *passed_on, word("-m"), word("axolotl.cli.train"), *own])
    elif launcher in ("torchrun", "python"):
        if any("--rdzv_endpoint" in each.text for each in passed_on):
            passed_on.insert(0, word("--rdzv_backend=c10d"))
        flags = passed_on if launcher == "torchrun" else []
        launchers.start(builder, launcher, [*flags, word("-m"), word("axolotl.cli.train"), *own])
