"""Memory, /dev/shm, resource limits, and what machine this is."""

from __future__ import annotations

import os
import re
import resource
from collections.abc import Mapping

from preflight.collect import cgroup, reading
from preflight.facts.host import Identity, Limits, Memory, Shm

_CAP_IPC_LOCK = 14
_ULIMITS = {
    "n": (resource.RLIMIT_NOFILE, 1),
    "u": (resource.RLIMIT_NPROC, 1),
    "l": (resource.RLIMIT_MEMLOCK, 1024),
    "v": (resource.RLIMIT_AS, 1024),
}
_DISPLAY, _ACCELERATOR = "0x03", "0x12"
#: NVIDIA and Huawei; and Intel and AMD, whose processors have compression and crypto engines of the same PCI class.
_NOT_OTHERS = ("0x10de", "0x19e5", "0x8086", "0x1022")
_OTHER_ACCELERATORS = {
    "/dev/kfd": "AMD",
    "/dev/accel": "Intel Gaudi/Google TPU",
    "/dev/accel0": "Google TPU",
    "/dev/neuron0": "AWS Neuron",
    "/dev/cambricon_ctl": "Cambricon",
    "/dev/mxcd": "MetaX",
    "/dev/mtgpu.0": "Moore Threads",
    "/dev/xpuctrl": "Kunlunxin",
}


def identity(pci: list[tuple[str, str, str]]) -> Identity:
    system = os.uname()
    makers = [maker for node, maker in _OTHER_ACCELERATORS.items() if os.path.exists(node)]
    unknown = (f"PCI {vendor}" for vendor, _, kind in pci if kind == _ACCELERATOR and vendor not in _NOT_OTHERS)
    return Identity(
        hostname=system.nodename,
        # A file under /proc/sys costs the kernel as much memory as the read asks for.
        boot_id=(reading.text("/proc/sys/kernel/random/boot_id", most=64) or "").strip(),
        processor=system.machine,
        kernel=system.release,
        other_accelerators=tuple(makers or sorted(set(unknown))),
    )


def pci_devices() -> list[tuple[str, str, str]]:
    """The vendor, device id and class of every display controller and processing accelerator."""
    folders = (f"/sys/bus/pci/devices/{address}" for address in reading.names("/sys/bus/pci/devices"))
    return [
        ((reading.text(f"{folder}/vendor") or "").strip(), (reading.text(f"{folder}/device") or "").strip(), kind)
        for folder in folders
        if (kind := (reading.text(f"{folder}/class") or "")[:4]) in (_DISPLAY, _ACCELERATOR)
    ]


def memory(cgroups: cgroup.Cgroups) -> Memory:
    info = {name: int(value.split()[0]) * 1024 for name, value in reading.settings("/proc/meminfo").items()}
    total = info["memtotal"]
    available = info.get("memavailable", total) + zfs_cache(reading.text("/proc/spl/kstat/zfs/arcstats") or "")
    return cgroup.limit_memory(Memory(total, min(total, available), info.get("swapfree", 0)), cgroups)


def zfs_cache(arcstats: str) -> int:
    """What ZFS gives up on demand: its cache above the minimum size. MemAvailable counts all of it as used."""
    values = dict(re.findall(r"^(size|c_min) +\d+ +(\d{1,30})$", arcstats, re.M))
    return max(0, int(values.get("size", 0)) - int(values.get("c_min", 0)))


def shm(path: str = "/dev/shm") -> Shm:
    try:
        status = os.statvfs(path)
    except OSError:
        return Shm(exists=False, writable=False)
    writable = os.access(path, os.W_OK)
    if not status.f_blocks:  # size=0 is unlimited.
        return Shm(writable=writable)
    return Shm(writable=writable, size=status.f_blocks * status.f_frsize, free=status.f_bavail * status.f_frsize)


def limits(cgroups: cgroup.Cgroups, ulimits: Mapping[str, str]) -> Limits:
    """`ulimits` is what the script sets before the launch, by option letter."""

    def limit(letter: str) -> tuple[int | None, int | None]:
        which, unit = _ULIMITS[letter]
        soft, hard = (None if value == resource.RLIM_INFINITY else value for value in resource.getrlimit(which))
        if letter in ulimits:
            soft = int(ulimits[letter]) * unit if re.fullmatch("[0-9]{1,18}", ulimits[letter]) else None
        return soft, hard

    tasks = list(cgroup.tasks_left(cgroups))
    processes, _ = limit("u")
    if processes is not None and os.geteuid() != 0:
        tasks.append((processes, f"ulimit -u ({processes})"))
    left, why = min(tasks, default=(None, None))
    capabilities = int(reading.settings("/proc/self/status").get("capeff", "0"), 16)
    open_files, open_files_hard = limit("n")
    return Limits(
        cpus=len(os.sched_getaffinity(0)),
        cpu_quota=cgroup.cpu_quota(cgroups),
        tasks_left=left,
        tasks_limit=why,
        open_files=open_files,
        open_files_hard=open_files_hard,
        locked_memory=None if capabilities >> _CAP_IPC_LOCK & 1 else limit("l")[0],
        address_space=limit("v")[0],
        rdma_devices=tuple(reading.names("/sys/class/infiniband")),
    )
