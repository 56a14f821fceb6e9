"""One module for each program that starts processes. Each has `read(builder, words)`, for the words after its name."""

from __future__ import annotations

import importlib
import os
from collections.abc import Sequence

from preflight.facts.launch_details import Seen
from preflight.launch.builder import JobBuilder
from preflight.launch.flags import LauncherFlags, LauncherWords, split_launcher
from preflight.launch.interpreter import PYTHON
from preflight.shell.command import Word

_READERS = {
    "accelerate": "accelerate",
    "accelerate-launch": "accelerate",
    "axolotl": "axolotl",
    "deepspeed": "deepspeed",
    "ds": "deepspeed",
    "llamafactory-cli": "llamafactory",
    "lmf": "llamafactory",
    "megatron": "swift",
    "msrun": "msrun",
    "msrun_launcher.sh": "msrun_launcher",
    "swift": "swift",
    "torchrun": "torchrun",
    "trl": "trl",
    "vllm": "vllm",
}

#: The program that each `python -m` form stands for.
MODULES = {
    "accelerate.commands.accelerate_cli": "accelerate",
    "accelerate.commands.launch": "accelerate-launch",
    "axolotl.cli.main": "axolotl",
    "deepspeed.launcher.runner": "deepspeed",
    "llamafactory.cli": "llamafactory-cli",
    "mindspore.parallel.cluster.run": "msrun",
    "swift.cli.main": "swift",
    "torch.distributed.launch": "torch.distributed.launch",
    "torch.distributed.run": "torchrun",
    "trl.cli": "trl",
    "vllm.entrypoints.cli.main": "vllm",
}


def reader_name(program: str) -> str | None:
    name = os.path.basename(program)
    if PYTHON.fullmatch(name) or name.endswith(".py"):
        return "python"
    return "torchrun" if name == "torch.distributed.launch" else _READERS.get(name)


def read(builder: JobBuilder) -> None:
    if words := builder.command.words:
        start(builder, os.path.basename(words[0].text), words[1:])


def start(builder: JobBuilder, program: str, words: Sequence[Word]) -> None:
    if name := reader_name(program):
        builder.set(launcher=program)
        builder.keep_variables("LOCAL_RANK")
        importlib.import_module(f"{__name__}.{name}").read(builder, words)


def split_flags(builder: JobBuilder, words: Sequence[Word], known_flags: LauncherFlags) -> LauncherWords:
    """Part a launcher's own flags from the program that it starts, and record what is missing of either."""
    split = split_launcher(words, known_flags)
    for flag in split.without_value:
        builder.observe(Seen.FLAG_WITHOUT_VALUE, flag.place, flag=flag.spelling)
    if not split.rest and not split.without_value and all(word.known for word in builder.command.words):
        builder.observe(Seen.NO_SCRIPT)
    return split
