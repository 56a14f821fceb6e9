"""Runs the probes, under the rules that hold for all of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from preflight.findings import Finding, Status
from preflight.messages import sentences, tr, tr_later
from preflight.messages.phrases import our_bug
from preflight.messages.traits import shown
from preflight.probes.engine import rehearsed
from preflight.probes.engine.certainty import as_proved
from preflight.probes.engine.site import all_probes
from preflight.probes.engine.situation import Situation
from preflight.probes.launch.stored import stored_verdicts
from preflight.probes.probe import Probe, Subject, Verdict, skip, warn, without_consequences
from preflight.probes.rehearsal import merged_hint


def judge(
    s: Situation,
    solve: Callable[[Situation, Verdict], str] | None = None,
    is_excused: Callable[[Finding], bool] = lambda _: False,
) -> list[Finding]:
    """`solve` gives the hint for a conflict between versions. It runs the probes itself, so it is passed in.

    `is_excused` tells the failures that the settings waive, or count as warnings. The job will start in spite of
    those, so they neither skip a later probe nor stand for another failure.
    """
    later = [s.of(launch) for launch in s.snapshot.later]
    judged: list[tuple[str, Verdict]] = []
    #: The failures that count, by their position in `judged`.
    causes: list[int] = []
    #: Those of them that stand for the rehearsal's failure too.
    with_rehearsal: list[int] = []
    for probe in all_probes().values():
        if s.snapshot.image and _is_about_the_runner(probe) and not (s.snapshot.away and probe.subject is Subject.HOST):
            continue
        verdicts = dict.fromkeys(_verdicts(probe, s, [judged[number] for number in causes], is_excused), s)
        if probe.subject is Subject.TEXT or probe.id in _INPUTS:
            for other in later:
                for verdict in _verdicts(probe, other, [], is_excused):
                    # In a sweep, what fails in the first launch may be only a warning in the later ones.
                    if verdict.status in _PROBLEMS and verdict._replace(status=Status.FAIL) not in verdicts:
                        verdicts = {v: of for v, of in verdicts.items() if v.status in _PROBLEMS}
                        verdicts.setdefault(verdict, other)
        for verdict in (rehearsed.weighed(probe, of, as_proved(probe, of, v)) for v, of in verdicts.items()):
            verdict = _unless_explained(probe, s, verdict, judged, causes, with_rehearsal)
            if verdict.status is Status.FAIL and not is_excused(_finding(probe.id, verdict)):
                causes.append(len(judged))
            judged.append((probe.id, verdict))
    findings = [_finding(id, v._replace(hint=solve(s, v)) if solve and v.conflicts else v) for id, v in judged]
    if s.snapshot.rehearsal:
        for number in with_rehearsal:
            hint = merged_hint(findings[number].hint, s.snapshot.rehearsal)
            findings[number] = findings[number]._replace(hint=hint)
    return findings


def _finding(id: str, v: Verdict) -> Finding:
    return Finding(id, v.status, v.message, v.hint, place=v.place, rule=v.rule, subject=v.subject)


_PROBLEMS = (Status.WARN, Status.FAIL)
#: A host's snapshot cannot tell these for a later day.
_OF_THE_MOMENT = ("device.busy", "memory.oom-kills")
#: Like those of a launch's text, these probes judge each launch of a script.
_INPUTS = ("launch.files", "launch.model-files")


def _is_about_the_runner(probe: Probe) -> bool:
    if probe.subject is Subject.DEVICES:  # A launch can be held against a target's cards; their state is unknown.
        return not (probe.id.startswith("launch.") or probe.id == "device.fit")
    return probe.subject in (Subject.ACCESS, Subject.HOST) or "host" in probe.reads or probe.id.startswith("shm.")


def _verdicts(
    probe: Probe, s: Situation, earlier: list[tuple[str, Verdict]], is_excused: Callable[[Finding], bool]
) -> list[Verdict]:
    if why := next(_reasons_to_skip(probe, s, earlier), None):
        return [skip(why)]
    try:
        verdicts = without_consequences(_ask(probe, s), lambda cause: is_excused(_finding(probe.id, cause)))
    except Exception as error:
        message = tr("This could not be judged, because of {bug}.", bug=our_bug(error))
        return [warn(message, tr("Report it, with `preflight check -v`."))]
    return verdicts or [skip(tr("There is nothing to look at."))]


def _ask(probe: Probe, s: Situation) -> list[Verdict]:
    return stored_verdicts(s, probe.id) or list(probe.judge(s))


def _reasons_to_skip(probe: Probe, s: Situation, earlier: list[tuple[str, Verdict]]) -> Iterator[str]:
    is_shared = s.snapshot.away and (probe.subject is Subject.STACK or probe.reads_the_jobs_files)
    if s.job.elsewhere and probe.subject not in (Subject.TEXT, Subject.REHEARSAL) and not is_shared:
        yield tr("The job runs elsewhere, through {program}.", program=s.job.elsewhere)
    if s.snapshot.away and (probe.id in _OF_THE_MOMENT or {"network", "kernel log"} & {*probe.reads}):
        yield tr("This shows only on the job's own machine, when the job starts.")
    if s.job.cpu_only and probe.subject in (Subject.ACCESS, Subject.DEVICES):
        yield tr("The job runs on the CPU.")
    is_away = s.snapshot.rehearsal and s.snapshot.rehearsal.away_from_devices and not s.snapshot.image
    if is_away and _is_about_the_runner(probe) and (not s.job.cpu_only or probe.id.startswith("memory.")):
        yield tr(_ONLY_THE_JOB)
    if s.snapshot.kernel_log.left_out and "kernel log" in probe.reads:
        yield tr(_ONLY_THE_JOB)
    for id, verdict in earlier:
        if id in probe.after and verdict.status is Status.FAIL:
            yield tr("Mend {id} first.", id=id)
    for source in (*probe.reads, *_READS.get(probe.subject, ())):
        if source in s.snapshot.gaps:
            yield tr("The facts on {source} could not be collected.", source=shown(source))
    if probe.subject is Subject.DEVICES and not s.visible:
        yield tr("The job will see no accelerator.")


_ONLY_THE_JOB = tr_later("A rehearsal on a machine without accelerators judges the job, and not the machine.")
_READS = {Subject.STACK: ("packages",), Subject.ACCESS: ("host",), Subject.HOST: ("host",)}


def _unless_explained(
    probe: Probe,
    s: Situation,
    verdict: Verdict,
    earlier: list[tuple[str, Verdict]],
    causes: list[int],
    with_rehearsal: list[int],
) -> Verdict:
    """One cause, one finding. What was observed joins the finding that explains it."""
    is_rehearsed = probe.id == "rehearsal.run" and verdict.status in _PROBLEMS
    for number in causes if verdict.breaks or is_rehearsed else ():
        id, cause = earlier[number]
        if (cause.breaks & verdict.breaks and id != probe.id) or (
            is_rehearsed and rehearsed.foresaw(id, cause, s, verdict)
        ):
            if probe.id == "packages.import" or (is_rehearsed and verdict.status is Status.FAIL):
                earlier[number] = id, cause._replace(message=sentences(cause.message, verdict.message))
            if is_rehearsed:
                with_rehearsal.append(number)
            return skip(sentences(tr("This has the same cause as {id}.", id=id), verdict.message))
    return verdict
