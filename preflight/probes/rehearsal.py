"""What the job did when it ran, made small."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from preflight.facts.job import Job
from preflight.facts.place import Place
from preflight.facts.rehearsal import (
    MISMATCH_ERRORS,
    Change,
    Failure,
    Notice,
    Obstacle,
    Rehearsal,
    RehearsalOutcome,
    Stage,
)
from preflight.findings import Status
from preflight.messages import sentences, tr, tr_later, trn
from preflight.messages.phrases import listed
from preflight.probes.engine.situation import Situation
from preflight.probes.probe import Subject, Verdict, Verdicts, ok, otherwise, probe, skip, warn

_STAGES = {
    Stage.IMPORT: tr_later("start-up"),
    Stage.ARGUMENTS: tr_later("arguments"),
    Stage.MODEL: tr_later("model and tokenizer"),
    Stage.DATA: tr_later("data"),
    Stage.SETUP: tr_later("trainer's setup"),
    Stage.RESUME: tr_later("resume"),
    Stage.STEP: tr_later("training steps"),
    Stage.EVALUATION: tr_later("evaluation"),
    Stage.SAVE: tr_later("save"),
    Stage.ENDING: tr_later("ending"),
}
_OBSTACLES = {
    Obstacle.NO_LAUNCH: (
        tr_later("There is no training launch to rehearse."),
        tr_later("Give the launch after --, as in `preflight check --rehearse -- swift sft ...`."),
    ),
    Obstacle.ELSEWHERE: (
        tr_later("The job was not rehearsed, since it runs in a container or on another host."),
        tr_later("Run `preflight check --rehearse` there."),
    ),
    Obstacle.NO_PROGRAM: (
        tr_later("The job was not rehearsed, since its program or its working folder is not here."),
        tr_later("Rehearse it in the job's own environment, or with `preflight run --rehearse`."),
    ),
    Obstacle.NO_CONFIG: (
        tr_later("The job was not rehearsed, since its model's config is not on disk."),
        tr_later("Download the model's config and tokenizer. The weights are not needed."),
    ),
    Obstacle.ISOLATED_PYTHON: (
        tr_later("The job was not rehearsed, since under -I, -E or -S Python would not load what makes it small."),
        tr_later("Leave that option out for the rehearsal."),
    ),
    Obstacle.RAY: (
        tr_later("The job was not rehearsed, since Ray starts its workers."),
        tr_later("Try it with a small model by hand."),
    ),
    Obstacle.NO_STEP: (
        tr_later("In the rehearsal the job ran to its end without an error, and without an optimiser's step."),
        tr_later("If it should train, look at the output: it may have skipped training, or have found nothing to do."),
    ),
}
_SUSPECTS = {
    **dict.fromkeys((Change.DEPTH, Change.WIDTH), tr_later("the smaller model")),
    **dict.fromkeys((Change.SAMPLE, Change.UNREAD_ROWS), tr_later("the sample of the data")),
    **dict.fromkeys((Change.BATCH, Change.LENGTH), tr_later("the smaller batches")),
    **dict.fromkeys(
        (Change.STEPS, Change.COMPUTATION, Change.EVALUATION, Change.GENERATION), tr_later("the shortened run")
    ),
    **dict.fromkeys((Change.NETWORK, Change.HUB), tr_later("the closed network")),
    Change.WEIGHTS: tr_later("the missing weights"),
    Change.GENERATED_TEXT: tr_later("the small model's meaningless text"),
    Change.RELOAD: tr_later("the reloaded checkpoint"),
    Change.OPTIMIZER_STATE: tr_later("the optimiser state that was not loaded"),
    Change.DEVICE: tr_later("the missing device"),
    Change.RANKS: tr_later("the smaller number of ranks"),
    Change.FILES: tr_later("the protection of your files"),
    Change.SCRIPT: tr_later("the script's earlier commands, which were not run"),
    Change.DEADLINE: tr_later("the deadline"),
    Change.MEMORY: tr_later("the limit on its memory"),
    Change.DISK: tr_later("the room in the temporary folder"),
    Change.HOOKS: tr_later("preflight's own hooks"),
}
_NOTICES = {
    Notice.LOSS_NOT_FINITE: (
        tr_later("In the rehearsal, a step's loss was not a finite number."),
        tr_later("Check that each row keeps a label after truncation, and prefer bfloat16 to float16."),
    ),
    Notice.NOTHING_TRAINABLE: (
        tr_later("In the rehearsal, the model had no trainable parameter."),
        tr_later("Check the adapter's target modules, and the options that freeze parts of the model."),
    ),
    Notice.NO_LABELS: (
        tr_later("In the rehearsal, a batch had no label: all of its tokens are left out of the loss."),
        tr_later("Check that the template finds the answers, and that the maximum length does not cut them off."),
    ),
}


def stage_name(stage: Stage) -> str:
    return tr(_STAGES[stage])


@probe("rehearsal.run", Subject.REHEARSAL, reads=("rehearsal",))
def the_job_runs_when_made_small(s: Situation) -> Verdicts:
    """With --rehearse, the launch's own command trains, evaluates, saves and ends, on a small copy of its model.

    A failure names the stage, the first cause and whose code raised it. It only fails if none of the rehearsal's own
    changes, such as the smaller model or the closed network, can have caused it. Otherwise the rehearsal is
    inconclusive, which warns, as does a launch that cannot be rehearsed.
    """
    rehearsal = s.snapshot.rehearsal
    if rehearsal is None:
        yield _not_asked()
    elif rehearsal.obstacle:
        message, hint = _OBSTACLES[rehearsal.obstacle]
        yield warn(tr(message), sentences(tr(hint), _log(rehearsal)))
    elif rehearsal.outcome is RehearsalOutcome.PASSED and rehearsal.unwritable:
        message = tr(
            "The rehearsal went through, but it wrote {paths}, which the real job will not be allowed to write.",
            paths=listed(rehearsal.unwritable),
        )
        yield warn(message, sentences(tr("Have the job write to a folder that this user can write."), _log(rehearsal)))
    elif rehearsal.outcome is RehearsalOutcome.PASSED:
        yield ok(what_ran(rehearsal, s.job))
    elif rehearsal.outcome is RehearsalOutcome.FAILED and rehearsal.failure:
        yield _failed(s, rehearsal, rehearsal.failure)
    else:
        yield _inconclusive(s, rehearsal)


@probe("rehearsal.training", Subject.REHEARSAL, reads=("rehearsal",))
def the_steps_can_teach_the_model(s: Situation) -> Verdicts:
    """With --rehearse, the loss is finite, some parameter is trainable, and each batch has a label.

    None of these stops a job, so they warn.
    """
    rehearsal = s.snapshot.rehearsal
    if rehearsal is None:
        return [_not_asked()]
    # A batch without labels has no loss either.
    explained = {Notice.LOSS_NOT_FINITE} if Notice.NO_LABELS in rehearsal.notices else set()
    texts = (_NOTICES[notice] for notice in rehearsal.notices if notice not in explained)
    warnings = [warn(tr(message), tr(hint)) for message, hint in texts]
    if rehearsal.steps and Stage.SETUP in rehearsal.stages:
        return otherwise(warnings, ok(tr("The rehearsal's steps had labels, trainable parameters and a finite loss.")))
    return otherwise(warnings, skip(tr("The rehearsal made no step under transformers' Trainer.")))


@probe("rehearsal.resume", Subject.REHEARSAL, reads=("rehearsal",))
def the_checkpoint_can_be_resumed(s: Situation) -> Verdicts:
    """With --rehearse, the trainer can load the checkpoint that it has just saved.

    The job would run to its end without that, so it warns.
    """
    rehearsal = s.snapshot.rehearsal
    if rehearsal is None:
        yield _not_asked()
    elif rehearsal.resume_error is not None:
        message = tr("The trainer could not load the checkpoint that it saved: {error}", error=rehearsal.resume_error)
        yield warn(message, sentences(tr("Mend that before you count on resuming this job."), _log(rehearsal)))
    elif Change.RELOAD in rehearsal.changes:
        yield ok(tr("The trainer loaded the checkpoint that it had saved."))
    else:
        yield skip(tr("The rehearsal loaded no checkpoint of its own."))


@probe("rehearsal.confinement", Subject.REHEARSAL, reads=("rehearsal",))
def the_kernel_confined_the_rehearsal(s: Situation) -> Verdicts:
    """With --rehearse, the kernel kept the job from writing outside its scratch folder, and from the network.

    That takes Landlock (Linux 5.13, and 6.7 for the network between several ranks) or namespaces. Without them only
    Python code is confined, and other programs than Python and compilers are not started.
    """
    rehearsal = s.snapshot.rehearsal
    if rehearsal is None or not rehearsal.attempts:
        yield _not_asked() if rehearsal is None else skip(tr("Nothing was run."))
    elif all(rehearsal.confinement):
        yield ok(tr("The kernel kept the rehearsal from your files and from the network."))
    else:
        files = tr("This kernel could not protect your files, so only the job's Python code was kept from them.")
        network = tr("This kernel could not close the network, so only the job's Python code was kept from it.")
        yield warn(
            sentences("" if rehearsal.confinement.files else files, "" if rehearsal.confinement.network else network),
            tr("Rehearse on Linux 6.7 or later, or where namespaces are allowed; or waive rehearsal.confinement."),
        )


def _not_asked() -> Verdict:
    return skip(tr("--rehearse was not given."))


def _log(rehearsal: Rehearsal) -> str:
    return tr("The full output is in {file}", file=rehearsal.log) if rehearsal.log else ""


def merged_hint(hint: str | None, rehearsal: Rehearsal) -> str:
    """For a finding that has taken in the rehearsal's failure. Its own hint, if it has one, is the more exact."""
    failure = rehearsal.failure if rehearsal.outcome is RehearsalOutcome.FAILED else None
    return sentences(hint or (_hint(failure) if failure else ""), _log(rehearsal))


def what_ran(rehearsal: Rehearsal, job: Job) -> str:
    of_a_script = tr("Of the script, only this launch ran.") if job.place else ""
    return sentences(*_parts_of_a_success(rehearsal), of_a_script, _log(rehearsal))


def _parts_of_a_success(rehearsal: Rehearsal) -> Iterator[str]:
    stages = listed([stage_name(stage) for stage in Stage if stage in rehearsal.stages], most=len(Stage))
    yield tr("The job went through: {stages}.", stages=stages)
    if rehearsal.steps:
        yield trn("It made {count} step.", "It made {count} steps.", rehearsal.steps)
    if Change.COMPUTATION in rehearsal.changes:
        yield tr("Its other steps ran without a forward or backward pass.")
    if rehearsal.stopped_early:
        yield tr("It was stopped there, and what follows was not rehearsed.")
    if model := rehearsal.model:
        yield tr(
            "{name} had {layers} of {true_layers} layers, and {parameters:,} of {true_parameters:,} parameters.",
            **model._asdict(),
        )
    if rehearsal.rows < rehearsal.true_rows:
        yield tr("The sample had {rows:,} of {all:,} rows.", rows=rehearsal.rows, all=rehearsal.true_rows)
    if rehearsal.ranks > 1 or Change.RANKS in rehearsal.changes:
        yield trn("It ran on {count} rank.", "It ran on {count} ranks.", rehearsal.ranks)
    if rehearsal.set_aside:
        yield tr("Set aside, and not tested: {features}.", features=listed(rehearsal.set_aside, most=20))
    if Change.OPTIMIZER_STATE in rehearsal.changes:
        yield tr("The checkpoint's optimiser state was not loaded.")
    if Change.HUB in rehearsal.changes:
        yield tr("Logging in to the hub and pushing to it were left out.")
    if rehearsal.remembered:
        yield tr("This result is remembered, since nothing that the job reads has changed.")


def _failed(s: Situation, rehearsal: Rehearsal, failure: Failure) -> Verdict:
    opening = tr("The rehearsal failed at this stage: {stage}.", stage=stage_name(failure.stage))
    own = failure.location.frame if failure.location and not failure.location.package else failure.caller
    missing = (failure.missing_module or "").partition(".")[0]
    is_misfit = failure.stage is Stage.IMPORT or failure.error.startswith(MISMATCH_ERRORS)
    return Verdict(
        Status.FAIL,
        sentences(opening, *_what_happened(s, rehearsal, failure)),
        sentences(_hint(failure), _log(rehearsal)),
        Place(own.file, own.line) if own else s.job.place,
        frozenset(filter(None, [*failure.modules, missing, *map(_module_of, failure.others)]) if is_misfit else ()),
    )


def _module_of(named: str) -> str:
    return named.partition(" ")[0].replace("-", "_")


def _inconclusive(s: Situation, rehearsal: Rehearsal) -> Verdict:
    failure = rehearsal.failure
    stage = stage_name(failure.stage if failure else rehearsal.stages[-1] if rehearsal.stages else Stage.IMPORT)
    causes = listed(dict.fromkeys(tr(_SUSPECTS[change]) for change in rehearsal.suspects), most=len(_SUSPECTS))
    message = sentences(
        tr("The rehearsal was inconclusive. It ended at this stage: {stage}.", stage=stage),
        *(_what_happened(s, rehearsal, failure) if failure else ()),
        tr("The cause may lie in the rehearsal itself: {causes}.", causes=causes),
    )
    hints = {
        Change.DEADLINE: tr("Raise --timeout."),
        Change.DEVICE: tr("Rehearse on a machine with the job's devices."),
        Change.SCRIPT: tr("`preflight run --rehearse` rehearses the launch when the script reaches it."),
        Change.DISK: tr("Point TMPDIR at a folder with more room."),
    }
    if not rehearsal.device:
        hints[Change.MEMORY] = tr("Without a device, a rehearsal keeps under 2.5 GiB. Rehearse on the job's devices.")
    general = tr("See whether the real job would meet the same error.")
    hint = next((hints[change] for change in rehearsal.suspects if change in hints), general)
    return warn(message, sentences(hint, _log(rehearsal)), s.job.place)


def _what_happened(s: Situation, rehearsal: Rehearsal, failure: Failure) -> Iterator[str]:
    def shown(path: str) -> str:
        return path.removeprefix(os.path.join(s.job.cwd or "", ""))

    if failure.rows_dropped:
        yield trn(
            "Preprocessing dropped the only row.", "Preprocessing dropped all {count} rows.", failure.rows_dropped
        )
    if failure.empty_stream:
        yield tr("A streamed dataset was empty when the job read it.")
    if failure.location and Change.HOOKS in rehearsal.suspects:
        yield tr("The error was {error}.", error=failure.error.rstrip("."))
    elif failure.location:
        frame, package, version = failure.location
        where = {"error": failure.error.rstrip("."), "file": shown(frame.file), "line": frame.line}
        if package:
            yield tr(
                "{package} raised {error}, at {file}:{line}.", package=f"{package} {version or ''}".strip(), **where
            )
        else:
            yield tr("Your code raised {error}, at {file}:{line}.", **where)
    elif failure.status is not None and failure.status < 0:
        yield tr("The job was killed by signal {number}, after: {output}", number=-failure.status, output=failure.error)
    else:
        yield tr("The job exited with status {status}, after: {output}", status=failure.status, output=failure.error)
    if failure.rank is not None:
        yield tr("That was on rank {rank}.", rank=failure.rank)
    if failure.condition:
        yield tr("The condition for it is `{condition}`.", condition=failure.condition)
    for error in failure.later_errors:
        yield tr("That led to {error}.", error=error.rstrip("."))
    raised_at = failure.location and (failure.location.frame.file, failure.location.frame.line)
    if failure.caller and (failure.caller.file, failure.caller.line) != raised_at:
        yield tr("It was called from {file}:{line}.", file=shown(failure.caller.file), line=failure.caller.line)
    if failure.others:
        yield tr("Also involved: {packages}.", packages=listed(failure.others))
    if failure.file and failure.lfs_pointer:
        yield tr("{file} is a Git LFS pointer, not the file itself.", file=shown(failure.file))
    elif failure.file:
        yield tr("The file in hand was {file}.", file=shown(failure.file))
    if failure.beyond_embedding:
        index, rows, name = failure.beyond_embedding
        yield tr("The embedding {name} has {rows} rows, and got the id {id}.", name=name, rows=rows, id=index)
    if failure.stage is Stage.DATA and rehearsal.columns:
        yield tr("The dataset has these columns: {columns}.", columns=listed(rehearsal.columns, most=12))


def _hint(failure: Failure) -> str:
    if failure.lfs_pointer:
        return tr("Run `git lfs pull` in that folder.")
    if failure.beyond_embedding and re.search(r"pos|wpe", failure.beyond_embedding[2]):
        return tr("Lower the maximum length to what the model has positions for.")
    if failure.beyond_embedding:
        return tr(
            "The tokenizer or the template has tokens beyond the model's vocabulary. Use the model's own, or resize"
            " its embedding."
        )
    if re.search(r"size mismatch for \S*lora_", failure.error):
        return tr("Give the LoRA rank and the base model with which that checkpoint was trained.")
    if failure.rows_dropped:
        return tr("Name the columns as the trainer expects them, and check that the rows fit the maximum length.")
    if failure.empty_stream:
        return tr("Check that the validation split (such as `val_size`) and the filters leave rows to train on.")
    if failure.missing_module and "." not in failure.missing_module and not failure.later_errors:
        return tr("Install the package that provides {module}.", module=failure.missing_module)
    if failure.fix:
        return failure.fix
    if failure.error.startswith(MISMATCH_ERRORS) and failure.others and failure.location and failure.location.package:
        return tr("Install versions of these packages that were released together; `preflight suggest` names some.")
    return tr("Mend that error, which would also stop the real job.")
