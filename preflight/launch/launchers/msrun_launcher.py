"""MindFormers' scripts/msrun_launcher.sh, whose arguments have other meanings by how many there are."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from preflight.facts.launch_details import Seen
from preflight.facts.script import UNKNOWN_TEXT
from preflight.facts.tool_settings import NameStyle, Setting, ToolSettings
from preflight.launch.builder import JobBuilder
from preflight.launch.launchers import msrun
from preflight.shell.command import Word

#: By the number of arguments after the first, which is the command.
_FORMS = {
    0: (),
    1: ("worker_num",),
    5: ("worker_num", "master_port", "log_dir", "join", "cluster_time_out"),
    8: (
        "worker_num",
        "local_worker_num",
        "master_addr",
        "master_port",
        "node_rank",
        "log_dir",
        "join",
        "cluster_time_out",
    ),
}


def read(builder: JobBuilder, words: Sequence[Word]) -> None:
    names = _FORMS.get(len(words) - 1)
    if any(word.splits and not word.known for word in words):
        builder.observe(Seen.MSRUN_LAUNCHER_SCRIPT)
    else:
        builder.observe(Seen.MSRUN_LAUNCHER_SCRIPT, count=str(len(words)))
    flags = {"cluster_time_out": Setting.of(7200, "CLUSTER_TIME_OUT", given=False)}
    for name, word in zip(names or (), words[1:]):
        flags[name] = Setting.of(word.text, name.upper(), word.place)
    if (
        "worker_num" in flags
        and flags.setdefault("local_worker_num", flags["worker_num"]).texts == flags["worker_num"].texts
    ):
        flags.pop("master_addr", None)
    settings = ToolSettings(flags, complete=names is not None, style=NameStyle.VARIABLE)
    msrun.start(builder, settings, evaluated(words[0]) if words else ())
    builder.set(options={})


def evaluated(command: Word) -> list[Word]:
    """The words that the script's `eval` makes of its first argument."""
    try:
        texts = shlex.split(command.text.replace("\\\n", ""))
    except ValueError:
        texts = [UNKNOWN_TEXT]
    return [Word(UNKNOWN_TEXT if "$" in text or "`" in text else text, command.place, splits=True) for text in texts]
