"""What launchers and trainers refuse. Each rule has an id, by which it can be waived alone.

Settings that simply clash are rows of the tables in compat_matrix/. A rule that needs more is a function with `@rule`
or `@division_rule`, in the module of its tool, and has its level, source and date in compat_matrix/coded_rules.toml.
A module is imported only for a launch that goes through that tool.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from compat_matrix import Matrix
from compat_matrix.rows import ADVISED, CodedRule, TrainerRule
from preflight.facts.launch_details import Component
from preflight.findings import Status
from preflight.probes.engine.situation import Situation
from preflight.probes.probe import Verdict, Verdicts

if TYPE_CHECKING:
    from preflight.probes.launch.divisions import Division
    from preflight.probes.launch.rules.launch import Launch

    Judge = Callable[[Launch], Verdicts]
    Divide = Callable[[Launch], Iterable[Division]]

#: The probes that report these rules.
REFUSED, CONFIG, UNREAD, PROCESSES = "launch.refused", "launch.config", "launch.unread", "launch.processes"
VARIABLES, EXIT_STATUS = "launch.variables", "launch.exit-status"
PARALLEL_SIZES, BATCH_SIZE = "launch.parallel-sizes", "launch.batch-size"

_MODULES = {
    Component.TORCHRUN: ("launcher_flags", "torchrun"),
    Component.ACCELERATE: ("launcher_flags", "accelerate_config", "accelerate"),
    Component.DEEPSPEED_LAUNCHER: ("launcher_flags", "deepspeed_launcher"),
    Component.MSRUN: ("launcher_flags", "msrun"),
    Component.SLURM: ("slurm",),
    Component.ARGUMENT_PARSER: ("argument_names",),
    Component.TRAINING_ARGUMENTS: ("training_arguments",),
    Component.DEEPSPEED_ENGINE: ("deepspeed_config",),
    Component.SWIFT_TRAINING: ("swift_common", "swift"),
    Component.SWIFT_RLHF: ("swift_rlhf",),
    Component.SWIFT_MEGATRON: ("swift_common", "swift_megatron"),
    Component.LLAMAFACTORY_COMMAND: ("llamafactory_command",),
    Component.LLAMAFACTORY_TRAINING: ("llamafactory",),
    Component.TRL: ("trl",),
    Component.MEGATRON_ARGUMENTS: ("megatron",),
    Component.MEGATRON_CORE: ("megatron_core",),
    Component.MINDFORMERS: ("mindformers",),
    Component.OPENRLHF: ("openrlhf",),
    Component.OPENRLHF_RAY: ("openrlhf_ray",),
    Component.VERL: ("verl",),
    Component.VLLM: ("vllm",),
}
_BAD_FILES = "config_files"


class _Rule(NamedTuple):
    id: str | None
    probe: str
    judge: Judge
    after: tuple[str, ...]


class _DivisionRule(NamedTuple):
    id: str
    probe: str
    divide: Divide


#: Both by the module that declares them.
_RULES: dict[str, list[_Rule]] = defaultdict(list)
_DIVISION_RULES: dict[str, list[_DivisionRule]] = defaultdict(list)


def rule(id: str | None, probe: str = REFUSED, *, after: tuple[str, ...] = ()) -> Callable[[Judge], Judge]:
    """Register a function that yields a verdict for each problem that it finds.

    They are left out where one of the rules `after` reports a problem that is not waived, since that has the same
    cause. A function that applies a table has no id: its rows have theirs.
    """

    def register(judge: Judge) -> Judge:
        _RULES[judge.__module__].append(_Rule(id, probe, judge, after))
        return judge

    return register


def division_rule(id: str, probe: str = PARALLEL_SIZES) -> Callable[[Divide], Divide]:
    """Register a function that yields what must divide evenly."""

    def register(divide: Divide) -> Divide:
        _DIVISION_RULES[divide.__module__].append(_DivisionRule(id, probe, divide))
        return divide

    return register


def verdicts(s: Situation, probe: str) -> list[Verdict]:
    """The problems that the launch's rules find, of those that this probe reports."""
    found = (
        verdict._replace(
            rule=verdict.rule or each.id,
            place=verdict.place or s.job.place,
            follows_from=(*verdict.follows_from, *each.after),
        )
        for module in _modules_for(s)
        for each in _RULES[module]
        if each.probe == probe
        for verdict in each.judge(_launch(s))
    )
    return [at_its_level(s, verdict) for verdict in found]


def at_its_level(s: Situation, verdict: Verdict) -> Verdict:
    """A rule whose row is only advised never fails."""
    is_advised = verdict.status is Status.FAIL and any(
        row.id == verdict.rule and row.level == ADVISED for row in s.matrix.rows(CodedRule)
    )
    return verdict._replace(status=Status.WARN) if is_advised else verdict


def divisions(s: Situation, probe: str) -> list[Division]:
    chosen = (each for module in _modules_for(s) for each in _DIVISION_RULES[module] if each.probe == probe)
    return [division._replace(rule=each.id) for each in chosen for division in each.divide(_launch(s))]


def waivable_names(matrix: Matrix) -> list[str]:
    """Every rule as `probe.rule`."""
    names = [f"{row.probe}.{row.id}" for row in matrix.rows(CodedRule)]
    names += (f"{REFUSED}.{row.id}" for table in TrainerRule.__subclasses__() for row in matrix.rows(table))
    return names


def _modules_for(s: Situation) -> list[str]:
    details = s.job.details
    names = [name for component in details.components for name in _MODULES[component]]
    return _imported([_BAD_FILES, *names] if details.bad_files else names)


def _imported(names: Iterable[str]) -> list[str]:
    return [import_module(f"{__name__}.{name}").__name__ for name in dict.fromkeys(names)]


def _launch(s: Situation) -> Launch:
    from preflight.probes.launch.rules.launch import Launch  # A check without a launch does not pay for this import.

    return Launch(s)
