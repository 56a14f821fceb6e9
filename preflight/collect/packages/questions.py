"""What the installed packages are asked during the real import, and what their answer means for this job."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from preflight.facts.installed_parser import InstalledParser, ModelRegistry
from preflight.facts.job import Import, Job
from preflight.facts.python_file import LibraryUse

_MOST_NAMES = 500
_PACKAGES = {"swift": "ms-swift", "llamafactory": "llamafactory", "trl": "trl"}


class Question(NamedTuple):
    """Of the launch's values it holds only those that choose a module, so the answer serves when any other changes."""

    #: A key of `askers` in children/ask_installed.py.
    trainer: str = ""
    subcommand: str = ""
    trains: bool = False
    #: The key of ms-swift's table of trainers.
    stage: str = ""
    #: None for the trainer's default.
    reporters: tuple[str, ...] | None = ()
    parser: tuple[str, ...] = ()
    imports: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    called: tuple[str, ...] = ()
    subclasses: tuple[str, ...] = ()
    #: Further names that the code calls. They may be absent, and matter only for what they replace.
    also_called: tuple[str, ...] = ()


def for_job(job: Job, code: LibraryUse, plugins: bool) -> Question:
    """`code` is what all the user's files do with installed packages."""
    question = Question()
    if not code.changes_libraries:
        # A package that we do not import may add a name to another, as torch_npu adds torch.npu.
        calls = [call for call in code.calls if call.keywords or not code.may_import][:_MOST_NAMES]
        question = Question(
            imports=tuple(dict.fromkeys(name for each in code.late_imports for name in names_of(each)))[:_MOST_NAMES],
            names=tuple(dict.fromkeys(call.name for call in calls)),
            called=tuple(sorted({call.name for call in calls if call.keywords})),
            subclasses=tuple(each.question for each in code.subclasses),
            also_called=tuple(sorted({call.name for call in code.calls[:_MOST_NAMES] if call not in calls})),
        )
    # ms-swift has parsed its arguments before it loads a plugin.
    trainer = _trainer(job, code) if plugins or not code.changes_libraries else None
    if trainer is None:
        return question
    question = question._replace(trainer=trainer, trains=job.trains, subcommand=(job.trains and job.subcommand) or "")
    if code.changes_libraries or not job.trains:
        return question
    settings = job.settings.trainer
    given = settings.get("report_to")
    by_default = settings.complete and trainer != "script"
    stage = job.stage if job.subcommand == "rlhf" else settings.text("task_type", "causal_lm")
    return question._replace(
        stage=(trainer == "swift" and stage) or "",
        reporters=() if code.sets_reporters else given.texts if given else None if by_default else (),
        parser=code.parser.classes if code.parser else (),
    )


def _trainer(job: Job, code: LibraryUse) -> str | None:
    """Only where an installed parser gets the launch's arguments as they are."""
    program = (job.script or job.module or "").removesuffix(".py").replace("/", ".")
    if job.trainer == "ms-swift" and program.endswith(f"swift.cli.{job.subcommand}"):
        return "swift"
    if job.trainer == "llamafactory":
        starts_it = program.endswith("llamafactory.launcher") or any(c.name.endswith(".run_exp") for c in code.calls)
        plain = not program or (starts_it and not code.handles_arguments)
        return "llamafactory" if plain and job.subcommand == "train" else None
    if program:
        return "script" if code.parser else None
    return job.launcher if job.launcher in ("swift", "trl") and job.subcommand else None


def names_of(wanted: Import) -> list[str]:
    return [f"{wanted.module}:{name}" for name in wanted.names] or [wanted.module]


def parser_from(answer: Mapping[str, Any], question: Question) -> InstalledParser | None:
    def frozen(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: frozen(item) for key, item in value.items()}
        return tuple(value) if isinstance(value, list) else value

    fields = {**frozen(answer), "models": ModelRegistry(**frozen(answer.get("models", {})))}
    return InstalledParser(_PACKAGES.get(question.trainer, ""), **fields) if answer else None


def _spellings(field: str) -> tuple[str, str]:
    return f"--{field}", f"--{field.replace('_', '-')}"


def as_the_job_has_it(parser: InstalledParser | None, code: LibraryUse, model: str) -> InstalledParser | None:
    """With the script's own fields, and without the registries that the user's code may add to.

    `model` is the job's, as the launch names it.
    """
    if parser is None:
        return None
    # ModelScope's cache has ___ for each dot of a name.
    parts = set(re.split("/|--", model.lower().replace("___", ".")))
    known = " ".join(sorted(parts.intersection(parser.models.names.split())))
    parser = parser._replace(models=parser.models._replace(names=known))
    if code.registers or code.changes_libraries or code.sets_reporters:
        rewards = parser.registries.get("reward_funcs", ())
        parser = parser._replace(registries={}, own_rewards=rewards, models=ModelRegistry())
    if code.parser is None or parser.package:
        return parser
    own = code.parser.own_fields
    negations = [flag for name in own if f"no_{name}" not in own for flag in _spellings(f"no_{name}")]
    flags = (*(flag for name in own for flag in _spellings(name)), *negations)
    return parser._replace(
        flags=tuple(dict.fromkeys((*parser.flags, *flags))),
        aliases={**dict.fromkeys(negations, ""), **parser.aliases},
        confuses_spellings=False,  # We give each of its own fields more spellings than it may have.
        types={**parser.types, **dict.fromkeys(own, "text")},
        lists=(*parser.lists, *own),
        switches=(*parser.switches, *own),
        required=(),
        choices={name: choices for name, choices in parser.choices.items() if name not in own},
        registries={name: names for name, names in parser.registries.items() if name not in own},
        defaults={name: default for name, default in parser.defaults.items() if name not in own},
        stops_at_unknown=code.parser.strict,
    )
