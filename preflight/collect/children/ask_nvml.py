"""Reads every GPU through NVML. The one child that runs in preflight's own interpreter, for the sake of pynvml.

Its argument is the path of pynvml.py: the deprecated distribution `pynvml` would hide that module from an import.
"""

import ctypes
import struct
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:  # Importing typing would cost more than all the rest.
    from typing import Any

RECOVERY_ACTION_FIELD = 230
P2P_READ, P2P_NVLINK, P2P_OK = 0, 2, 0
FABRIC_INFO_V2 = struct.pack("I", 0x02000024)
# No permission, lost, reset required, blocked by the system, unknown error.
UNREACHABLE = (4, 15, 16, 17, 999)


def say(**facts: object) -> None:
    print("\n@preflight", ascii(facts), flush=True)


def fabric(handle: "Any") -> "tuple[int, int] | None":
    """Its state and status. Not through pynvml, whose struct was of the wrong size up to 13.610."""
    library = ctypes.CDLL("libnvidia-ml.so.1")
    for function, version in (("nvmlDeviceGetGpuFabricInfoV", FABRIC_INFO_V2), ("nvmlDeviceGetGpuFabricInfo", b"")):
        info = ctypes.create_string_buffer(version, 256)
        if hasattr(library, function) and not getattr(library, function)(handle, info):
            status, state = struct.unpack_from("16xI4xB", info.raw, len(version))
            return state, status
    return None


def is_translated(bus: "str | None") -> bool:
    """An IOMMU that is off gives the device no group, and one in pass-through mode a group of the type "identity"."""
    try:
        with open(f"/sys/bus/pci/devices/{bus}/iommu_group/type") as kind:
            return kind.read().startswith("DMA")
    except OSError:
        return False


def has_a_pcie_peer(nvml: "Any", handle: "Any", number: int) -> bool:
    try:
        others = [nvml.nvmlDeviceGetHandleByIndex(n) for n in range(nvml.nvmlDeviceGetCount()) if n != number]
        return any(
            nvml.nvmlDeviceGetP2PStatus(handle, other, P2P_READ) == P2P_OK
            and nvml.nvmlDeviceGetP2PStatus(handle, other, P2P_NVLINK) != P2P_OK
            for other in others
        )
    except nvml.NVMLError:
        return False


def describe(nvml: "Any", number: int) -> "dict[str, object]":
    try:
        handle = nvml.nvmlDeviceGetHandleByIndex(number)
        facts = {"number": number, "uuid": nvml.nvmlDeviceGetUUID(handle)}
    except nvml.NVMLError as error:
        return {"number": number, "error": error.value if error.value in UNREACHABLE else None}

    def ask(function: str, *arguments: object) -> "Any":
        # The card, the driver or this pynvml may lack any one reading, which costs only that reading.
        # Under WSL, driver 555 gives a name that is not UTF-8 (gpuopenanalytics/pynvml#53).
        try:
            return getattr(nvml, "nvmlDeviceGet" + function)(handle, *arguments)
        except (nvml.NVMLError, AttributeError, TypeError, UnicodeDecodeError) as error:
            if getattr(error, "value", None) in (15, 16):
                facts["error"] = error.value  # type: ignore[union-attr]
            return None

    memory = ask("MemoryInfo", nvml.nvmlMemory_v2) or ask("MemoryInfo")
    pci, fields = ask("PciInfo"), ask("FieldValues", [RECOVERY_ACTION_FIELD])
    mode, processes = ask("ComputeMode"), ask("ComputeRunningProcesses") or []
    bus = pci and f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0"
    facts.update(
        name=ask("Name"),
        capability=ask("CudaComputeCapability"),
        bus=bus,
        memory=memory and (memory.total, memory.free, memory.used),
        compute_mode=mode,
        taken=mode == nvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS and bool(processes),
        processes=[(process.pid, process.usedGpuMemory) for process in processes],
        peers_through_iommu=is_translated(bus) and has_a_pcie_peer(nvml, handle, number),
        mig=ask("MigMode"),
        uncorrected=ask("TotalEccErrors", nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC),
        remapped=ask("RemappedRows"),
        retirement_pending=ask("RetiredPagesPendingStatus"),
        slowdown_reasons=ask("CurrentClocksThrottleReasons"),
        recovery=fields[0].value.uiVal if fields and fields[0].nvmlReturn == 0 else None,
        fabric=fabric(handle),
    )
    return facts


def main() -> None:
    ctypes.CDLL(None).prctl(1, 9)  # PR_SET_PDEATHSIG: end with preflight, however that ends.
    try:
        ctypes.CDLL("libnvidia-ml.so.1")
    except OSError as error:
        return say(absent=str(error))
    import importlib.util

    spec: Any = importlib.util.spec_from_file_location("pynvml", sys.argv[1])
    nvml: Any = importlib.util.module_from_spec(spec)
    sys.modules["pynvml"] = nvml
    spec.loader.exec_module(nvml)
    try:
        nvml.nvmlInit()
        say(version=nvml.nvmlSystemGetDriverVersion())
        count = nvml.nvmlDeviceGetCount()
    except nvml.NVMLError as error:
        return say(code=error.value)
    return say(code=0, devices=[describe(nvml, number) for number in range(count)])


main()
