"""What a program's name alone tells. Every launch imports this, so it stays small."""

from __future__ import annotations

from collections.abc import Sequence

from preflight.facts.script import UNKNOWN_TEXT


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


SHELLS = names("bash sh dash ash ksh zsh")
WRAPPERS = names(
    "env nohup time timeout exec command stdbuf unbuffer nice ionice chrt taskset numactl setsid preflight "
    "sudo su runuser sg "
    "srun sbatch salloc mpirun mpiexec uv poetry pdm pipenv pixi conda mamba micromamba "
    "ssh docker podman singularity apptainer ray"
)
LAUNCHERS = names(
    "swift megatron llamafactory-cli lmf torchrun accelerate deepspeed ds msrun msrun_launcher.sh trl axolotl"
)
#: Programs that run recipes of their own, which preflight does not read.
RECIPE_RUNNERS = names("make gmake just")
#: Programs that are given a command and start it themselves, where the script's bash does not see it.
COMMAND_RUNNERS = names("xargs parallel tmux screen")
DECLARING = names("export declare typeset local readonly")
SCRIPT_SUFFIXES = (".sh", ".bash", ".slurm", ".sbatch")


def program_name(path: str) -> str:
    return path.rpartition("/")[2]


def is_python(name: str) -> bool:
    return name.rstrip("0123456789.") == "python"


def is_name(text: str) -> bool:
    return text.isidentifier() and text.isascii()


def is_assignment(text: str) -> bool:
    name, equals, _ = text.partition("=")
    return bool(equals) and is_name(name)


def runs_preflight_module(argv: Sequence[str]) -> bool:
    return is_python(program_name(argv[0])) and list(argv[1:3]) == ["-m", "preflight"]


def may_be_job(path: str) -> bool:
    name = program_name(path)
    return name in LAUNCHERS or name in SHELLS or name in WRAPPERS or is_python(name)


def may_be_script(path: str) -> bool:
    """pyenv and pip write some launchers as shell scripts, which say nothing about the job."""
    name = program_name(path)
    if name in LAUNCHERS or is_python(name) or name.endswith(".py"):
        return False
    return name.endswith(SCRIPT_SUFFIXES) or ("/" in path and "/shims/" not in path)


def may_be_unread_script(program: str) -> bool:
    """For a recorded command. A shell script is recorded as a command only where it could not be read."""
    name = program_name(program)
    return UNKNOWN_TEXT in name or name in SHELLS or name.endswith(SCRIPT_SUFFIXES)


def runs_code(argv: Sequence[str]) -> bool:
    """Whether it starts a launcher or a script, which may be the job."""
    name = program_name(argv[0])
    if is_python(name):
        return list(argv[1:2]) not in (["-c"], ["-V"], ["--version"])
    return name in LAUNCHERS or name.endswith(".py") or may_be_unread_script(name)


def may_start_another(argv: Sequence[str]) -> bool:
    name = program_name(argv[0])
    return name in SHELLS or name in WRAPPERS or may_be_script(argv[0]) or runs_preflight_module(argv)
