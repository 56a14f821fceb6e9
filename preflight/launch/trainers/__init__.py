"""One module for each program that a launcher's processes run. Each has `read(builder, program)`."""

from __future__ import annotations

import importlib
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from preflight.facts import catalogue
from preflight.facts.launch_details import Seen
from preflight.facts.paths import PathRole
from preflight.launch.builder import JobBuilder
from preflight.launch.interpreter import PYTHON, split_python
from preflight.launch.python_source.text import PythonSource, read_source
from preflight.shell.command import Word


class Program(NamedTuple):
    #: The module, or the script's path without .py and with dots for slashes.
    name: str
    arguments: Sequence[Word]
    source: PythonSource


#: The first reader whose pattern is found in the program's name, in its imports, or among its flags.
_BY_NAME = {
    r"(^|\.)swift\.cli\._megatron\.(pt|sft|rlhf|export)$": "swift_megatron",
    r"(^|\.)swift\.cli\.(pt|sft|rlhf|infer|deploy|export|rollout)$": "swift",
    r"(^|\.)llamafactory\.launcher$": "llamafactory",
    r"(^|\.)axolotl\.cli\.train$": "axolotl",
    r"(^|\.)run_mindformer$": "mindformers",
    r"(^|\.)openrlhf\.cli\.train_\w+$": "openrlhf",
    r"(^|\.)verl\.trainer\.\w+$": "verl",
    r"(^|\.)vllm\.entrypoints\.(openai\.)?api_server$": "vllm",
}
_BY_IMPORT = {"llamafactory": "llamafactory", "llmtuner": "llamafactory", "verl": "verl", "roll": "roll"}
_BY_FLAG = {
    r"--(tensor|pipeline)-model-parallel-size|--num-attention-heads": "megatron",
    r"\+*actor_rollout_ref\.[\w.]+": "verl",
}


def read(
    builder: JobBuilder,
    words: Sequence[Word],
    *,
    is_module: bool = False,
    is_program: bool = False,
    appended: str | None = None,
) -> None:
    """`words` start with the script, the module or the executable. `appended` is a flag that the launcher adds."""
    if is_program and words:
        if not PYTHON.fullmatch(os.path.basename(words[0].text)):
            return
        words, is_module, _ = split_python(words[1:])
    if not words:
        return
    target = words[0]
    script = (
        None
        if is_module
        else builder.add_path(PathRole.SCRIPT, target.text, target.place, required=_must_exist(builder, target))
    )
    builder.set(script=script, module=target.text if is_module and target.known else None)
    source = read_source(script) if script and builder.can_see(script) else PythonSource()
    program = Program(target.text.removesuffix(".py").replace("/", "."), words[1:], source)
    if _may_share_devices(program):
        builder.set_processes(may_share=True)
    if source.keeps_to_the_cpu or source.falls_back_on_the_cpu:
        builder.set(can_use_cpu=True)
    if source.backend:
        builder.set_processes(backend=source.backend)
    head = builder.command.ray_head
    is_submitted = builder.job.elsewhere == "ray" or (head and head.is_submitted_to)
    if builder.job.launcher == "python" and (is_submitted or "ray" in source.imports):
        from preflight.launch import ray  # Most launches do not pay for this import.

        ray.start_workers(builder)
    if appended:
        _look_for_appended_flag(builder, program.source, appended, target)
    importlib.import_module(f"{__name__}.{_reader_name(program)}").read(builder, program)


def _may_share_devices(program: Program) -> bool:
    """The ranks may talk over Gloo, or compute without a device."""
    source = program.source
    gloo = source.mentions(r"(?i)\bgloo\b") or any(word.text.lower().endswith("gloo") for word in program.arguments)
    brought = catalogue.with_what_they_bring(map(catalogue.distribution_of, source.imports))
    no_framework = source.whole and not brought & {*catalogue.COMPILED, "transformers"} - {"numpy"}
    return gloo or no_framework or source.keeps_to_the_cpu


def _must_exist(builder: JobBuilder, target: Word) -> bool:
    """After a flag that we do not know, or an unknown word, what looks like the script may be a value."""
    return target.text.endswith(".py") or builder.job.launcher == "python"


def _reader_name(program: Program) -> str:
    flags = [word.text.partition("=")[0] for word in program.arguments]
    readers = (
        *(reader for pattern, reader in _BY_NAME.items() if re.search(pattern, program.name)),
        *(reader for module, reader in _BY_IMPORT.items() if module in program.source.imports),
        *(reader for pattern, reader in _BY_FLAG.items() if any(map(re.compile(pattern).fullmatch, flags))),
    )
    return readers[0] if readers else "transformers"


def _look_for_appended_flag(builder: JobBuilder, source: PythonSource, flag: str, target: Word) -> None:
    strict = source.mentions(r"argparse\.ArgumentParser\(") and source.mentions(r"\.parse_args\(\)")
    lenient = source.mentions(r"parse_known_args|add_config_arguments\(|parents=|sys\.argv")
    if not strict or lenient or not source.whole or source.mentions(f"[\"']{flag}"):
        return
    other = re.search(r"""["'](--local[-_]rank)""", source.text)
    builder.observe(Seen.APPENDED_FLAG_NOT_DEFINED, target.place, flag=flag, defined=other[1] if other else "")
