"""The probes: pure functions from a snapshot to verdicts, a module for each subject."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from preflight.probes.probe import Probe

# In the order of the report: a cause comes before what it explains.
_SUBJECTS = (
    "nvidia.driver",
    "ascend.driver",
    "image",
    "devices.state",
    "devices.holders",
    "devices.topology",
    "nvidia.cuda",
    "stack.compilers",
    "ascend.cann",
    "ascend.cann_versions",
    "environment.variables",
    "environment.values",
    "environment.allocator",
    "stack.installed",
    "stack.versions",
    "stack.real_import",
    "stack.user_python",
    "stack.builds",
    "stack.needs",
    "launch",
    "rollouts.vllm",
    "inputs.files",
    "inputs.weights",
    "inputs.tokenizer",
    "inputs.datasets",
    "inputs.checkpoints",
    "inputs.fitting",
    "fit",
    "machine.memory",
    "machine.shm",
    "machine.limits",
    "machine.disks",
    "machine.kernel_log",
    "rollouts.ray",
    "network.rendezvous",
    "network.interfaces",
    "network.rdma",
    "network.hccl_ports",
    "network.npu_links",
    "deep.steps",
    "cluster",
    "rehearsal",
    "required",
    "policy",
)
MODULES = tuple(f"{__name__}.{name}" for name in _SUBJECTS)


@cache
def built_in() -> dict[str, Probe]:
    """preflight's own probes, by id. They are imported late, so that a check can do that while it waits."""
    from preflight.probes.probe import REGISTRY

    places = {import_module(name).__name__: place for place, name in enumerate(MODULES)}

    def place_of(probe: Probe) -> int:
        """That of its module, or of the package that its module is in. -1 for a site's probe."""
        module = probe.judge.__module__
        return places.get(module, places.get(module.rpartition(".")[0], -1))

    # One module may have imported another, so the registry's own order is not the report's.
    return {probe.id: probe for probe in sorted(REGISTRY.values(), key=place_of) if place_of(probe) >= 0}
