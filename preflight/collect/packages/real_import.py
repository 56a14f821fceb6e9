"""Imports the job's stack in a child process, and remembers a success while nothing that it read changes."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Optional

from preflight.collect import reading
from preflight.collect.cache import Cache, digest
from preflight.collect.job_python import JobPython
from preflight.collect.packages import questions
from preflight.collect.packages.job_imports import JobImports
from preflight.collect.packages.modules import Modules
from preflight.collect.processes import Children, Ended
from preflight.facts.catalogue import FRAMEWORKS
from preflight.facts.installed_parser import InstalledParser
from preflight.facts.job import Import
from preflight.facts.stack import Attempt, Imports, MethodCall, NotImported, Outcome, UserModule

#: Variables that the loader or compiled code reads. Those that Python code reads are noted as the import runs.
_STEERING = (
    *("PATH", "PYTHON", "LD_", "GLIBC_", "VIRTUAL_ENV", "CONDA_PREFIX", "PROTOCOL_BUFFERS_"),
    *("OMP_", "MKL_", "KMP_", "OPENBLAS_", "OPENSSL_"),
    *("CUDA", "NVIDIA_", "NCCL_", "TORCH", "PYTORCH", "TRITON_", "ASCEND_", "ACL_", "ATB_", "HCCL_", "MS_", "GLOG_"),
)
_LOADER_FILES = ("/etc/ld.so.cache", "/etc/ld.so.preload", "/usr/local/cuda/bin/nvcc")
_ABSENT = "ImportError: cannot import name|ModuleNotFoundError|AttributeError: module"
_MOST_DEPENDENCY_LISTS = 8


class _Dependencies(NamedTuple):
    """The variables and modules that an import looked up, by name. Their present values are part of its cache key."""

    variables: str
    modules: str


class _Result(NamedTuple):
    attempts: tuple[Attempt, ...]
    loaded: str
    user_modules: tuple[UserModule, ...]
    parser: Optional[InstalledParser]  # noqa: UP045  Python 3.9 evaluates this when the entry is read.
    keywords: Mapping[str, tuple[str, ...]]
    chat_template_error: Optional[str]  # noqa: UP045
    method_calls: Mapping[str, tuple[MethodCall, ...]]


class RealImport(NamedTuple):
    python: JobPython
    modules: Modules
    job: JobImports
    #: Variables, and "sys.argv", that may differ in the job from what our child has.
    unsettled: frozenset[str]
    #: The boot id and the drivers' versions.
    machine: tuple[object, ...]
    cache: Cache

    @property
    def wanted(self) -> Sequence[Import]:
        return self.job.wanted

    def recall(self) -> Imports | None:
        for dependencies in self._known_dependencies():
            if result := self.cache.recall(self._entry_key(dependencies), _Result, self._cwd()):
                return self._imports(result)._replace(remembered=True)
        return None

    def run(self, children: Children, seconds: float, driver_answered: Callable[[], bool]) -> Imports:
        began = time.time_ns()
        # Importing a framework takes no memory on a device, and most of the time.
        ahead = next((n for n, each in enumerate(self.wanted, 1) if each.module in FRAMEWORKS), 0)
        child = self.python.start(children, "import_stack", str(ahead), *self._arguments())
        if not driver_answered():
            child.abandon()
            children.wait(child, 0)
            return Imports(NotImported.SILENT_DRIVER)
        child.close_input()
        ended = children.wait(child, seconds)
        messages = ended.messages
        user_modules = dict(each["user_module"] for each in messages if "user_module" in each)
        facts = {key: value for message in messages for key, value in message.items()}
        answer = facts.get("answer", {})
        result = _Result(
            tuple(self._attempts(messages, ended)),
            " ".join(name for name in facts.get("loaded", "").split() if name not in user_modules),
            tuple(UserModule(name, path, self.modules.is_hidden(name)) for name, path in user_modules.items()),
            questions.parser_from(answer.get("parser", {}), self.job.question),
            {name: tuple(keywords) for name, keywords in answer.get("keywords", {}).items()},
            answer.get("chat_template_error"),
            {key: tuple(MethodCall(*call) for call in calls) for key, calls in answer.get("method_calls", {}).items()},
        )
        if "files" in facts and all(map(_will_end_alike, result.attempts)):
            self._remember(result, facts, began)
        return self._imports(result)

    def _attempts(self, messages: Sequence[Mapping[str, Any]], ended: Ended) -> Iterator[Attempt]:
        user_files: dict[str, str] = {}
        done, trying = 0, None
        for message in messages:
            if "user_module" in message:
                user_files.setdefault(*message["user_module"])
            elif "ended" in message:
                done += 1
                yield self._attempt(self.wanted[message["ended"]], message, user_files)
            elif "trying" in message:
                trying = message["trying"]
            elif "tried" in message and trying:
                attempt = self._attempt(Import(trying["module"], trying["names"]), message, user_files)
                if attempt.outcome is not Outcome.OK:
                    yield from self._placed(attempt._replace(expression=trying.get("expression")), trying.get("use"))
                trying = None
        if done < len(self.wanted) or trying:
            wanted = Import(trying["module"], trying["names"], "use" not in trying) if trying else self.wanted[done]
            outcome = Outcome.TIMED_OUT if ended.code is None else Outcome.DIED
            said, after = ended.last_words if ended.err.strip() else "", next(iter(user_files.values()), None)
            yield Attempt(wanted, outcome, said, after=after, ending=ended.ending)

    def _placed(self, attempt: Attempt, use: str | None) -> Iterator[Attempt]:
        """`use` is the name that the user's code takes, past its first imports."""
        code = self.job.code
        if use is None:
            yield attempt
        elif not (attempt.expression and code.may_import):
            places = {call.name: call.place for call in reversed(code.calls)}
            places |= {name: each.place for each in reversed(code.late_imports) for name in questions.names_of(each)}
            # Code has run by then that we did not run. It can hardly have added the name, but may prevent other errors.
            is_absent = set(attempt.through) <= {use.replace(":", ".").partition(".")[0]} and re.match(
                _ABSENT, attempt.error
            )
            yield attempt._replace(wanted=attempt.wanted._replace(certain=bool(is_absent), place=places[use]))

    def _attempt(self, wanted: Import, message: Mapping[str, Any], user_files: Mapping[str, str]) -> Attempt:
        if "needs_user_module" in message:
            return Attempt(wanted, Outcome.NEEDS_USER_CODE, user_module=message["needs_user_module"])
        if "error" not in message:
            return Attempt(wanted)
        lacking = message["lacking"] or ""
        blamed = next((name for name in (lacking, lacking.rpartition(".")[0]) if name in user_files), None)
        others = (path for name, path in user_files.items() if not f"{blamed}.".startswith(f"{name}."))
        return Attempt(
            wanted,
            Outcome.RAISED,
            message["error"],
            message["through"],
            message["missing"],
            user_module=blamed,
            after=next(others, None),
            depends_on=next((name for name in message["read"] if name in self.unsettled), None),
            wanted_network=message["wanted_network"],
        )

    def _imports(self, result: _Result) -> Imports:
        """With this job's own `Import` in each attempt, since a remembered one may come from another script."""
        further = [attempt.wanted for attempt in result.attempts[len(self.wanted) :]]
        attempts: list[Attempt] = []
        for number, (wanted, attempt) in enumerate(zip([*self.wanted, *further], result.attempts)):
            # What follows from an import that is in doubt is in doubt too.
            follows = number >= len(self.wanted) and any(
                not each.wanted.certain and set(each.through) & set(attempt.through) for each in attempts
            )
            attempts.append(
                attempt._replace(
                    wanted=wanted._replace(certain=False) if follows or _job_may_differ(attempt) else wanted
                )
            )
        code = self.job.code._replace(registers=self.job.code.registers or bool(result.user_modules))
        return Imports(
            attempts=tuple(attempts),
            loaded=tuple(result.loaded.split()),
            user_modules=result.user_modules,
            parser=questions.as_the_job_has_it(result.parser, code, self.job.model),
            keywords=result.keywords,
            method_calls=result.method_calls,
            chat_template_error=result.chat_template_error,
        )

    def _remember(self, result: _Result, facts: Mapping[str, Any], began: int) -> None:
        kinds = ("files", "folders", "looked_for", "made")
        files, folders, looked_for, made = (list(filter(None, facts[kind].split("\0"))) for kind in kinds)
        sites = [folder for folder in self.modules.roots if folder not in self.modules.user_folders]
        records = [
            f"{folder}/{name}" + ("/METADATA" if name.endswith(".dist-info") else "")
            for folder in sites
            for name in reading.names(folder)
            if name.endswith((".dist-info", ".pth"))
        ]
        searched = (
            folder for name in ("LD_LIBRARY_PATH", "PATH") for folder in reading.folders_of(self.python.env, name)
        )
        # A log or a checkpoint that appears in the user's folders changes nothing; the key has their modules.
        # Nor does the bytecode that Python writes.
        listed = {*folders, *sites, *filter(os.path.isabs, searched)} - {*self.modules.user_folders, self._cwd(), "."}
        dependencies = _Dependencies(" ".join(facts["variables"]), facts["sought"])
        self.cache.remember(
            self._entry_key(dependencies),
            result,
            list(dict.fromkeys([*files, os.path.realpath(self.python.path), *_LOADER_FILES, *records])),
            began,
            folders=sorted(folder for folder in listed if not folder.endswith("/__pycache__")),
            looked_for=looked_for,
            made=made,
            cwd=self._cwd(),
        )
        known = tuple(dict.fromkeys([dependencies, *self._known_dependencies()]))
        self.cache.remember(self._key(), known[:_MOST_DEPENDENCY_LISTS], [], began)

    def _known_dependencies(self) -> tuple[_Dependencies, ...]:
        return self.cache.recall(self._key(), tuple[_Dependencies, ...]) or ()

    def _arguments(self) -> list[str]:
        question = ascii(self.job.question._asdict()) if any(self.job.question) else ""
        return [question, *(f"{wanted.module}:{','.join(wanted.names)}".rstrip(":") for wanted in self.wanted)]

    def _cwd(self) -> str:
        return self.python.cwd or os.getcwd()

    def _key(self) -> object:
        steering = sorted(item for item in self.python.env.items() if item[0].startswith(_STEERING))
        python = self.python._replace(env={}, cwd=None, first=())
        return "import", python, self.modules.python, self._arguments(), steering, self.machine

    def _entry_key(self, dependencies: _Dependencies) -> object:
        values = [self.python.env.get(name) for name in dependencies.variables.split()]
        return self._key(), digest([dependencies, values]), self.modules.user_entries(dependencies.modules.split())


def _job_may_differ(attempt: Attempt) -> bool:
    """The job may fare otherwise than our child did."""
    return (
        bool(attempt.after or attempt.depends_on or attempt.wanted_network)
        or attempt.outcome is Outcome.NEEDS_USER_CODE
    )


def _will_end_alike(attempt: Attempt) -> bool:
    """Whether the result may be cached. An error may go away by itself, but a missing optional module stays missing."""
    absent = attempt.missing and attempt.wanted.optional
    return attempt.outcome in (Outcome.OK, Outcome.NEEDS_USER_CODE) or bool(absent) or attempt.found_no_entry_point
