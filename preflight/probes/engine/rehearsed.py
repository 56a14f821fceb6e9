"""How a rehearsal bears on the other probes: what was seen to run outranks what a table expects."""

from __future__ import annotations

from collections.abc import Sequence

from preflight.facts.devices import Vendor
from preflight.facts.rehearsal import DEVICE_PACKAGES, Change, Obstacle, Rehearsal, RehearsalOutcome, Stage
from preflight.findings import Status
from preflight.messages import sentences, tr
from preflight.probes.engine.situation import Situation
from preflight.probes.probe import Probe, Verdict

#: Probes that foresee, from versions and tables, that the job's packages will not work.
_GUESSES = (
    *("packages.missing", "packages.shadowed", "packages.duplicates", "packages.extensions", "packages.bad-pairs"),
    *("packages.requirements", "packages.import", "launch.model-type"),
)
#: Those that foresee it from the trainer's rules and the data. Only a rehearsal that changed neither speaks to them.
_RULES = ("launch.refused", "launch.arguments", "launch.lora-targets", "data.")
_PACKAGE_OF = {
    **dict.fromkeys(("flash_attention_2", "flash_attention_3"), "flash_attn"),
    "use_liger_kernel": "liger_kernel",
    "quantization": "bitsandbytes",
}
_HARMLESS_CHANGES = {Change.RELOAD, Change.DEPTH, Change.WIDTH}
#: For each stage, the probes whose failure is the likely reason for a failure there.
_FORESEEN_BY = {
    Stage.IMPORT: ("packages.", "launch.files", "launch.config", "launch.python-syntax", "launch.arguments"),
    Stage.ARGUMENTS: (
        *("packages.missing", "launch.refused", "launch.arguments", "launch.config", "launch.files"),
        *("launch.batch-size", "launch.parallel-sizes", "launch.python-syntax"),
    ),
    Stage.MODEL: ("launch.model-", "launch.lora-targets", "launch.adapter", "packages.quantizer", "data.tokenizer"),
    Stage.DATA: ("data.", "launch.files", "launch.lora-targets", "launch.adapter"),
    Stage.SETUP: ("launch.refused", "launch.lora-targets", "launch.resume"),
    Stage.RESUME: ("launch.resume", "launch.adapter", "launch.files"),
}


def obstacle_in(s: Situation, *, is_python: bool = False) -> Obstacle | None:
    """Why the launch cannot be rehearsed, as far as the snapshot tells.

    `is_python` says that the program, though no launcher that we know, is written in Python.
    """
    job, model = s.job, s.snapshot.model
    if not (job.launcher or is_python) or not job.trains:
        return Obstacle.NO_LAUNCH
    if job.elsewhere not in (None, "srun", "sbatch") or s.stack.python.apart:
        return Obstacle.ELSEWHERE
    if s.stack.absent_program:
        return Obstacle.NO_PROGRAM
    if job.trainer in ("verl", "openrlhf"):
        return Obstacle.RAY
    if job.model and job.model.hub and job.model.certain and job.model.cache_known and model and not model.folder:
        return Obstacle.NO_CONFIG
    return None


def weighed(probe: Probe, s: Situation, verdict: Verdict) -> Verdict:
    rehearsal = s.snapshot.rehearsal
    if rehearsal is None or verdict.status is not Status.FAIL:
        return verdict
    reason = _not_needed_here(probe, s, rehearsal, verdict) or _disproved(probe, rehearsal, verdict)
    return verdict._replace(status=Status.WARN, message=sentences(verdict.message, reason)) if reason else verdict


def _modules_of(verdict: Verdict) -> set[str]:
    named = [name for candidates in verdict.conflicts for name, _ in candidates]
    return {name.replace("-", "_") for name in (*verdict.breaks, *named, *filter(None, [verdict.subject]))}


def is_another_stack(s: Situation, features: Sequence[str]) -> bool:
    """This stack is built for the CPU, and the job names its devices or needs a package for them that is not here."""
    torch = s.stack.torch
    if (
        not torch
        or torch.cuda
        or torch.hip
        or torch.xpu
        or s.version("torch-npu")
        or s.snapshot.image
        or s.job.cpu_only
    ):
        return False
    needed = {name for name in DEVICE_PACKAGES for feature in features if name == _PACKAGE_OF.get(feature, feature)}
    names_devices = any(s.env.get(vendor.mask_variable) not in (None, "", "-1") for vendor in Vendor)
    return names_devices or any(not s.version(name.replace("_", "-")) for name in needed)


def _not_needed_here(probe: Probe, s: Situation, rehearsal: Rehearsal, verdict: Verdict) -> str | None:
    """A laptop has neither the weights nor the packages of the machine that the job is for."""
    if not rehearsal.away_from_devices:
        return None
    model = s.snapshot.model
    if probe.id == "launch.model-files" and Change.WEIGHTS in rehearsal.changes and model and model.has_config:
        return tr("Only a warning, since a rehearsal needs no weights, and the job may find them where it runs.")
    is_missing = probe.id in ("packages.missing", "packages.import", "packages.quantizer")
    if is_missing and rehearsal.attempts and is_another_stack(s, [*rehearsal.set_aside, *_modules_of(verdict)]):
        return tr("Only a warning, since this torch is built for the CPU, so the job will run in another environment.")
    return None


def _disproved(probe: Probe, rehearsal: Rehearsal, verdict: Verdict) -> str | None:
    if rehearsal.outcome is not RehearsalOutcome.PASSED or rehearsal.stopped_early:
        return None
    modules = _modules_of(verdict)
    not_loaded = modules.intersection(DEVICE_PACKAGES).difference(rehearsal.modules)
    untested = not_loaded or (rehearsal.set_aside and (not modules or modules.intersection(DEVICE_PACKAGES)))
    ran_the_same_software = probe.id in _GUESSES and not untested
    if ran_the_same_software or (probe.id.startswith(_RULES) and set(rehearsal.changes) <= _HARMLESS_CHANGES):
        return tr("Only a warning, since the job ran in the rehearsal.")
    return None


def foresaw(id: str, cause: Verdict, s: Situation, met: Verdict) -> bool:
    """Whether this probe's failure is most likely the very one that the rehearsal then met."""
    if id.startswith("packages.") and _modules_of(cause) & met.breaks:
        return True
    failure = s.snapshot.rehearsal and s.snapshot.rehearsal.failure
    if not failure:
        return False
    return id.startswith(("data.",) if failure.beyond_embedding else _FORESEEN_BY.get(failure.stage, ()))
