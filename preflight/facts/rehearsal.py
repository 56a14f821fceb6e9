"""What happened when the job itself ran, made small."""

from enum import Enum
from typing import NamedTuple, Optional

from preflight.facts.tracebacks import Frame

#: Exceptions that often mean that two packages' versions do not go together.
MISMATCH_ERRORS = ("ImportError", "ModuleNotFoundError", "AttributeError", "TypeError", "VersionError")
#: Top-level modules that only work with an accelerator, or that a job only uses on one.
DEVICE_PACKAGES = (
    *("apex", "auto_gptq", "autoawq", "awq", "bitsandbytes", "causal_conv1d", "deepspeed", "fla", "flash_attn"),
    *("flash_attn_3", "flashinfer", "gptqmodel", "liger_kernel", "mamba_ssm", "mindspeed", "sglang", "torch_npu"),
    *("transformer_engine", "triton", "unsloth", "vllm", "vllm_ascend", "xformers"),
)


class RehearsalOutcome(str, Enum):
    PASSED = "passed"
    #: The job failed, and none of the rehearsal's changes explains that.
    FAILED = "failed"
    #: The job failed or was stopped, and one of the changes may be why.
    INCONCLUSIVE = "inconclusive"
    NOT_POSSIBLE = "not-possible"


class Stage(str, Enum):
    IMPORT = "import"
    ARGUMENTS = "arguments"
    MODEL = "model"
    DATA = "data"
    #: The trainer, its optimiser and its scheduler are made.
    SETUP = "setup"
    RESUME = "resume"
    STEP = "step"
    EVALUATION = "evaluation"
    SAVE = "save"
    ENDING = "ending"


class Change(str, Enum):
    """A way in which the rehearsal differs from the real job."""

    DEPTH = "depth"
    WIDTH = "width"
    #: The model's weights are not on disk.
    WEIGHTS = "weights"
    #: The small model's text means nothing.
    GENERATED_TEXT = "generated-text"
    SAMPLE = "sample"
    #: The end of a very large dataset was not parsed.
    UNREAD_ROWS = "unread-rows"
    #: Smaller batches, or fewer workers to make them.
    BATCH = "batch"
    LENGTH = "length"
    STEPS = "steps"
    #: Later steps ran without their forward and backward pass.
    COMPUTATION = "computation"
    EVALUATION = "evaluation"
    GENERATION = "generation"
    #: The checkpoint that was just saved was loaded again.
    RELOAD = "reload"
    #: A checkpoint's optimiser state was not loaded.
    OPTIMIZER_STATE = "optimizer-state"
    DEVICE = "device"
    RANKS = "ranks"
    NETWORK = "network"
    HUB = "hub"
    #: A write was refused, or a program did not see a file that Python code had written.
    FILES = "files"
    #: The script's earlier commands were not run.
    SCRIPT = "script"
    DEADLINE = "deadline"
    MEMORY = "memory"
    DISK = "disk"
    #: The rehearsal's own code in the job's process.
    HOOKS = "hooks"


class Obstacle(str, Enum):
    """Why there was no rehearsal."""

    NO_LAUNCH = "no-launch"
    #: The job runs in a container or on another host, with files that we do not see.
    ELSEWHERE = "elsewhere"
    NO_PROGRAM = "no-program"
    NO_CONFIG = "no-config"
    #: Python is started with -I, -E or -S, and would not load the hooks.
    ISOLATED_PYTHON = "isolated-python"
    #: Ray starts the workers.
    RAY = "ray"
    #: The job ran to its end without an optimiser's step.
    NO_STEP = "no-step"


class Location(NamedTuple):
    frame: Frame
    #: The installed distribution that holds the file. None for the user's own.
    package: Optional[str] = None
    version: Optional[str] = None


class Failure(NamedTuple):
    stage: Stage
    #: The first cause, as in "KeyError: 'from'". Empty where the process only exited or was killed.
    error: str = ""
    location: Optional[Location] = None
    #: The exceptions that it led to. The last one ended the process.
    later_errors: tuple[str, ...] = ()
    #: The `if` under which the first cause, or else the last error, was raised.
    condition: str = ""
    #: The innermost line of the user's own code on the way there.
    caller: Optional[Frame] = None
    #: The other installed distributions that the error names or that called the failing one, as "name version".
    others: tuple[str, ...] = ()
    #: Top-level modules on the way to the error, and any that it says is missing.
    modules: tuple[str, ...] = ()
    missing_module: Optional[str] = None
    rank: Optional[int] = None
    #: Negative for a signal.
    status: Optional[int] = None
    #: The job's file that the failing code had in hand.
    file: Optional[str] = None
    lfs_pointer: bool = False
    #: Preprocessing left none of this many rows.
    rows_dropped: Optional[int] = None
    #: A streamed dataset gave no row, before the first step.
    empty_stream: bool = False
    #: An index that an embedding has no row for, that embedding's rows, and its name.
    beyond_embedding: Optional[tuple[int, int, str]] = None
    #: What `diagnose` calls the cause, and its fix.
    cause: Optional[str] = None
    fix: str = ""


class Notice(str, Enum):
    """What does not stop a job, and may waste it."""

    LOSS_NOT_FINITE = "loss-not-finite"
    NOTHING_TRAINABLE = "nothing-trainable"
    NO_LABELS = "no-labels"


class Measurement(NamedTuple):
    """One run on a device, at the true width. Memory is the busiest rank's, and grows linearly with the layers."""

    layers: int
    true_layers: int
    allocated_bytes: int
    reserved_bytes: int
    #: Of the last optimiser step, with its accumulation.
    step_seconds: float
    #: Fewer than the job's where it spans several nodes; sharded state is then larger here.
    ranks: int = 1


class SmallModel(NamedTuple):
    name: str
    layers: int
    true_layers: int
    parameters: int
    true_parameters: int


class Confinement(NamedTuple):
    """What the kernel enforced. Python code is confined in any case."""

    files: bool = False
    network: bool = False


class Rehearsal(NamedTuple):
    outcome: RehearsalOutcome
    obstacle: Optional[Obstacle] = None
    #: The job is meant for another machine than this one, which has no accelerator.
    away_from_devices: bool = False
    #: "cuda" or "npu", where it ran on a device.
    device: Optional[str] = None
    #: The stages that it entered, in order.
    stages: tuple[Stage, ...] = ()
    #: It was stopped after the last of them, before the job's own end.
    stopped_early: bool = False
    steps: int = 0
    ranks: int = 1
    #: None where the model ran as it is.
    model: Optional[SmallModel] = None
    #: The rows in the sample and in the datasets, and the columns of the dataset that was loaded last.
    rows: int = 0
    true_rows: int = 0
    columns: tuple[str, ...] = ()
    changes: tuple[Change, ...] = ()
    #: What only a device can do, such as "deepspeed" or "flash_attention_2".
    set_aside: tuple[str, ...] = ()
    failure: Optional[Failure] = None
    #: The changes that may have caused the failure, or that stopped the rehearsal.
    suspects: tuple[Change, ...] = ()
    notices: tuple[Notice, ...] = ()
    #: Why the checkpoint that it saved could not be loaded again.
    resume_error: Optional[str] = None
    #: On a device: one, or two at different depths where the model was cut.
    measurements: tuple[Measurement, ...] = ()
    #: The top-level modules that the job had loaded when it ended.
    modules: tuple[str, ...] = ()
    confinement: Confinement = Confinement()
    #: The first few paths that the job wrote, and that this user cannot write outside a rehearsal.
    unwritable: tuple[str, ...] = ()
    attempts: int = 0
    seconds: float = 0
    #: The whole output, masked.
    log: Optional[str] = None
    remembered: bool = False
