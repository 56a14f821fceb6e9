"""How surely a command is the training job, and not a step before or after it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from enum import IntEnum

from preflight.facts import catalogue
from preflight.launch import launchers
from preflight.launch.builder import JobBuilder
from preflight.launch.python_source.text import read_source
from preflight.shell.command import Command
from preflight.shell.names import may_be_unread_script

_TRAINING_NAME = r"train|tun(e|ing)|sft|[dp]po|grpo|rlhf|lora"
#: The first word of a name such as `split_train_val.py` or `merge_lora.py` says more than the later ones.
_HELPER_NAME = (
    r"(prepare|prep|preprocess|process|split|convert|download|fetch|upload|merge|export|build|make|create|gen|generate"
    r"|tokenize|plot|check|wait|stop|clean|cleanup|monitor|notify|eval|evaluate|setup)(?![a-z])"
)
_TRAINING_LIBRARIES = frozenset(("torch", "torch_npu", "mindspore", "accelerate", "deepspeed", "trl", "unsloth"))


class Likelihood(IntEnum):
    #: No Python program: `nvidia-smi`, `make`, `python -c`.
    OTHER = 1
    #: A Python script that is named for a step around training, as `prepare_data.py` is.
    HELPER = 2
    #: A shell script that could not be read, or a program whose name is unknown.
    UNREAD = 3
    PYTHON = 4
    #: A Python script that imports a training library.
    USES_FRAMEWORK = 5
    #: A known tool that serves, exports or evaluates.
    INFERENCE = 6
    #: A Python script that is named for training.
    NAMED_FOR_TRAINING = 7
    #: A known launcher or trainer.
    TRAINING = 8


TAKEN_FOR_TRAINING = (Likelihood.TRAINING, Likelihood.NAMED_FOR_TRAINING, Likelihood.USES_FRAMEWORK)


def likelihood_of(command: Command) -> Likelihood:
    if not command.words:
        return Likelihood.OTHER
    if launchers.reader_name(command.words[0].text) is None:
        return Likelihood.UNREAD if may_be_unread_script(command.words[0].text) else Likelihood.OTHER
    builder = JobBuilder(command, {})
    launchers.read(builder)
    job = builder.job
    program = job.script or job.module
    if job.launcher is None or asks_for_help(command):
        return Likelihood.OTHER
    if not job.trains:
        return Likelihood.INFERENCE if job.trainer else Likelihood.OTHER
    if job.launcher != "python" or job.trainer not in catalogue.RUN_BY_USER_SCRIPTS:
        return Likelihood.TRAINING
    # In a folder that is not known, a script has no absolute path.
    program = program or next((word.text for word in command.words if word.text.endswith(".py")), None)
    if not program:
        return Likelihood.OTHER
    name = program.rpartition("/")[2]
    if re.match(_HELPER_NAME, name, re.IGNORECASE):
        return Likelihood.HELPER
    if job.trainer:
        return Likelihood.TRAINING
    if re.search(_TRAINING_NAME, name, re.IGNORECASE):
        return Likelihood.NAMED_FOR_TRAINING
    return (
        Likelihood.USES_FRAMEWORK
        if job.script and read_source(job.script).imports & _TRAINING_LIBRARIES
        else Likelihood.PYTHON
    )


def with_likelihoods(commands: Sequence[Command]) -> list[tuple[Likelihood, Command]]:
    """A script's commands with their likelihoods. Those whose failure the script survives are marked as tolerated.

    A command in the background only helps training that follows in the foreground. One whose `$?` is read is a first
    try, if training follows under a condition.
    """
    found = []
    foreground_follows = fallback_follows = False
    for command in reversed(commands):
        own = likelihood_of(command)
        may_fail = (command.in_background and foreground_follows) or (command.status_is_read and fallback_follows)
        found.append((own, command.tolerated() if may_fail else command))
        foreground_follows |= own in TAKEN_FOR_TRAINING and not command.in_background
        fallback_follows |= own in TAKEN_FOR_TRAINING and command.conditional
    return found[::-1]


def asks_for_help(command: Command) -> bool:
    """Before a value, -h may be a script's own flag for a host."""
    return command.words[-1].text == "-h" or any(word.text == "--help" for word in command.words)
