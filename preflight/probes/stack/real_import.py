"""What the real import of the job's stack showed."""

from __future__ import annotations

import re
import signal
from collections.abc import Iterator, Mapping, Sequence

from compat_matrix.versions import is_final
from preflight.facts import catalogue
from preflight.facts.stack import Attempt, NotImported, Outcome, UserModule
from preflight.findings import Status
from preflight.messages import sentences, tr, tr_later
from preflight.messages.masking import shortened
from preflight.messages.phrases import listed, size
from preflight.probes import endings, remedies
from preflight.probes.engine.situation import Situation
from preflight.probes.probe import Subject, Verdict, Verdicts, ok, otherwise, probe, skip, warn
from preflight.probes.stack.installed import PYTHON
from preflight.probes.stack.versions import unmet_ranges

_HINTS = {
    r"undefined symbol|::nms does not exist|different CUDA|torch has CUDA": (
        tr_later("Install a build of {culprit} that is made for the installed torch and its CUDA.")
    ),
    r"dtype size changed|_ARRAY_API|numpy\.core|compiled using NumPy": (
        tr_later("Upgrade {culprit}, or install the major version of NumPy that it was built with.")
    ),
    r"GLIBCXX_|CXXABI_": tr_later("Install a newer libstdc++, and put its folder in LD_LIBRARY_PATH."),
    r"GLIBC_": tr_later("Use an image with a newer glibc, or build {culprit} on this one."),
    r"static TLS block": tr_later("Load that library first, by naming it in LD_PRELOAD."),
    r"cannot open shared object": tr_later("Install that library, or put its folder in LD_LIBRARY_PATH."),
}
_DAMAGED = r"SyntaxError|IndentationError|null bytes|file too short|invalid ELF|bad marshal|EOFError|No such file"
_SIGNAL_HINTS: Mapping[object, str] = {
    -signal.SIGILL: tr_later("This processor lacks instructions that {culprit} was built with; install another build."),
    -signal.SIGKILL: tr_later("Give the job more memory: the kernel most likely ended the import."),
}
_LEFT_OUT = {
    NotImported.QUICK: tr_later("Nothing was imported, since --quick was given."),
    NotImported.NOTHING_TO_IMPORT: tr_later("The job has nothing to import."),
    NotImported.SILENT_DRIVER: tr_later("Nothing was imported, since an import may wait for the silent driver."),
    NotImported.NOT_COLLECTED: tr_later("The import could not be run."),
}


@probe("packages.import", Subject.STACK, after=PYTHON, reads=("import",))
def the_stack_imports(s: Situation) -> Verdicts:
    """What the job will load can be imported.

    A child process imports it, in the job's interpreter and with its variables; the user's own code is never run. A
    success is remembered until a file, folder or variable that it read, the driver or the boot changes.
    An error or a crash fails where the job is sure to make that import and nothing of the user's could change how it
    ends, and warns otherwise, as does a timeout. A module of the user's that a package imports is replaced by an empty
    one. That fails if the user's file lacks a name that the package takes from it.
    """
    imports = s.stack.imports
    if imports.left_out is NotImported.LITTLE_MEMORY:
        message = tr("Nothing was imported, since only {free} of memory is free.", free=size(imports.free_memory or 0))
        yield warn(message, tr("Give the job more memory, or use --quick."))
    elif imports.left_out or not imports.attempts:
        yield skip(tr(_LEFT_OUT[imports.left_out or NotImported.NOTHING_TO_IMPORT]))
    else:
        yield from otherwise([*_failures(s), *_user_modules(s)], _what_was_verified(imports.attempts))


def _what_was_verified(attempts: Sequence[Attempt]) -> Verdict:
    done = dict.fromkeys(each.wanted.module.partition(".")[0] for each in attempts if each.outcome is Outcome.OK)
    rest = None
    if unverified := [each for each in attempts if each.outcome is Outcome.NEEDS_USER_CODE]:
        rest = tr(
            "{modules} could not be verified without running your own {user_module}.",
            modules=listed(dict.fromkeys(each.wanted.module for each in unverified), most=3),
            user_module=unverified[0].user_module,
        )
    if done:
        return ok(sentences(tr("Imported {modules}.", modules=listed(done)), rest))
    return skip(rest or tr("No import could be verified."))


def _user_modules(s: Situation) -> Iterator[Verdict]:
    named = {shadow.module for shadow in s.stack.shadows}
    named |= {
        each.user_module for each in s.stack.imports.attempts if each.user_module and each.outcome is Outcome.RAISED
    }
    for module in s.stack.imports.user_modules:
        if module.hides and module.name not in named:
            message = tr(
                "The job's packages import {module}, and will get {path} in its place.",
                module=module.name,
                path=module.path,
            )
            yield warn(message, _rename(module))


def _rename(module: UserModule) -> str:
    path = module.path.removesuffix("/__init__.py")
    return tr("Rename {path}, or keep its folder off the job's search path.", path=path)


def _failures(s: Situation) -> list[Verdict]:
    """One for each culprit: an import that goes through a broken package says nothing new."""
    found: dict[str, Verdict] = {}
    for attempt in s.stack.imports.attempts:
        if attempt.outcome in (Outcome.OK, Outcome.NEEDS_DRIVER, Outcome.NEEDS_USER_CODE):
            continue
        if attempt.found_no_entry_point or (attempt.wanted.optional and attempt.missing):
            continue
        verdict = _verdict(s, attempt)
        same = next((name for name in found if name in attempt.top_modules), None)
        if same is None:
            found[attempt.top_modules[-1]] = verdict
        elif verdict.status is Status.FAIL and found[same].status is not Status.FAIL:
            found[same] = verdict
    return list(found.values())


def _verdict(s: Situation, attempt: Attempt) -> Verdict:
    wanted = attempt.wanted
    statement = attempt.expression or (
        f"from {wanted.module} import {', '.join(wanted.names[:3])}" if wanted.names else f"import {wanted.module}"
    )
    if attempt.outcome is Outcome.TIMED_OUT:
        message = tr("`{statement}` did not end in time, so the stack was not verified.", statement=statement)
        return warn(sentences(message, _how_it_ended(attempt)), tr("Raise --timeout, or use --quick."))
    installed = [name for name in attempt.top_modules if s.version(catalogue.distribution_of(name))]
    culprit = installed[-1] if installed else attempt.top_modules[0]
    version = s.version(catalogue.distribution_of(culprit))
    error = shortened(" ".join(attempt.error.split()).rstrip("."), 400)
    if attempt.outcome is Outcome.DIED:
        message = sentences(tr("`{statement}` ends the interpreter.", statement=statement), _how_it_ended(attempt))
    elif version:
        message = tr(
            "`{statement}` fails in {package} {version}: {error}.",
            statement=statement,
            package=culprit,
            version=version,
            error=error,
        )
    else:
        message = tr("`{statement}` fails: {error}.", statement=statement, error=error)
    if hiding := next((each for each in s.stack.imports.user_modules if each.name == attempt.user_module), None):
        message = sentences(message, tr("The job gets {path} for {module}.", path=hiding.path, module=hiding.name))
    hint = _rename(hiding) if hiding else _hint(s, attempt, culprit)
    breaks = frozenset(filter(None, [*attempt.top_modules, attempt.missing, attempt.user_module]))
    verdict = Verdict(Status.FAIL, message, hint, wanted.place, breaks)
    if not wanted.certain:
        verdict = verdict._replace(status=Status.WARN, message=sentences(message, _why_unsure(attempt)))
    # Where the error names a package that is outside the culprit's declared range, that range is the way out.
    owner = catalogue.distribution_of(culprit)
    unmet = [(name, versions) for name, versions in unmet_ranges(s, owner) if name in _named_in_the_error(s, attempt)]
    return verdict.mended_by_changing(*({name: versions, owner: ""} for name, versions in unmet))


def _named_in_the_error(s: Situation, attempt: Attempt) -> list[str]:
    """Installed packages that the error's text names: a module in quotes, or anywhere one of the training stack."""
    quoted = re.findall(r"(?:from|named|module) '(\w+)", attempt.error)
    words = map(catalogue.distribution_of, re.findall(r"[a-z]\w+", attempt.error.lower()))
    names = [*map(catalogue.distribution_of, quoted), *(name for name in words if name in catalogue.STACK)]
    return list(dict.fromkeys(filter(s.version, names)))


def _how_it_ended(attempt: Attempt) -> str:
    return endings.described(attempt.ending, attempt.error) if attempt.ending else attempt.error


def _hint(s: Situation, attempt: Attempt, culprit: str) -> str:
    name = catalogue.distribution_of(culprit)
    other = next((each for each in _named_in_the_error(s, attempt) if each != name), None)
    if attempt.missing and "." not in attempt.missing:
        return tr("Install the package that provides {module}.", module=attempt.missing)
    if other and "(unknown location)" in attempt.error:
        # Python took a folder without its __init__.py for a namespace package.
        return tr(
            "Only part of {package} is on disk. Remove it, and install it again if the job needs it: {command}",
            package=other,
            command=remedies.pip(s, "-y", other, action="uninstall"),
        )
    known = (hint for pattern, hint in _HINTS.items() if re.search(pattern, attempt.error))
    if template := next(known, _SIGNAL_HINTS.get(attempt.ending and attempt.ending.code)):
        return tr(template, culprit=culprit)
    if other:
        return tr(
            "Install versions of {first} and {second} that were released together.",
            first=f"{name} ({s.version(name)})" if s.version(name) else name,
            second=f"{other} ({s.version(other)})",
        )
    if attempt.outcome is Outcome.DIED or re.search(_DAMAGED, attempt.error):
        return tr("If its files are damaged, reinstall it: {command}", command=_reinstall(s, name))
    return tr("Try another release of {culprit}, and search its issue tracker for this error.", culprit=culprit)


def _reinstall(s: Situation, name: str) -> str:
    version = s.version(name)
    # A build such as 2.8.0+cu128 is only on PyTorch's own index.
    build = re.search(r"\+(cpu|cu\d+)$", version or "") if name in ("torch", *catalogue.COMPANIONS) else None
    index = ["--index-url", remedies.PYTORCH_INDEX + build[1]] if build and is_final(version) else []
    return remedies.pip(s, "--force-reinstall", "--no-deps", f"{name}=={version}" if version else name, *index)


def _why_unsure(attempt: Attempt) -> str:
    if attempt.after:
        return tr("The job first runs {path}, which may prevent this.", path=attempt.after)
    if attempt.depends_on:
        return tr("It reads {name}, which may differ in the job.", name=attempt.depends_on)
    if attempt.wanted_network:
        return tr("It tried to reach the network, which preflight does not allow and the job may have.")
    if attempt.wanted.place:
        return tr("The job's own code runs first, and may prevent this.")
    return tr("The job may not need it.")
