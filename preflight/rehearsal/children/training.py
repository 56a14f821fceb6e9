"""Takes transformers' Trainer, and every trainer built on it, through its first steps, an evaluation and a save.

The job's own schedule is left as it is. The run is stopped as a callback would stop it, so the trainer's ending runs.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import math
import os
import sys
import time
import traceback
from typing import Any

from . import batches, checkpoints, events, sample, small_model
from .events import order
from .failures import is_library
from .patching import after_import, library, wrap

#: A job with no more steps than this, on a model that was small already, runs to its own end.
_FEW_STEPS = 12
_MOST_WORKERS = 2
_LARGEST_BATCH, _MOST_ACCUMULATED, _NEW_TOKENS = 4, 2, 8
#: An evaluation of no more batches than this stays whole, even on a model that was made small.
_FEW_BATCHES = 4
#: Methods of a Trainer, with the stage that each is.
_STAGES = {
    **dict.fromkeys(("evaluate", "predict"), "evaluation"),
    **dict.fromkeys(("_save_checkpoint", "save_model"), "save"),
    **dict.fromkeys(("_load_from_checkpoint", "_load_optimizer_and_scheduler"), "resume"),
}


class _Run:
    """One call of `Trainer.train`."""

    def __init__(self, trainer: Any) -> None:
        self.trainer = trainer
        self.steps = 0
        self.step_began = 0.0
        self.hardest_batch: Any = None
        self.last_loss: Any = None

    @property
    def computes(self) -> bool:
        if order.computed_steps is None or self.steps < order.computed_steps:
            return True
        # A subclass of the user's may keep count of its forward passes, so it gets them all.
        module = sys.modules.get(type(self.trainer).__module__)
        return not is_library(getattr(module, "__file__", None) or "")


runs: list[_Run] = []


def _trainer(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
    events.enter("setup")
    arguments = kwargs.get("args") or (args[1] if len(args) > 1 else None)
    # GRPO and its kin have already derived their groups of generations from these sizes.
    if order.tokens and order.steps and arguments is not None and not hasattr(arguments, "num_generations"):
        for name, most in (
            ("per_device_train_batch_size", _LARGEST_BATCH),
            ("per_device_eval_batch_size", _LARGEST_BATCH),
            ("gradient_accumulation_steps", _MOST_ACCUMULATED),
        ):
            if getattr(arguments, name, 0) > most:
                vars(arguments).setdefault("_batch_share", 1.0)
                arguments._batch_share *= 1 if "eval" in name else most / getattr(arguments, name)
                setattr(arguments, name, most)
                events.changed("batch", "size")
    original(self, *args, **kwargs)
    # On the class that the job uses, since a trainer's own methods need not call the Trainer's.
    trainer: Any = type(self)
    _patch_class(trainer)


@functools.lru_cache(maxsize=None)
def _patch_class(trainer: Any) -> None:
    for name, stage in _STAGES.items():
        wrap(trainer, name, functools.partial(_in_stage, stage))
    wrap(trainer, "training_step", _training_step)
    wrap(trainer, "prediction_step", _prediction_step)
    wrap(trainer, "evaluation_loop", _evaluation_loop)


def _in_stage(stage: str, original: Any, *args: Any, **kwargs: Any) -> Any:
    if stage == "resume" and ((runs and runs[-1].steps) or not any([*args[1:2], *kwargs.values()])):
        return original(*args, **kwargs)  # There is no checkpoint, or it is the one that the rehearsal has just saved.
    with events.within(stage):
        return original(*args, **kwargs)


def _train(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
    events.enter("setup")
    runs.append(_Run(self))
    try:
        result = original(self, *args, **kwargs)
    finally:
        runs.pop()
    events.enter("ending")
    return result


def _true_steps(args: Any, state: Any) -> float:
    """How many steps the real job takes, where its length depends on the dataset and the batch."""
    if args.max_steps > 0:
        return float(args.max_steps)
    return float(state.max_steps / sample.state.share * vars(args).get("_batch_share", 1.0))


def _reads_every_row(args: Any, state: Any, loader: Any) -> bool:
    if args.max_steps <= 0:
        return bool(args.num_train_epochs >= 1)
    with contextlib.suppress(TypeError):  # A stream has no length.
        read = args.max_steps * args.gradient_accumulation_steps / vars(args).get("_batch_share", 1.0)
        return bool(read >= len(loader) / sample.state.share)
    return False


def _begin(run: _Run, handler: Any, args: Any, state: Any) -> None:
    if not any(parameter.requires_grad for parameter in run.trainer.model.parameters()):
        events.emit_once("notice", kind="nothing-trainable")
    if _reads_every_row(args, state, handler.train_dataloader):
        with events.within("data"):
            run.hardest_batch = batches.hardest(handler.train_dataloader, run.trainer.model)
    events.enter("step")


def _end_step(run: _Run, args: Any, state: Any, control: Any) -> None:
    if run.computes:
        seconds, share = time.monotonic() - run.step_began, vars(args).get("_batch_share", 1.0)
        events.emit("step", seconds=seconds, true_steps=_true_steps(args, state), batch_share=share)
    run.steps += 1
    short = state.max_steps - state.global_step + run.steps <= _FEW_STEPS and not small_model.state.shrunk
    if not order.steps or run.steps < order.steps or (short and not order.device) or control.should_training_stop:
        return
    events.changed("steps")
    last = copy.copy(state)
    last.global_step = state.max_steps
    # What this version of transformers does after a job's last step, which includes stopping.
    library("transformers.trainer_callback").DefaultFlowCallback().on_step_end(args, last, control)
    # And what the real job would do on its way there. By epoch, the Trainer evaluates and saves when it stops.
    steps = _true_steps(args, state)
    if args.logging_strategy == "steps" and args.logging_steps <= steps:
        control.should_log = True
    if getattr(args, "eval_strategy", None) == "steps" and args.eval_steps <= steps:
        control.should_evaluate = True
    if args.save_strategy == "steps" and args.save_steps <= steps:
        control.should_save = True


def _peaks() -> dict[str, int]:
    """The most that this rank's tensors, and its allocator, have held on the device."""
    device: Any = getattr(library("torch"), order.device or "", None)
    if not hasattr(device, "max_memory_allocated"):
        return {}
    return {"allocated": device.max_memory_allocated(), "reserved": device.max_memory_reserved()}


def _resume_from_the_last_save(run: _Run, args: Any, state: Any) -> None:
    checkpoint = os.path.join(args.output_dir, f"checkpoint-{state.global_step}")
    if not order.reloads or getattr(args, "save_only_model", False) or args.save_strategy == "no":
        return
    run.trainer.accelerator.wait_for_everyone()
    if os.path.isdir(checkpoint):
        events.changed("reload")
        try:
            checkpoints.load_again(run.trainer, checkpoint)
        except Exception:
            # The job itself would not have noticed, until the day when it has to resume.
            events.emit("cannot_resume", text=traceback.format_exc())


def _call_event(original: Any, self: Any, event: str, args: Any, state: Any, control: Any, **kwargs: Any) -> Any:
    run = runs[-1] if runs else None
    if run and event == "on_train_end":
        _resume_from_the_last_save(run, args, state)
        events.emit("peak", **_peaks())
        events.enter("ending")
    with events.within("save") if event == "on_save" else contextlib.nullcontext():
        control = original(self, event, args, state, control, **kwargs)
    if run and event == "on_train_begin":
        _begin(run, self, args, state)
    elif run and event == "on_step_begin":
        run.step_began = time.monotonic()
    elif run and event == "on_step_end":
        with events.own_work():
            _end_step(run, args, state, control)
    return control


def _training_step(original: Any, self: Any, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
    if runs and not runs[-1].computes:
        events.changed("computation")
        return runs[-1].last_loss
    with events.own_work():
        if runs and runs[-1].hardest_batch is not None:
            inputs, runs[-1].hardest_batch = runs[-1].hardest_batch, None
        batches.note_labels(inputs)
        inputs = batches.shortened(inputs, batches.embedded(self.model)[1])
    loss = original(self, model, inputs, *args, **kwargs)
    if runs:
        runs[-1].last_loss = loss
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        if not math.isfinite(float(loss)):
            events.emit_once("notice", kind="loss-not-finite")
    return loss


def _prediction_step(original: Any, self: Any, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
    with events.own_work():
        inputs = (
            inputs
            if getattr(self.args, "predict_with_generate", False)
            else batches.shortened(inputs, batches.embedded(self.model)[1])
        )
    return original(self, model, inputs, *args, **kwargs)


def _evaluation_loop(original: Any, self: Any, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
    is_long = True
    with contextlib.suppress(TypeError):  # A stream has no length.
        is_long = len(dataloader) > (_FEW_BATCHES if small_model.state.shrunk else _FEW_STEPS)
    if is_long and order.cuts_evaluation:
        events.changed("evaluation")
        # A sample's last batch is not the job's, and ranks must not stop at different batches.
        has_the_true_last = sample.state.share == 1 and not order.several_ranks
        dataloader = batches.TwoBatches(dataloader, 1 if has_the_true_last else 0)
    return original(self, dataloader, *args, **kwargs)


def _generate(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
    if small_model.state.shrunk:
        events.changed("generated-text")
    config = kwargs.get("generation_config") or self.generation_config
    asked = kwargs.get("max_new_tokens") or getattr(config, "max_new_tokens", None) or math.inf
    if order.cuts_evaluation and asked > _NEW_TOKENS and not args[1:]:
        events.changed("generation")
        kwargs["max_new_tokens"] = _NEW_TOKENS
    return original(self, *args, **kwargs)


def _load_state(original: Any, cls: Any, *args: Any, **kwargs: Any) -> Any:
    """The checkpoint's step may lie beyond the end of the sample, or hours of skipped batches into a stream."""
    state = original(cls, *args, **kwargs)
    if order.steps and runs and not runs[-1].steps and (sample.state.share < 1 or state.global_step > 100):
        events.changed("steps")
        state.global_step = 0
    return state


def _embed(original: Any, self: Any, input: Any, *args: Any, **kwargs: Any) -> Any:
    """On a device, a token beyond the embedding shows later, as an assertion that names nothing."""
    with contextlib.suppress(Exception):
        if not library("torch").compiler.is_compiling() and int(input.max()) >= self.num_embeddings:
            names = (name for run in runs for name, module in run.trainer.model.named_modules() if module is self)
            events.emit_once("beyond_embedding", id=int(input.max()), rows=self.num_embeddings, name=next(names, ""))
    return original(self, input, *args, **kwargs)


def _arguments(original: Any, *args: Any, **kwargs: Any) -> Any:
    if events.current.stage == "import":
        events.enter("arguments")
    return original(*args, **kwargs)


def _argument_parser(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
    _arguments(original, self, *args, **kwargs)
    for kind in self.dataclass_types if order.tokens else ():
        wrap(kind, "__post_init__", _with_fewer_workers)


def _with_fewer_workers(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
    """A worker that is spawned imports torch again, which takes longer than all the work on a sample."""
    for name, value in list(vars(self).items()):
        if name.endswith(("num_proc", "num_workers")) and type(value) is int and value > _MOST_WORKERS:
            setattr(self, name, _MOST_WORKERS)
            events.changed("batch")
    return original(self, *args, **kwargs)


def _tokenizer(original: Any, *args: Any, **kwargs: Any) -> Any:
    with events.within("model"):
        return original(*args, **kwargs)


def _patch_trainer(module: Any) -> None:
    wrap(module.Trainer, "__init__", _trainer)
    wrap(module.Trainer, "train", _train)


def _patch_callbacks(module: Any) -> None:
    wrap(module.CallbackHandler, "call_event", _call_event)
    wrap(module.TrainerState, "load_from_json", _load_state)


def install() -> None:
    after_import("transformers.trainer", _patch_trainer)
    after_import("transformers.trainer_callback", _patch_callbacks)
    for module, owner, name, wrapper in (
        ("transformers.generation.utils", "GenerationMixin", "generate", _generate),
        ("transformers.hf_argparser", "HfArgumentParser", "__init__", _argument_parser),
        ("transformers.training_args", "TrainingArguments", "__post_init__", _arguments),
        ("transformers.tokenization_utils_base", "PreTrainedTokenizerBase", "from_pretrained", _tokenizer),
        ("torch.nn.modules.sparse", "Embedding", "forward", _embed),
    ):
        after_import(module, functools.partial(_wrap_method, owner, name, wrapper))


def _wrap_method(owner: str, name: str, wrapper: Any, module: Any) -> None:
    wrap(getattr(module, owner, None), name, wrapper)
