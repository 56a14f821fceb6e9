"""The interface on which each rank listens for the others."""

from __future__ import annotations

import re
from collections.abc import Iterator

from compat_matrix.versions import satisfies
from preflight.facts.devices import Vendor
from preflight.facts.host import Network
from preflight.facts.interfaces import Choice, choose, is_loopback
from preflight.facts.place import Place
from preflight.messages import sentences, tr
from preflight.messages.phrases import listed
from preflight.probes.engine.situation import Situation
from preflight.probes.probe import Subject, Verdict, Verdicts, ok, probe, problem, skip, warn

_NAMES = {"nccl": "NCCL", "hccl": "HCCL", "gloo": "Gloo"}
_DECIDING = {
    "nccl": ("NCCL_SOCKET_IFNAME", "NCCL_SOCKET_FAMILY"),
    "hccl": ("HCCL_SOCKET_IFNAME", "HCCL_IF_IP"),
    "gloo": ("GLOO_SOCKET_IFNAME",),
}
#: Bridges of Docker and libvirt, and Kubernetes' interfaces for services. Their addresses recur on every host.
_PRIVATE_TO_A_HOST = r"docker(\d+|_gwbridge)|br-[0-9a-f]{12}|virbr\d+|kube-ipvs\d+|nodelocaldns"
#: These open Gloo groups across the nodes, beside those of the devices.
_ALSO_USE_GLOO = ("megatron", "verl", "vllm")


@probe("network.interfaces", Subject.HOST, reads=("network",))
def chosen_interfaces_serve(s: Situation) -> Verdicts:
    """The interface that NCCL, HCCL or Gloo will choose is here, and other nodes can connect to it.

    NCCL_SOCKET_IFNAME, also from /etc/nccl.conf and ~/.nccl.conf, and its like are copied between machines whose
    interfaces differ. No match fails a job of several ranks that uses that backend. Only the first match counts, so
    `^docker0` selects loopback, which fails where the nodes cannot all be on this machine. A bridge of Docker's, a
    link-local address or an interface without a carrier warns, as does a host name that leads Gloo to loopback.
    """
    network = s.snapshot.network
    several_nodes = (s.job.processes.nodes or 1) > 1
    problems: list[Verdict] = []
    passes = []
    for backend in _backends(s) if network else ():
        assert network
        env = {name: s.nccl_env[name] for name in _DECIDING[backend] if name in s.nccl_env}
        is_used = backend == _backends(s)[0] or s.job.trainer in _ALSO_USE_GLOO
        # With NCCL_COMM_ID, NCCL takes the interface in that address's subnet.
        is_unknown = None in env.values() or (backend == "nccl" and "NCCL_COMM_ID" in s.nccl_env)
        if is_unknown or not (any(env.values()) or (several_nodes and is_used)):
            continue
        known = {name: as_nccl_reads(s, name) or "" for name in env}
        needs_carrier = backend == "nccl" and satisfies(nccl_version(s), ">=2.28.3")
        candidates = network.with_carrier if needs_carrier else network.interfaces
        choice = choose(backend, known, candidates, network.host_name_address)
        problems += _unmatched(s, network, backend, choice) or _unreachable(s, network, backend, choice)
        if choice.interface:
            passes.append(tr("{backend} will use {interface}.", backend=_NAMES[backend], interface=choice.interface))
    if problems or passes:
        return problems or [ok(sentences(*passes))]
    return [skip(tr("No interface is named for a backend of this job."))]


def nccl_version(s: Situation) -> str | None:
    """That of the wheel that torch loads."""
    major = (s.stack.torch.cuda or "").partition(".")[0] if s.stack.torch else ""
    return s.version(f"nvidia-nccl-cu{major}")


def as_nccl_reads(s: Situation, variable: str) -> str | None:
    """Before 2.30, NCCL takes the carriage return of a line in its files for part of the value."""
    value = s.nccl_env.get(variable)
    is_stripped = variable in s.snapshot.nccl_conf and not satisfies(nccl_version(s), "<2.30")
    return value.removesuffix("\r") if value and is_stripped else value


def place_of(s: Situation, variable: str | None) -> Place | None:
    found = s.snapshot.nccl_conf.get(variable or "")
    return found.place if found else None


def _backends(s: Situation) -> tuple[str, ...]:
    """First the one that carries the job."""
    if s.job.cpu_only or s.vendor is None:
        return ("gloo",)
    return ("nccl" if s.vendor is Vendor.NVIDIA else "hccl", "gloo")


def _carries_the_job(s: Situation, backend: str) -> bool:
    is_sure = not s.other_accelerators if backend == "gloo" else not s.job.processes.may_share
    return s.has_several_ranks and s.computes and is_sure and backend == _backends(s)[0]


def _unmatched(s: Situation, network: Network, backend: str, choice: Choice) -> list[Verdict]:
    variable, fatal = choice.variable, _carries_the_job(s, backend)
    if variable is None:
        return []
    value, hint = as_nccl_reads(s, variable) or "", _hint(s, network, variable)
    if backend == "gloo":
        unknown = [name for name in value.split(",") if name not in network.interfaces]
        message = tr("GLOO_SOCKET_IFNAME names {interfaces}, which has no address here.", interfaces=listed(unknown))
        return [problem(fatal, message, hint)] if unknown else []
    if choice.interface:
        return []
    if variable == "HCCL_IF_IP":
        message = tr("HCCL_IF_IP={address} is not an address of this machine.", address=value)
        return [problem(s.has_several_ranks, message, hint)]
    message = tr(
        "{variable}={value} matches no interface that is up and has an address.", variable=variable, value=value.strip()
    )
    return [with_stray_characters(problem(fatal, message, hint, place_of(s, variable)), value)]


def with_stray_characters(verdict: Verdict, value: str) -> Verdict:
    """Where a name matches nothing, what is hard to see in it is the likelier cause."""
    if "\r" in value:
        cause = tr("The value has a carriage return, from a file with Windows line ends.")
        hint = tr("Save that file with Unix line ends.")
    elif re.search(r"""[\s"'#]""", value):
        cause = tr("Its spaces, quotes or comment count as part of the name.")
        hint = tr("Leave only the names and the commas between them.")
    else:
        return verdict
    return verdict._replace(message=sentences(verdict.message, cause), hint=hint)


def _unreachable(s: Situation, network: Network, backend: str, choice: Choice) -> Iterator[Verdict]:
    interface, address, variable = choice
    nodes, cluster = s.job.processes.nodes or 1, s.snapshot.cluster
    if not (interface and address):
        return
    if variable:
        chosen = tr(
            "{variable}={value} makes {backend} use {interface} ({address}).",
            variable=variable,
            value=(s.nccl_env[variable] or "").strip(),
            backend=_NAMES[backend],
            interface=interface,
            address=address,
        )
    elif backend == "gloo":
        chosen = tr("Gloo will use {address}, since the host name leads to no better address.", address=address)
    else:
        chosen = tr(
            "With no interface named, {backend} will use {interface} ({address}).",
            backend=_NAMES[backend],
            interface=interface,
            address=address,
        )
    hint, place = _hint(s, network, variable or _DECIDING[backend][0]), place_of(s, variable)
    if interface in network.without_carrier and backend == "nccl" and variable and not nccl_version(s):
        yield warn(sentences(chosen, tr("It has no carrier, and from 2.28.3 NCCL refuses such a one.")), hint, place)
    elif nodes == 1 or (cluster and cluster.shared):  # Under --cluster the nodes have tried it.
        return
    elif is_loopback(address):
        outcome = tr(
            "That is the loopback interface, and this job has {nodes} nodes; ranks on another machine cannot connect "
            "to it.",
            nodes=nodes,
        )
        yield problem(_carries_the_job(s, backend) and s.spans_machines, sentences(chosen, outcome), hint, place)
    elif interface in network.without_carrier:
        yield warn(sentences(chosen, tr("It has no carrier, so other nodes cannot connect to it.")), hint, place)
    elif not _may_be_reached(network, interface):
        yield warn(sentences(chosen, tr("Other machines can seldom reach such an address.")), hint, place)


def _may_be_reached(network: Network, interface: str) -> bool:
    address = network.interfaces[interface][0]
    is_local = is_loopback(address) or address.startswith(("169.254.", "fe80:"))
    return not (is_local or re.fullmatch(_PRIVATE_TO_A_HOST, interface) or interface in network.without_carrier)


def _hint(s: Situation, network: Network, variable: str) -> str:
    if variable == "HCCL_IF_IP":
        return tr("Set it to this node's address, or unset it.")
    one_node = (s.job.processes.nodes or 1) == 1
    usable = [name for name in network.with_carrier if one_node or _may_be_reached(network, name)]
    if not usable:
        return tr("Give this node a network interface that the others can reach, and name that one.")
    if s.nccl_env.get(variable) and not variable.startswith("GLOO"):
        return tr("Name {interfaces} there, or unset it.", interfaces=listed(usable, "or"))
    return tr("Set {variable} to {interfaces}.", variable=variable, interfaces=listed(usable, "or"))
