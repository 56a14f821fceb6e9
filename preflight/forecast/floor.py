"""Lower bounds on a job's memory, in bytes.

Unlike the estimate, they are true whatever we do not know, so they can fail a job.
"""

from __future__ import annotations

import math

from preflight.facts.training import Engine, Tuner
from preflight.forecast import rows
from preflight.forecast.inputs import Inputs
from preflight.forecast.recipe import Recipe
from preflight.forecast.terms import Term, Terms, added, largest
from preflight.forecast.workload import Batch, Loss, Vllm, Workload

WIDTHS = {"float32": 4, "bfloat16": 2, "float16": 2}


def parameters(inputs: Inputs) -> int | None:
    model, shape = inputs.model, inputs.job.shape
    if shape.layers and shape.hidden and shape.feed_forward and not shape.experts:
        # Megatron builds the model from its flags. Every dense layer has at least these two matrices.
        return shape.layers * 2 * shape.hidden * shape.feed_forward + (shape.vocabulary or 0) * shape.hidden
    if model is None or model.bad_shards or (shape.layers and shape.layers != model.shape.layers):
        return None
    # A pickle does not say how wide its numbers are, so take the widest.
    stored = model.weights_format == "bin" and model.stored_bytes
    return model.parameters or (stored // 4 if stored else None)


def is_widened(inputs: Inputs) -> bool:
    """A 16-bit checkpoint is loaded as float32."""
    model, training = inputs.model, inputs.job.training
    narrow = model is not None and WIDTHS.get(model.dtype or "") == 2 and not model.quantized
    return narrow and training.weights_dtype == "float32" and not training.quantized_bits


def weights(inputs: Inputs) -> float | None:
    """As loaded, before any sharding."""
    model, training, count = inputs.model, inputs.job.training, parameters(inputs)
    if model and model.quantized:  # Its shapes are packed.
        return model.stored_bytes if not model.bad_shards else None
    if count is None:
        return None
    if training.quantized_bits:
        return count * training.quantized_bits / 8
    dtype = model.dtype if model and training.weights_dtype == "auto" else training.weights_dtype
    # DeepSpeed casts to 16 bits whatever was loaded.
    if dtype not in WIDTHS or (training.engine is Engine.DEEPSPEED and training.compute_dtype):
        return count * 2
    return count * WIDTHS[dtype]


def trained(inputs: Inputs) -> int:
    """How many parameters are known to carry Adam's full state."""
    training, model = inputs.job.training, inputs.model
    quantized = training.quantized_bits or (model and model.quantized)
    whole = training.tuner is Tuner.FULL and training.plain_adam and not quantized
    return (parameters(inputs) or 0) if whole and inputs.job.trains else 0


def state(inputs: Inputs) -> Terms:
    """Bytes of weights, gradients and optimizer state on a rank. Empty where the launch does not decide them."""
    training, loaded, count, ranks = inputs.job.training, weights(inputs), trained(inputs), inputs.ranks
    if loaded is None or ranks is None or training.parameter_offload:
        return {}
    if training.engine in (Engine.MEGATRON, Engine.MINDFORMERS):
        return _model_parallel(inputs, loaded, ranks)
    count = 0 if training.optimizer_offload else count
    if training.engine is Engine.DEEPSPEED:
        if training.zero_stage is None:
            return {}
        split = ranks if training.zero_stage == 3 else inputs.job.parallel.tensor or 1
        gradients = 2 * count if loaded <= 2 * count else 0
        return added(
            {Term.WEIGHTS: loaded / split, Term.GRADIENTS: gradients / ranks, Term.OPTIMIZER: 12 * count / ranks}
        )
    # torch's Adam keeps its two moments in the dtype of the weights: 8 bytes a parameter in all for bf16, not 16.
    each = (4 * count if training.trains_in_float32 else loaded) if count else 0
    terms = {Term.WEIGHTS: max(loaded, each), Term.GRADIENTS: each, Term.OPTIMIZER: 2 * each}
    return added({term: amount / (ranks if training.engine is Engine.FSDP else 1) for term, amount in terms.items()})


def _model_parallel(inputs: Inputs, loaded: float, ranks: int) -> Terms:
    training, parallel, count = inputs.job.training, inputs.job.parallel, trained(inputs)
    if not (parallel.tensor and parallel.pipeline):
        return {}
    # Experts are spread in more ways than we follow, but every parameter lives somewhere.
    has_experts = (
        inputs.job.shape.experts or (inputs.model and inputs.model.shape.experts) or (parallel.expert or 1) > 1
    )
    may_shard = training.zero_stage == 3 or (training.zero_stage is None and training.engine is Engine.MINDFORMERS)
    split = ranks if has_experts or may_shard else parallel.tensor * parallel.pipeline
    if training.engine is Engine.MINDFORMERS or training.optimizer_offload:
        return {Term.WEIGHTS: loaded / split}
    # Megatron-LM's dist_optimizer.md: 18 bytes a parameter in bf16, 12 of them sharded on request.
    optimizer = 12 * count / (split if training.zero_stage == 0 else ranks) if loaded <= 2 * count else 0
    return added({Term.WEIGHTS: loaded / split, Term.GRADIENTS: 2 * count / split, Term.OPTIMIZER: optimizer})


def with_rows(inputs: Inputs, recipe: Recipe, held: Terms) -> Terms:
    """`held`, the bytes from `state`, plus what a batch of the dataset's rows must take, when that is the most."""
    if not recipe.is_exact:
        return held
    work = recipe.workload
    known = rows.of_datasets(inputs.datasets, recipe.batching, least=True)
    usual, longest = rows.certain_batches(recipe, known)
    # The optimizer's state is made in the first step, and the longest row may come in that one.
    first_step: Terms = {Term.WEIGHTS: held.get(Term.WEIGHTS, 0)}
    later = {term: amount for term, amount in held.items() if term is not Term.GRADIENTS or work.accumulation > 1}
    has_later_steps = (rows.steps(recipe, known) or 0) > 2
    return largest(
        held,
        added(later if has_later_steps else first_step, _batch(work, usual)),
        added(first_step, _batch(work, longest)),
    )


def _batch(work: Workload, batch: Batch) -> Terms:
    """What is live when the loss is computed, in 16 bits, with fused kernels and no adapter's own copies."""
    model, tokens = work.model, batch.tokens / work.layout.context
    inner = model.active_experts * model.expert_feed_forward if model.experts else model.feed_forward
    # A layer keeps the input of each norm, and the input of its activation function. The first layer may need none.
    per_token = model.hidden if work.checkpointing else 2 * model.hidden + inner
    kept = 2 * tokens * per_token * (model.layers - 1)
    # Float32 logits, and a float32 tensor of their size in the backward pass.
    whole_logits = work.loss in (Loss.CROSS_ENTROPY, Loss.LOG_SOFTMAX)
    logits = 8 * batch.scored / work.layout.context * model.vocabulary if whole_logits else 0
    return {Term.ACTIVATIONS: kept, Term.LOGITS: logits}


def vllm_weights(inputs: Inputs, vllm: Vllm) -> float:
    """vLLM loads its own copy, in 16 bits unless the model is quantized."""
    loaded = weights(inputs) or 0
    return min(loaded, 2 * (parameters(inputs) or loaded)) / vllm.tensor


def offloaded(inputs: Inputs) -> Terms:
    """What DeepSpeed must keep in this node's memory."""
    training, loaded = inputs.job.training, weights(inputs)
    if training.engine is not Engine.DEEPSPEED or not (loaded and inputs.ranks and inputs.local_ranks):
        return {}
    nodes = math.ceil(inputs.ranks / inputs.local_ranks)
    optimizer = 12 * trained(inputs) if training.optimizer_offload == "cpu" else 0
    parameters = loaded if training.parameter_offload == "cpu" and training.zero_stage == 3 else 0
    return added({Term.OPTIMIZER: optimizer / nodes, Term.WEIGHTS: parameters / nodes})
