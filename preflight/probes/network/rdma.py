"""InfiniBand and RoCE, as NCCL finds them (ncclIbInit and ncclIbGetGidIndex in src/transport/net_ib)."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from preflight.facts.host import Network, RdmaPort
from preflight.facts.interfaces import selects
from preflight.messages import sentences, tr
from preflight.messages.phrases import listed
from preflight.probes.engine.situation import Situation
from preflight.probes.network.interfaces import as_nccl_reads, place_of, with_stray_characters
from preflight.probes.probe import Subject, Verdict, Verdicts, ok, otherwise, probe, problem, skip, warn

_HCA, _GID_INDEX = "NCCL_IB_HCA", "NCCL_IB_GID_INDEX"


@probe("network.rdma", Subject.HOST, after=("network.interfaces",), reads=("network",))
def nccl_can_use_rdma(s: Situation) -> Verdicts:
    """Between nodes, NCCL can use the machine's InfiniBand or RoCE ports.

    Where it finds none, it falls back on TCP without a word, and the job runs slowly. So these warn: ports that are
    down, an NCCL_IB_HCA that names no adapter here, NCCL_IB_DISABLE=1 beside an active port, and a container without
    /dev/infiniband or libibverbs. With NCCL_NET=IB there is no fallback, and they fail. So does an NCCL_IB_GID_INDEX
    that no RoCE port has.
    """
    network, transport = s.snapshot.network, (as_nccl_reads(s, "NCCL_NET") or "").lower()
    is_wanted = (s.job.processes.nodes or 1) > 1 or transport == "ib"
    if not (network and network.rdma_ports is not None and s.uses_nccl and is_wanted):
        return [skip(tr("The job is not known to use RDMA."))]
    if transport not in ("", "ib", "socket") or any(s.nccl_env.get(name, "") is None for name in (_HCA, "NCCL_NET")):
        return [skip(tr("NCCL's network is a plugin's, or is chosen as the script runs."))]
    wanted = as_nccl_reads(s, _HCA) or ""
    if not (network.rdma_ports or transport == "ib" or (wanted and not _switched_off_by(s))):
        return [skip(tr("This machine has no RDMA adapter."))]
    selected = [port for port in network.rdma_ports if selects(wanted, port.adapter, port.number)]
    usable = [port for port in selected if port.active and port.can_be_opened is not False]
    if transport != "ib" and _switched_off_by(s) and not any(port.active for port in network.rdma_ports):
        return [skip(tr("RDMA is switched off, and no port is active."))]
    if obstacle := _obstacle(s, network, selected, usable):
        if transport == "ib":
            outcome = tr("With NCCL_NET=IB, NCCL then stops at start-up.")
        else:
            outcome = tr("NCCL then uses TCP between the nodes, which is much slower.")
        return [problem(transport == "ib", sentences(obstacle.message, outcome), obstacle.hint, obstacle.place)]
    passed = ok(tr("NCCL can use the RDMA ports {ports}.", ports=_names(usable)))
    return otherwise([*_named_and_down(s, wanted, selected), *_without_the_gid(s, usable)], passed)


def _names(ports: Sequence[RdmaPort]) -> str:
    return listed([f"{port.adapter}:{port.number}" for port in ports], most=8)


def _switched_off_by(s: Situation) -> str | None:
    if (s.nccl_env.get("NCCL_IB_DISABLE") or "").strip() == "1":
        return "NCCL_IB_DISABLE"
    return "NCCL_NET" if (as_nccl_reads(s, "NCCL_NET") or "").lower() == "socket" else None


def _obstacle(s: Situation, network: Network, selected: list[RdmaPort], usable: list[RdmaPort]) -> Verdict | None:
    """What leaves NCCL without any port. The caller takes its words, and decides whether it warns or fails."""
    ports = network.rdma_ports or ()
    active = [port for port in ports if port.active]
    if not ports:
        return warn(
            tr("NCCL's variables ask for InfiniBand or RoCE, and this machine shows no such adapter."),
            tr("Give the container the adapters. If there are none, unset NCCL_IB_HCA and NCCL_NET."),
        )
    if variable := _switched_off_by(s):
        message = tr("{variable} switches RDMA off, though this machine has an adapter for it.", variable=variable)
        hint = tr("Unset {variable}, unless the adapters do not connect these nodes.", variable=variable)
        return warn(message, hint, place_of(s, variable))
    if active and not any(port.active for port in selected):
        value = as_nccl_reads(s, _HCA) or ""
        message = tr("NCCL_IB_HCA={value} selects no active port of this machine.", value=value.strip())
        hint = tr("Name {ports} there, or unset it.", ports=_names(active))
        return with_stray_characters(warn(message, hint, place_of(s, _HCA)), value)
    if not active:
        message = tr("The RDMA ports {ports} are down.", ports=_names(ports))
        return warn(message, tr("See `ibstat`, and check the cables and the subnet manager."))
    if not usable:
        return warn(
            tr("This user cannot open the RDMA adapters' nodes in /dev/infiniband."),
            tr("Start the container with --device=/dev/infiniband; in Kubernetes, request the RDMA resource."),
        )
    if network.has_verbs_library is False and any(port.can_be_opened for port in usable):
        return warn(
            tr("NCCL reaches the RDMA adapters through libibverbs.so.1, which is not installed."),
            "apt-get install libibverbs1 ibverbs-providers",
        )
    return None


def _named_and_down(s: Situation, wanted: str, selected: list[RdmaPort]) -> Iterator[Verdict]:
    """A port that nobody named may simply have no cable."""
    names = {entry.partition(":")[0] for entry in wanted.removeprefix("=").split(",")}
    working = {port.adapter for port in selected if port.active}
    if not wanted.startswith("^") and (down := [port for port in selected if port.adapter in names - working]):
        yield warn(
            tr("NCCL_IB_HCA names {ports}, which is down, so this node has fewer links.", ports=_names(down)),
            tr("See `ibstat`, and check the cables and the subnet manager."),
            place_of(s, _HCA),
        )


def _without_the_gid(s: Situation, usable: list[RdmaPort]) -> Iterator[Verdict]:
    """NCCL reads the index only for RoCE, and takes it unchecked."""
    index = (s.nccl_env.get(_GID_INDEX) or "").strip()
    if not (index.isdecimal() and len(index) < 10):
        return
    if lacking := [port for port in usable if port.gids is not None and int(index) not in port.gids]:
        message = tr(
            "NCCL_IB_GID_INDEX is {index}, and the RoCE ports {ports} have no address at that index; NCCL cannot "
            "connect through them.",
            index=index,
            ports=_names(lacking),
        )
        hint = tr("Unset it, so that NCCL 2.21 or later picks one, or set an index that `show_gids` lists.")
        yield problem(lacking == usable and s.spans_machines, message, hint, place_of(s, _GID_INDEX))
