"""What one attempt changes in the job. The hooks in the job's processes read it as JSON."""

from typing import NamedTuple, Optional

from preflight.facts.rehearsal import DEVICE_PACKAGES


class Order(NamedTuple):
    #: "cuda" or "npu", where the attempt runs on a device.
    device: Optional[str] = None
    #: The job is written for a device, and what only a device can do is set aside.
    device_is_missing: bool = False
    weights_are_optional: bool = False
    #: The trainer builds on transformers, which can do without torch_npu.
    hides_torch_npu: bool = False

    #: 0 keeps the true width. 1 is the narrowest model, and 2 is twice as wide.
    narrow: int = 1
    all_layers: bool = False
    #: A few layers more than the fewest, for a second measurement.
    deeper: bool = False
    #: A narrowed model that still has more is not built.
    most_parameters: int = 400_000_000
    #: A dataset of up to four times as many rows stays whole.
    rows: int = 256
    #: For looking through the rows, and again through the batches.
    scan_seconds: float = 2
    #: Tokens in a batch, which is also made smaller. 0 leaves batches as they are.
    tokens: int = 256
    #: None lets the job run to its own end, with its own batch sizes.
    steps: Optional[int] = 2
    #: Later steps under a Trainer leave out the forward and backward pass. None leaves it out of no step.
    computed_steps: Optional[int] = None
    #: Evaluation and generation are cut short.
    cuts_evaluation: bool = True
    #: The checkpoint that the attempt saves is loaded again.
    reloads: bool = True

    #: Ranks on this node. None leaves them as they are.
    most_ranks: Optional[int] = 2
    several_ranks: bool = False
    #: The real job's ranks on all nodes, where that is known.
    world: Optional[int] = None
    device_packages: tuple[str, ...] = DEVICE_PACKAGES
