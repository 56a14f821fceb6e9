"""One check: collects, judges, waives and gates.

Facts and probes are imported inside the functions, so that the cache's child is at work while they load.
"""

from __future__ import annotations

import contextlib
import datetime
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from preflight import probes
from preflight.collect import cache, reading
from preflight.collect.last_check import prepared_cache
from preflight.errors import UsageError
from preflight.facts.place import Place
from preflight.findings import Finding, Status
from preflight.messages import ENGLISH, current_language, in_each, in_language, tr
from preflight.messages.masking import Masker
from preflight.messages.phrases import our_bug
from preflight.report import Report
from preflight.settings import Settings, waivers

if TYPE_CHECKING:
    from preflight.facts.job import Job
    from preflight.facts.snapshot import Snapshot
    from preflight.image.hosts import Host
    from preflight.probes.engine.situation import Situation
    from preflight.snapshots.changes import TraitChange
    from preflight.snapshots.history import Kept


_UNCHECKED = "host.unchecked"


class Observed(NamedTuple):
    snapshot: Snapshot
    #: Knows this launch's secrets. Whatever is written of the snapshot goes through it.
    masker: Masker
    #: What an image is meant for.
    hosts: Sequence[Host] = ()
    #: Where the solver's hints are remembered.
    cache_folder: str | None = None


class Start(NamedTuple):
    """Says that the launch starts on this machine if the gate is open, as under `run`."""

    #: Where `run` was started. A script may have left it since.
    folder: str
    #: Where a script has reached the launch.
    place: Place | None = None


def check(
    argv: Sequence[str],
    settings: Settings,
    env: Mapping[str, str],
    cwd: str,
    progress: Callable[[str], None] = lambda _: None,
    start: Start | None = None,
    languages: Sequence[str] = (ENGLISH,),
) -> dict[str, Report]:
    """A whole report in each language. After a bug of ours, it warns of that, and every other probe is skipped.

    Facts hold no prose, so they are collected once and judged once for each language.
    """
    try:
        # Checks of one kind mostly need the same things. Later words, such as a learning rate, do not count.
        kind = cwd, argv[:2], settings.quick, settings.rehearse
        with prepared_cache(cache_folder(settings, env), kind) as remembered:
            observed = observe(argv, settings, env, cwd, progress, start is not None, remembered)
            reports = in_each(languages, lambda: report_on(observed, settings))
        if (start or reports[languages[0]].status is Status.FAIL) and not (settings.image or settings.snapshot):
            return _with_history(reports, observed, cache_folder(settings, env), start, cwd)
        return reports
    except UsageError:
        raise
    except Exception as error:
        masker = Masker()
        masker.learn(env, argv)
        return in_each(languages, partial(_after_a_bug, error, masker, settings))


def _after_a_bug(error: Exception, masker: Masker, settings: Settings) -> Report:
    from preflight.probes.engine.site import all_probes

    message = masker(tr("Nothing was judged, because of {bug}.", bug=our_bug(error)))
    warning = Finding(_UNCHECKED, Status.WARN, message, tr("Report it, with the command that you ran."))
    skipped = (Finding(id, Status.SKIP, tr("The check stopped early.")) for id in all_probes() if id != _UNCHECKED)
    findings = tuple(waivers.applied([warning, *skipped], settings, datetime.date.today()))
    return Report(findings, settings.fail_on, language=current_language())


def _with_history(
    reports: dict[str, Report], observed: Observed, cache: str, start: Start | None, cwd: str
) -> dict[str, Report]:
    """Keeps the snapshot of a launch that starts, and notes beside each failure what has changed since the last."""
    from preflight.snapshots.history import History

    history, snapshot = History(cache, start.folder if start else cwd), observed.snapshot
    report = next(iter(reports.values()))
    if start and start.place:
        snapshot = snapshot._replace(job=snapshot.job._replace(place=start.place))
    # The verdict stands without this, so a bug here must not take it away.
    with contextlib.suppress(Exception):
        if report.status is Status.FAIL and (kept := history.last(snapshot.job, snapshot.identity.hostname)):
            from preflight import snapshots
            from preflight.snapshots import changes

            found = changes.between(kept.snapshot, snapshots.masked(snapshot, observed.masker))
            for language, worded in reports.items():
                with in_language(language):
                    noted = tuple(changes.noted_on(each, found, kept.seconds_ago) for each in worded.findings)
                reports[language] = worded._replace(findings=noted)
        if start and report.gate_open and snapshot.job.launcher:
            history.keep(snapshot, observed.masker)
    return reports


def changes_since_last(
    argv: Sequence[str], settings: Settings, env: Mapping[str, str], cwd: str, progress: Callable[[str], None]
) -> tuple[Kept, list[TraitChange]]:
    """Without a launch, it looks at the Python and the files that the last one used."""
    from preflight import snapshots
    from preflight.collect import paths
    from preflight.facts.job import Job
    from preflight.snapshots import changes
    from preflight.snapshots.history import History

    history, hostname = History(cache_folder(settings, env), cwd), os.uname().nodename
    kept = history.last(Job(), hostname)
    if kept is None:
        raise UsageError(
            tr("`preflight run` has not started a launch from {folder}, or the cache has lost it.", folder=cwd)
        )
    python = settings.python if argv else reading.program(kept.snapshot.stack.python.path, env)
    quick = Settings(quick=True, python=python, timeout=settings.timeout, cache_dir=settings.cache_dir)
    now, masker = observe(argv, quick, env, cwd, progress)[:2]
    if argv:
        kept = history.last(now.job, hostname) or kept
    else:
        now = now._replace(job=now.job._replace(cwd=kept.snapshot.job.cwd), paths=paths.states(kept.snapshot.job.paths))
    return kept, changes.between(kept.snapshot, snapshots.masked(now, masker))


def cache_folder(settings: Settings, env: Mapping[str, str]) -> str:
    return settings.cache_dir or cache.default_folder(env)


def observe(
    argv: Sequence[str],
    settings: Settings,
    env: Mapping[str, str],
    cwd: str,
    progress: Callable[[str], None] = lambda _: None,
    starts_here: bool = False,
    remembered: cache.Cache | None = None,
) -> Observed:
    """`starts_here` says that the job is about to start on this machine, as under `run`."""
    masker = Masker()
    masker.learn(env, argv)
    hosts: Sequence[Host] = ()
    if settings.image:
        from preflight.image.hosts import named_hosts

        hosts = named_hosts(settings)  # A mistyped name should not wait for the imports.
    stored = None
    if settings.snapshot:
        from preflight import snapshots

        stored = snapshots.load(settings.snapshot, settings.timeout)
        if not argv:
            return Observed(stored, masker, hosts)
    from preflight.collect.gather import Invocation, gather
    from preflight.facts.snapshot import Away

    away = Away.QUEUED if stored else Away.ON_TARGET if argv and settings.image_is_implied else None
    remembered = remembered or cache.Cache(cache_folder(settings, env))
    invocation = Invocation(
        argv,
        env,
        cwd,
        remembered,
        _python(settings, env),
        settings.quick,
        settings.timeout,
        settings.image,
        away,
        settings.policy.matrix,
        only_rehearses=settings.rehearse and not starts_here,
    )
    snapshot, job_env, command = gather(invocation, masker, progress, partial(_needed_later, settings))
    if settings.rehearse:
        from preflight.rehearsal.rehearse import Request, rehearse

        request = Request(command, starts_here, settings.image, remembered, settings.timeout)
        snapshot = rehearse(situation_of(snapshot, settings), request, masker, progress)
    if snapshot.away and not hosts:
        from preflight.image.away import on_machine, with_a_stack, without_this_machine

        snapshot = without_this_machine(snapshot)
        snapshot = on_machine(with_a_stack(snapshot, stored), stored) if stored else snapshot
    if settings.deep or settings.cluster:
        from preflight.cluster import with_deep_and_cluster

        def judged(snapshot: Snapshot) -> Report:
            return report_on(Observed(snapshot, masker), settings)

        snapshot = with_deep_and_cluster(snapshot, job_env, settings, judged, masker, progress)
    return Observed(snapshot, masker, hosts, remembered.folder)


def _needed_later(settings: Settings, job: Job) -> Iterator[str]:
    yield from probes.MODULES
    yield from ("preflight.report.summary", "preflight.probes.engine.judge")
    if settings.rehearse:
        yield "preflight.rehearsal.rehearse"
    if job.model:
        yield from ("preflight.forecast.floor", "preflight.forecast.estimate", "preflight.report.forecast")


def situation_of(snapshot: Snapshot, settings: Settings) -> Situation:
    from preflight.probes.engine.situation import Situation

    return Situation(snapshot, settings.requirements, settings.policy.matrix, settings.policy.thresholds)


def report_on(observed: Observed, settings: Settings) -> Report:
    from preflight.probes.engine.judge import judge
    from preflight.report.coverage import not_judged
    from preflight.report.summary import summarise
    from preflight.suggest.remembered import Hints

    snapshot, masker, hosts = observed.snapshot, observed.masker, observed.hosts
    today = datetime.date.today()

    def judged(situation: Situation) -> list[Finding]:
        return judge(
            situation, Hints(observed.cache_folder), lambda failure: waivers.is_excused(failure, settings, today)
        )

    hosted: list[Situation] = []
    if settings.image:
        from preflight.image.views import alone_and_on_hosts

        snapshot, views = alone_and_on_hosts(snapshot, hosts, settings.policy.matrix)
        hosted = [situation_of(view, settings) for view in views]
    on_hosts = {masker(host.name): judged(there) for host, there in zip(hosts, hosted)}
    situation = situation_of(snapshot, settings)
    findings = tuple(
        finding._replace(
            message=masker(finding.message),
            hint=masker(finding.hint),
            waiver=finding.waiver and masker(finding.waiver),
            subject=finding.subject and masker(finding.subject),
            place=finding.place and finding.place._replace(file=masker(finding.place.file)),
        )
        for finding in waivers.applied(_joined(judged(situation), on_hosts), settings, today)
    )
    statuses = {name: Report(tuple(each for each in findings if each.host in (name, None))).status for name in on_hosts}
    summary = summarise(situation, masker, *hosted[:1])
    left_out = tuple(not_judged(situation, findings, has_forecast=bool(summary.forecast.line)))
    return Report(findings, settings.fail_on, summary._replace(hosts=statuses, not_judged=left_out), current_language())


def _joined(alone: list[Finding], on_hosts: Mapping[str, list[Finding]]) -> list[Finding]:
    """What holds of an image on every host stands once; the rest stands under its host."""
    shared = set(alone).intersection(*on_hosts.values())
    apart = (each._replace(host=name) for name, findings in on_hosts.items() for each in findings if each not in shared)
    return [*(finding for finding in alone if finding in shared), *apart]


def _python(settings: Settings, env: Mapping[str, str]) -> str | None:
    """An interpreter, or the folder of an environment."""
    if settings.python is None:
        return None
    found = reading.program(settings.python, env) or reading.program(os.path.join(settings.python, "bin/python"), env)
    if found is None:
        raise UsageError(tr("--python: {path} is neither a program nor a Python environment.", path=settings.python))
    return os.path.abspath(found)
