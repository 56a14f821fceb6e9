"""The metric that chooses the best model, against those that the trainer's evaluation produces."""

from __future__ import annotations

import re

from preflight.messages import sentences, tr
from preflight.messages.masking import shortened
from preflight.messages.phrases import did_you_mean, listed
from preflight.probes.engine.situation import Situation
from preflight.probes.probe import Verdict, ok, problem, skip

#: Under any trainer.
_COMMON = ("loss", "runtime", "samples_per_second", "steps_per_second")
#: By trainer: the releases that were read, and what its evaluation of a language model adds.
_METRICS = {
    "ms-swift": (">=3.3,<4.7", ("token_acc", "seq_acc")),
    "llamafactory": (">=0.9,<0.9.6", ()),
    "trl": (">=0.20,<1.22", ("mean_token_accuracy", "entropy", "num_tokens")),
}
#: Each of these brings metrics of its own, or may.
_ADD_METRICS = (
    *("predict_with_generate", "compute_accuracy", "eval_metric", "metric", "eval_use_evalscope", "callbacks"),
    *("task_type", "num_labels", "loss_type", "external_plugins", "custom_register_path", "load_args"),
    *("eval_on_each_dataset", "enable_channel_loss", "channels"),
)


def verdict(s: Situation) -> Verdict:
    settings = s.trainer_settings
    written = settings.text("metric_for_best_model")
    evaluates = settings.text("eval_strategy") in ("steps", "epoch")
    # A mixture of experts may report its router's loss.
    if not (written and evaluates and _is_plain_language_modelling(s)) or written.endswith(("None", "aux_loss")):
        return skip(tr("The metrics of this job's evaluation are not known."))
    trainer, name = s.job.trainer or "", written.removeprefix("eval_")
    releases, added = _METRICS[trainer]
    if name in (*_COMMON, *added):
        return ok(tr("The evaluation produces the metric {name}.", name=shortened(written, 40)))
    message = tr(
        "{option} is {value}, and this evaluation produces no such metric. transformers stops with a KeyError after "
        "the first evaluation.",
        option=settings.spelling("metric_for_best_model"),
        value=repr(shortened(written, 40)),
    )
    choices = ("loss", *added)
    hint = sentences(
        did_you_mean(name, choices) or tr("Choose one of {choices}.", choices=listed(choices, "or")),
        tr("For accuracy, set compute_accuracy to true.") if trainer == "llamafactory" and "acc" in name else None,
    )
    # Before 4.47 transformers looks only when it saves a checkpoint.
    is_proved = s.has({trainer: releases, "transformers": ">=4.47"}) and _reaches_an_evaluation(s)
    # Options that we do not know may report a further loss or time.
    is_proved = is_proved and not re.search("loss|time|_per_second", name)
    return problem(is_proved, message, hint, settings.place("metric_for_best_model"))


def _is_plain_language_modelling(s: Situation) -> bool:
    job, model, settings = s.job, s.snapshot.model, s.job.settings.trainer
    is_own_command = job.launcher in ("swift", "llamafactory-cli", "trl") and job.trainer in _METRICS
    if not (is_own_command and job.stage in ("pt", "sft") and job.model and model and model.class_name):
        return False
    # ms-swift trains these for another task, although their class is a language model's.
    has_other_task = re.search("(?i)embed|rerank|reward|gte|gme", f"{job.model.name} {settings.text('model_type')}")
    generates = model.class_name.endswith(("ForCausalLM", "ForConditionalGeneration")) and not has_other_task
    return generates and all(settings.is_on(name) is False for name in _ADD_METRICS)


def _reaches_an_evaluation(s: Situation) -> bool:
    settings, training = s.trainer_settings, s.job.training
    if settings.is_on("eval_delay") or (s.job.trainer == "llamafactory" and not settings.switch("do_train")):
        return False
    if settings.text("eval_strategy") == "epoch":
        return True
    by_default = "save_steps" if s.job.trainer == "ms-swift" else "logging_steps"
    interval, steps = settings.number("eval_steps") or settings.number(by_default), settings.size("max_steps")
    rows = [each.used_rows for each in s.snapshot.datasets if not each.evaluation]
    if not steps and rows and None not in rows and s.world and not settings.is_on("packing"):
        batch = (training.micro_batch or 8) * (training.accumulation or 16) * s.world
        # Half, for the rows that are set aside or are too long.
        steps = int(sum(filter(None, rows)) * (settings.number("num_train_epochs") or 0) / batch / 2)
    # A fraction counts as that share of all steps.
    return bool(interval and (interval < 1 or interval <= (steps or 0)))
