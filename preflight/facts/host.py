"""The Linux host, as the job's container or allocation sees it."""

from collections.abc import Mapping
from enum import Enum
from typing import NamedTuple, Optional

from preflight.facts.place import Place


class Memory(NamedTuple):
    total: int
    available: int
    swap_free: int = 0
    #: The cgroup limit that leaves the least room, and that room, with page cache counted as free.
    limit: Optional[int] = None
    headroom: Optional[int] = None
    limit_file: Optional[str] = None
    oom_kills: int = 0

    @property
    def usable(self) -> int:
        return self.available if self.headroom is None else min(self.available, self.headroom)


class Shm(NamedTuple):
    exists: bool = True
    writable: bool = True
    #: None for a tmpfs without a size limit.
    size: Optional[int] = None
    free: Optional[int] = None


class Limits(NamedTuple):
    """None is unlimited."""

    cpus: int = 1
    cpu_quota: Optional[float] = None
    #: How many more threads and processes may start, and the file or ulimit that sets the limit.
    tasks_left: Optional[int] = None
    tasks_limit: Optional[str] = None
    open_files: Optional[int] = None
    open_files_hard: Optional[int] = None
    locked_memory: Optional[int] = None
    address_space: Optional[int] = None
    rdma_devices: tuple[str, ...] = ()

    @property
    def usable_cpus(self) -> float:
        return min(self.cpus, self.cpu_quota or self.cpus)


class KernelEvent(NamedTuple):
    #: "segfault", "xid", "off-bus", "init-failed", "nvswitch" or "oom".
    kind: str
    #: The library, the PCI address or the killed process.
    subject: str
    line: str
    seconds_ago: Optional[int] = None
    xid: Optional[int] = None


class KernelLog(NamedTuple):
    #: The system's error, where the log cannot be read.
    unreadable: Optional[str] = None
    events: tuple[KernelEvent, ...] = ()
    #: It was not opened, since this machine is not being judged.
    left_out: bool = False


class Identity(NamedTuple):
    hostname: str = ""
    boot_id: str = ""
    processor: str = ""
    kernel: str = ""
    #: Makers of accelerators that we do not judge.
    other_accelerators: tuple[str, ...] = ()


class NpuPort(NamedTuple):
    physical_id: int
    #: Empty where none is set.
    address: Optional[str] = None
    link_up: Optional[bool] = None
    health: Optional[str] = None
    tls: Optional[bool] = None


class PortRefusal(str, Enum):
    IN_USE = "in-use"
    #: This user may not bind it.
    DENIED = "denied"
    NOT_A_PORT = "not-a-port"


class RdmaPort(NamedTuple):
    """A port of an InfiniBand or RoCE adapter."""

    adapter: str
    number: int
    active: bool
    is_roce: bool = False
    #: The indexes of its GID table that hold an address; None where the table was not read.
    gids: Optional[tuple[int, ...]] = None
    #: This user may open the adapter's node in /dev/infiniband.
    can_be_opened: Optional[bool] = None


class FileVariable(NamedTuple):
    """A variable that a library takes from a file, where the environment does not set it."""

    value: str
    place: Place


class Network(NamedTuple):
    #: The addresses of each interface that has any, in the kernel's order.
    interfaces: Mapping[str, tuple[str, ...]] = {}
    #: What the master's name resolves to; empty if it does not, None if it was not or could not be asked.
    master_addresses: Optional[tuple[str, ...]] = None
    master_is_local: Optional[bool] = None
    #: Why the job's port cannot be bound.
    port_refused: Optional[PortRefusal] = None
    npu_ports: tuple[NpuPort, ...] = ()
    #: Those of the interfaces that are down, or have no carrier.
    without_carrier: tuple[str, ...] = ()
    #: For a job of several nodes: where Gloo listens by default. Loopback if the host name leads to no address here.
    host_name_address: Optional[str] = None
    #: Of the ports that HCCL or Ray will listen on, those that are in use.
    busy_ports: tuple[int, ...] = ()
    #: None where they were not looked at.
    rdma_ports: Optional[tuple[RdmaPort, ...]] = None
    has_verbs_library: Optional[bool] = None

    @property
    def with_carrier(self) -> dict[str, tuple[str, ...]]:
        return {name: found for name, found in self.interfaces.items() if name not in self.without_carrier}
