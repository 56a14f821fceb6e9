"""The row of each table. The comment at the top of each TOML file explains its columns.

Every row has the same three: `level` ("enforced" upstream, or only "advised"), `source` and `date`.
"""

import datetime
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Optional

ENFORCED, ADVISED = "enforced", "advised"
PROCESSORS = ("x86_64", "aarch64")
#: The columns, of any table, that hold English for people to read, and so are translated.
TEXT_COLUMNS = ("symptom", "meaning", "feature", "hint")


class CudaDriver(NamedTuple):
    cuda: int
    driver: str
    level: str
    source: str
    date: Optional[datetime.date]


class CudaToolkit(NamedTuple):
    cuda: str
    driver: str
    level: str
    source: str
    date: Optional[datetime.date]


class Gpu(NamedTuple):
    model: str
    capability: int
    level: str
    source: str
    date: Optional[datetime.date]
    memory_gb: Sequence[int] = ()


class Npu(NamedTuple):
    family: str
    names: str
    example: str
    kernels_folder: str
    kernels_package: str
    level: str
    source: str
    date: Optional[datetime.date]
    memory_gb: Mapping[str, int] = {}


class Feature(NamedTuple):
    feature: str
    level: str
    source: str
    date: Optional[datetime.date]
    asked_by: Sequence[str] = ()
    unless: Sequence[str] = ()
    versions: Mapping[str, str] = {}
    has: Sequence[str] = ()
    lacks: Sequence[str] = ()
    instead: str = ""
    hint: str = ""


class VariableValue(NamedTuple):
    variable: str
    read_by: str
    level: str
    source: str
    date: Optional[datetime.date]
    choices: Sequence[str] = ()
    least: int = 0
    most: Optional[int] = None
    step: int = 1
    since: Optional[str] = None


class TorchWheel(NamedTuple):
    torch: str
    cuda: str
    python: str
    level: str
    source: str
    date: Optional[datetime.date]
    architectures: Sequence[int] = ()
    pypi: bool = False
    processor: str = "x86_64"
    triton: Optional[str] = None


class Release(NamedTuple):
    package: str
    versions: Sequence[str]
    level: str
    source: str
    date: Optional[datetime.date]
    x86_64: Optional[str] = None
    aarch64: Optional[str] = None
    requires: Optional[Sequence[str]] = None


class ModelTypes(NamedTuple):
    transformers: str
    types: Sequence[str]
    level: str
    source: str
    date: Optional[datetime.date]


class Companion(NamedTuple):
    package: str
    versions: str
    torch: str
    cuda_check: str
    level: str
    source: str
    date: Optional[datetime.date]
    cuda: Sequence[str] = ()


class RuntimeNeeds(NamedTuple):
    package: str
    versions: str
    needs: Mapping[str, str]
    level: str
    source: str
    date: Optional[datetime.date]
    unless: Optional[str] = None


class BadPair(NamedTuple):
    versions: Mapping[str, str]
    loads: str
    when: Sequence[str]
    symptom: str
    fix: str
    level: str
    source: str
    date: Optional[datetime.date]
    model_types: Sequence[str] = ()
    gpus: Sequence[str] = ()
    unless_installed: Sequence[str] = ()
    error: Optional[str] = None


class Xid(NamedTuple):
    xid: int
    meaning: str
    level: str
    source: str
    date: Optional[datetime.date]
    only_if: str = ""

    def counts_in(self, line: str) -> bool:
        return not self.only_if or bool(re.search(rf"\b{self.only_if}\b", line, re.I))


class AllocatorKey(NamedTuple):
    package: str
    key: str
    value: str
    level: str
    source: str
    date: Optional[datetime.date]
    since: Optional[str] = None


class TorchNpu(NamedTuple):
    torch_npu: str
    torch: str
    level: str
    source: str
    date: Optional[datetime.date]
    release: Optional[str] = None
    cann: Optional[str] = None


class TorchNpuCann(NamedTuple):
    release: str
    oldest: str
    newest: str
    level: str
    source: str
    date: Optional[datetime.date]


class TorchNpuChip(NamedTuple):
    names: str
    since: str
    level: str
    source: str
    date: Optional[datetime.date]


class CannDriver(NamedTuple):
    cann: str
    driver: str
    level: str
    source: str
    date: Optional[datetime.date]
    oldest: Optional[str] = None
    refuses: Optional[str] = None


class CannPython(NamedTuple):
    since: str
    before: str
    needs: Sequence[str]
    level: str
    source: str
    date: Optional[datetime.date]


class MindSpore(NamedTuple):
    mindspore: str
    cann: str
    level: str
    source: str
    date: Optional[datetime.date]
    python: Optional[str] = None


class MindFormers(NamedTuple):
    mindformers: str
    mindspore: str
    cann: str
    driver: str
    level: str
    source: str
    date: Optional[datetime.date]


class MindSpeedLlm(NamedTuple):
    mindspeed_llm: str
    torch: Sequence[str]
    torch_npu_release: str
    cann: str
    level: str
    source: str
    date: Optional[datetime.date]
    megatron: Optional[str] = None
    oldest_cann: Optional[str] = None


class KnownModel(NamedTuple):
    names: Sequence[str]
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    head_size: int
    feed_forward: int
    vocabulary: int
    level: str
    source: str
    date: Optional[datetime.date]
    tied: bool = False
    qk_norm: bool = False
    experts: int = 0
    active_experts: int = 0
    expert_feed_forward: int = 0
    shared_feed_forward: int = 0
    dense_layers: int = 0


class ToolRelease(NamedTuple):
    package: str
    newest: str
    level: str
    source: str
    date: Optional[datetime.date]


class SettingNeeds(NamedTuple):
    package: str
    setting: str
    source: str
    date: Optional[datetime.date]
    of: str = "training"
    values: str = ""
    default: Optional[str] = None
    versions: Mapping[str, str] = {}
    only_as_written: bool = False
    only_for_downloads: bool = False
    needs: Sequence[str] = ()
    instead: Sequence[str] = ()
    extra: Optional[str] = None
    program: Optional[str] = None
    links: Optional[str] = None
    login: Optional[str] = None
    folder: Sequence[str] = ()
    system_package: Optional[str] = None
    level: str = ENFORCED


class ToolFlag(NamedTuple):
    package: str
    of: str
    flag: str
    level: str
    source: str
    date: Optional[datetime.date]
    since: Optional[str] = None
    until: Optional[str] = None
    successor: Optional[str] = None


class CodedRule(NamedTuple):
    id: str
    probe: str
    package: str
    level: str
    source: str
    date: Optional[datetime.date]


class TrainerRule(NamedTuple):
    """Settings that a trainer refuses together. Each trainer has its own table, so that a launch loads only its own."""

    id: str
    level: str
    source: str
    date: Optional[datetime.date]
    given: Sequence[str] = ()
    without: Sequence[str] = ()
    when: Sequence[str] = ()
    unless: Sequence[str] = ()
    since: Optional[str] = None
    until: Optional[str] = None
    says: str = ""
    hint: str = ""


class TransformersRule(TrainerRule):
    package = "transformers"


class SwiftRule(TrainerRule):
    package = "ms-swift"


class SwiftRlhfRule(TrainerRule):
    package = "ms-swift"


class SwiftMegatronRule(TrainerRule):
    package = "ms-swift"


class LlamaFactoryRule(TrainerRule):
    package = "llamafactory"


class MegatronRule(TrainerRule):
    package = "megatron-core"


TABLES: dict[str, type[Any]] = {
    "gpus": Gpu,
    "npus": Npu,
    "features": Feature,
    "variable_values": VariableValue,
    "cuda_driver": CudaDriver,
    "cuda_toolkit": CudaToolkit,
    "torch_builds": TorchWheel,
    "companions": Companion,
    "xid": Xid,
    "torch_npu": TorchNpu,
    "torch_npu_cann": TorchNpuCann,
    "torch_npu_chips": TorchNpuChip,
    "cann_driver": CannDriver,
    "cann_python": CannPython,
    "mindspore": MindSpore,
    "mindformers": MindFormers,
    "mindspeed_llm": MindSpeedLlm,
    "runtime_needs": RuntimeNeeds,
    "bad_pairs": BadPair,
    "allocator_keys": AllocatorKey,
    "model_types": ModelTypes,
    "releases": Release,
    "tool_releases": ToolRelease,
    "setting_needs": SettingNeeds,
    "tool_flags": ToolFlag,
    "transformers_rules": TransformersRule,
    "swift_rules": SwiftRule,
    "swift_rlhf_rules": SwiftRlhfRule,
    "swift_megatron_rules": SwiftMegatronRule,
    "llamafactory_rules": LlamaFactoryRule,
    "megatron_rules": MegatronRule,
    "coded_rules": CodedRule,
    "known_models": KnownModel,
}
TABLE_NAMES = {kind: name for name, kind in TABLES.items()}
