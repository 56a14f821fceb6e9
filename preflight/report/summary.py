"""What was judged: the machine, the stack and the job."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

from preflight.facts import catalogue
from preflight.facts.codec import encode
from preflight.facts.job import Job
from preflight.facts.rehearsal import RehearsalOutcome
from preflight.facts.training import Tuner
from preflight.messages import tr, tr_later, trn
from preflight.messages.masking import Masker
from preflight.messages.phrases import size
from preflight.probes.engine.rehearsed import obstacle_in
from preflight.probes.engine.situation import Situation
from preflight.probes.fit import has_a_model
from preflight.probes.rehearsal import what_ran
from preflight.report import host_needs
from preflight.report.model import Forecast, Summary

_HEADLINE_PACKAGES = (*catalogue.FRAMEWORKS, "torch-npu", *catalogue.TRAINERS, "transformers")
_PARALLEL_SIZES = {
    "tensor": tr_later("tensor parallel {size}"),
    "pipeline": tr_later("pipeline parallel {size}"),
    "context": tr_later("context parallel {size}"),
    "expert": tr_later("expert parallel {size}"),
}


def summarise(s: Situation, masker: Masker, on_host: Situation | None = None) -> Summary:
    """`on_host` is the image on the host that its forecast is for."""
    versions = _versions(s)
    of_a_host = host_needs.of_image(s) if s.snapshot.image else None
    forecast = _forecast(on_host or s)
    rehearsal = s.snapshot.rehearsal
    lines = {
        tr_later("Machine"): "" if of_a_host or (s.snapshot.away and s.job.elsewhere) else _machine(s),
        tr_later("Stack"): _stack(s, versions),
        tr_later("Asks"): host_needs.in_words(of_a_host) if of_a_host else "",
        tr_later("Job"): _job_line(s) if s.job.command or not of_a_host else "",
        tr_later("Needs"): forecast.line,
        tr_later("Ran"): what_ran(rehearsal, s.job)
        if rehearsal and rehearsal.outcome is RehearsalOutcome.PASSED
        else "",
    }
    job = _job(s) if s.job.command else None
    return Summary(
        lines={label: masker(text) for label, text in lines.items() if text},
        origins=tuple(masker(_origin(s.job, field, where)) for field, where in s.job.origins.items()),
        job=job and {key: masker(value) if isinstance(value, str) else value for key, value in job.items()},
        versions={name: masker(version) for name, version in versions.items()},
        asks=of_a_host,
        can_be_rehearsed=rehearsal is None and obstacle_in(s) is None,
        forecast=forecast,
        imports="remembered" if s.stack.imports.remembered else "real" if s.stack.imports.attempts else "none",
        devices=tuple(
            {key: encode(getattr(device, key)) for key in ("vendor", "number", "name", "total", "free", "capability")}
            for device in s.present
        ),
    )


def _forecast(s: Situation) -> Forecast:
    if not has_a_model(s):
        return Forecast()
    from preflight.report import forecast  # A check without a model does not pay for this import.

    try:
        return forecast.of_job(s)
    except Exception:  # The probes that need the forecast have met the same bug, and warn of it.
        return Forecast()


def _versions(s: Situation) -> dict[str, str]:
    snapshot, torch = s.snapshot, s.stack.torch
    found = {
        "python": s.stack.python.version,
        "nvidia-driver": snapshot.nvidia.version,
        "driver-cuda": snapshot.nvidia.cuda_version,
        "ascend-driver": snapshot.ascend.version,
        "cann": snapshot.cann and snapshot.cann.version,
        "torch-cuda": torch and torch.cuda,
        **{name: s.version(name) for name in sorted(catalogue.STACK)},
    }
    return {name: version for name, version in found.items() if version}


def _machine(s: Situation) -> str:
    snapshot = s.snapshot
    kinds = Counter((device.name or tr("unknown"), device.total) for device in s.present)
    parts = [f"{n} x {name}" + (f" ({size(total)})" if total else "") for (name, total), n in kinds.items()]
    if not parts:
        parts = [tr("no {device} answers", device=s.vendor.noun) if s.vendor else tr("no NVIDIA GPU or Ascend NPU")]
    if driver := snapshot.nvidia.version or snapshot.ascend.version:
        parts.append(tr("driver {version}", version=driver))
    if snapshot.cann:
        parts.append(f"CANN {snapshot.cann.version}" if snapshot.cann.version else tr("CANN of unknown version"))
    if snapshot.memory:
        parts.append(tr("{size} of memory free", size=size(snapshot.memory.usable)))
    return tr(", ").join(parts)


def _stack(s: Situation, versions: dict[str, str]) -> str:
    python = s.stack.python
    if not python.version:
        return python.path
    packages = [f"{name} {versions[name]}" for name in _HEADLINE_PACKAGES if name in versions]
    return tr(", ").join([f"Python {python.version} ({python.path})", *packages])


def _job_line(s: Situation) -> str:
    job, training = s.job, s.job.training
    if not job.command:
        return tr("no launch given; assuming ordinary training on all visible devices")
    if not (job.launcher or job.trainer):
        return tr("{program}, which is not a launcher that we know; assuming ordinary training", program=job.command[0])
    ranks = trn("{count} process", "{count} processes", s.local_ranks) if s.local_ranks else None
    nodes = trn("{count} node", "{count} nodes", job.processes.nodes) if job.processes.nodes else None
    sizes = {template: getattr(job.parallel, name) for name, template in _PARALLEL_SIZES.items()}
    parts = [
        job.launcher,
        job.trainer if job.trainer not in (job.launcher, None) and (job.script or job.module) else None,
        " x ".join(filter(None, [nodes, ranks])),
        *(tr(template, size=count) for template, count in sizes.items() if count and count > 1),
        job.model and job.model.name,
        _tuning(job),
        _rows(s),
        training.compute_dtype or (training.weights_dtype != "auto" and training.weights_dtype),
        tr("on the CPU") if job.cpu_only else None,
        _where(s),
    ]
    return tr(", ").join(part for part in parts if part)


def _where(s: Situation) -> str | None:
    if not s.job.elsewhere:
        return None
    if s.snapshot.away:
        return tr("elsewhere through {program}, so judged with this node's packages and files", program=s.job.elsewhere)
    return tr("elsewhere through {program}, so judged by its text alone", program=s.job.elsewhere)


def _rows(s: Situation) -> str | None:
    """Those that the trainer will train on, where every dataset could be counted."""
    trained = [dataset for dataset in s.snapshot.datasets if not dataset.evaluation]
    if not trained or any(dataset.used_rows is None for dataset in trained):
        return None
    rows = sum(dataset.used_rows or 0 for dataset in trained)
    if any(0 < dataset.read_share < 1 for dataset in trained):
        return tr("about {rows} rows", rows=f"{rows:,}")
    return trn("{rows} row", "{rows} rows", rows, rows=f"{rows:,}")


def _tuning(job: Job) -> str | None:
    settings = job.settings.trainer
    if job.training.tuner is not Tuner.PARTIAL:
        return tr("full tuning") if job.training.tuner else None
    method = settings.text("tuner_type") or settings.text("finetuning_type")
    if method in ("full", "freeze"):
        return tr("tuning with frozen parts")
    is_default = job.trainer in ("ms-swift", "llamafactory") and settings.complete
    if method == "lora" or (method is None and (is_default or any(re.search("lora|peft", n) for n in settings.names))):
        return "QLoRA" if job.training.quantized_bits else "LoRA"
    return method


def _job(s: Situation) -> dict[str, Any]:
    job = s.job
    return {
        "launcher": job.launcher,
        "trainer": job.trainer,
        "nproc_per_node": job.processes.per_node or s.local_ranks,
        "nnodes": job.processes.nodes,
        "node_rank": job.processes.node_rank,
        "world_size": s.world,
        **{f"{name}_parallel": getattr(job.parallel, name) for name in _PARALLEL_SIZES},
        "model": job.model and job.model.name,
        "elsewhere": job.elsewhere,
    }


def _origin(job: Job, field: str, where: str) -> str:
    value: Any = job
    for step in field.split("."):
        value = getattr(value, step, None)
    shown = getattr(value, "value", None) or getattr(value, "name", value)
    if shown is None:
        return tr("{field} from {origin}", field=field, origin=where)
    return tr("{field} = {value}, from {origin}", field=field, value=shown, origin=where)
