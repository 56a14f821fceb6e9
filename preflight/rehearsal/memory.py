"""Keeps a success until the stack, the launch, its code or its inputs change, and keeps each rehearsal's output."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence

from preflight.collect import reading
from preflight.collect.cache import digest
from preflight.facts.paths import PathRole
from preflight.facts.snapshot import Snapshot
from preflight.shell.command import Command

#: These differ from one shell or one allocation to the next, and steer no job.
_PASSING = (
    *("_", "SHLVL", "OLDPWD", "COLUMNS", "LINES", "DISPLAY", "WINDOWID", "STY", "HOSTNAME", "RANDOM"),
    *("MASTER_ADDR", "MASTER_PORT", "BASH_ENV", "CI", "TMUX"),
)
_PASSING_PREFIXES = (
    *("TERM", "SSH_", "TMUX_", "XDG_SESSION_", "DBUS_", "VSCODE_", "SLURM_", "SLURMD_", "SRUN_", "PMI_", "PMIX_"),
    *("GITHUB_", "RUNNER_", "CI_", "PREFLIGHT_"),
)
_KEPT_LOGS = 20


def key_of(snapshot: Snapshot, command: Command, how: object) -> object:
    """What decides a rehearsal besides the files that it reads. The cache stores only a digest of it."""
    env = sorted(item for item in command.env.items() if not _is_passing(item[0]))
    packages = sorted((name, package.version) for name, package in snapshot.stack.packages.items())
    outputs = (use.path for use in snapshot.job.paths if use.role is PathRole.OUTPUT)
    # A trainer may resume from what it finds in its output folder.
    checkpoints = [name for folder in outputs for name in reading.names(folder) if name.startswith("checkpoint-")]
    devices = [device.name for device in (*snapshot.nvidia.devices, *snapshot.ascend.devices)]
    words = [word.text for word in command.words]
    machine = (devices, snapshot.nvidia.version, snapshot.ascend.version, snapshot.cann)
    where = command.cwd, snapshot.job.elsewhere, bool(command.beside_ray)
    return "rehearsal", words, env, where, snapshot.stack.python, packages, checkpoints, machine, how


def _is_passing(variable: str) -> bool:
    return variable in _PASSING or variable.startswith(_PASSING_PREFIXES)


def keep_log(folder: str, key: object, outputs: Sequence[str]) -> str | None:
    """`outputs` has the masked output of each attempt. Returns the file, unless the cache cannot be written."""
    logs = os.path.join(folder, "rehearsals")
    path = os.path.join(logs, f"{digest(key)[:12]}.log")
    text = "".join(f"===== {number} =====\n{output}\n" for number, output in enumerate(outputs, 1))
    with contextlib.suppress(OSError):
        os.makedirs(folder, mode=0o700, exist_ok=True)
        os.makedirs(logs, mode=0o700, exist_ok=True)
        with open(path, "w", encoding="utf-8", errors="replace") as file:
            file.write(text if len(outputs) > 1 else outputs[0])
        for old in sorted((entry.path for entry in os.scandir(logs)), key=os.path.getmtime)[:-_KEPT_LOGS]:
            os.unlink(old)
        return path
    return None
