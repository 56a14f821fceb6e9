"""Arithmetic that a trainer checks as it starts, such as that the tensor parallel size divides the heads."""

from enum import Enum
from typing import NamedTuple, Optional

from preflight.facts.place import Place
from preflight.facts.tool_settings import ToolSettings
from preflight.facts.trainer_settings import CONTEXT, PIPELINE, TENSOR
from preflight.messages import tr_later


class Count(str, Enum):
    """A number that the machine or the model may have to supply."""

    RANKS = "ranks"
    #: The ranks, divided by the tensor, pipeline and context parallel sizes.
    REPLICAS = "data-parallel ranks"
    LAYERS = "layers"
    HEADS = "attention heads"
    KV_HEADS = "key-value heads"
    EXPERTS = "experts"


class Factor(NamedTuple):
    """A setting with its value, a count, or a constant."""

    #: The setting's spelling.
    option: str = ""
    #: With `of`, this is added to the count.
    value: int = 0
    of: Optional[Count] = None
    #: For a constant or a changed count: a template with {count} that names it in a message.
    unit: str = ""
    place: Optional[Place] = None
    #: For a parallel size: the field's name for what it sets.
    parallelism: str = ""


RANKS, REPLICAS = Factor(of=Count.RANKS), Factor(of=Count.REPLICAS)
HEADS, KV_HEADS = Factor(of=Count.HEADS), Factor(of=Count.KV_HEADS)
_PARALLELISM = {
    **dict.fromkeys((TENSOR, "vllm_tensor_parallel_size", "ds_tensor_parallel_size"), tr_later("tensor parallelism")),
    PIPELINE: tr_later("pipeline parallelism"),
    **dict.fromkeys((CONTEXT, "ring_attn_size"), tr_later("context parallelism")),
    **dict.fromkeys(("sequence_parallel_size", "ulysses_sequence_parallel_size"), tr_later("sequence parallelism")),
}


def factor(settings: ToolSettings, name: str, default: Optional[int] = None) -> Optional[Factor]:
    number = settings.size(name, default)
    if not number:
        return None
    return Factor(settings.spelling(name), number, place=settings.place(name), parallelism=_PARALLELISM.get(name, ""))


class Relation(str, Enum):
    MULTIPLE = "multiple"
    EQUAL = "equal"
    #: Whichever is the larger is a multiple of the other.
    EITHER = "either"


class Division(NamedTuple):
    """The product of `whole` against that of `parts`. A factor that is None is unknown, and then nothing is judged."""

    whole: tuple[Optional[Factor], ...]
    parts: tuple[Optional[Factor], ...]
    #: The tool that checks it.
    enforcer: str
    fatal: bool
    relation: Relation = Relation.MULTIPLE
    #: The option that is best changed. By default it is the first of `parts` that would do.
    adjust: str = ""
    #: Another way out, as a further sentence of the hint.
    otherwise: str = ""
    #: Options among `parts` that the trainer lowers, in this order, where they exceed what is left of `whole`.
    lowered: tuple[str, ...] = ()
    #: The id of the rule that it comes from.
    rule: str = ""
