"""Host memory, under the limits of the job's cgroup."""

from __future__ import annotations

from preflight.facts.host import Memory
from preflight.messages import sentences, tr, tr_later, trn
from preflight.messages.phrases import MIB, ago, size
from preflight.probes import remedies
from preflight.probes.engine.situation import Situation
from preflight.probes.fit import has_a_model, no_model
from preflight.probes.machine.kernel_log import recent
from preflight.probes.probe import Subject, Verdicts, ok, probe, problem, skip, warn

#: What one process takes merely to import its framework, and with an accelerator's runtime.
_IMPORT_ON_CPU, _IMPORT = 150 * MIB, 512 * MIB
_NOT_READ = tr_later("Memory was not looked at.")


def _cgroup_sets_the_room(memory: Memory) -> bool:
    return memory.limit is not None and memory.usable == memory.headroom


def _room(memory: Memory) -> str:
    """A sentence on how much the job may take, and what sets that."""
    if _cgroup_sets_the_room(memory):
        return tr(
            "The cgroup's memory limit of {limit} leaves {room}.",
            limit=size(memory.limit or 0),
            room=size(memory.usable),
        )
    return tr("This machine has {room} of memory free.", room=size(memory.usable))


def _how_to_get_more(memory: Memory) -> str:
    return tr(remedies.RAISE_MEMORY_LIMIT if _cgroup_sets_the_room(memory) else remedies.FIND_MORE_MEMORY)


@probe("memory.limit", Subject.HOST)
def there_is_room_to_start(s: Situation) -> Verdicts:
    """Each local rank has room to start, under the tightest cgroup limit.

    `free` shows the host's memory, not the container's or the Slurm job's. Limits of cgroup v1 and v2 are followed up
    the hierarchy, and page cache counts as free. It fails when the ranks could not even import their framework, and
    warns under 2 GiB for each.
    """
    memory, ranks = s.snapshot.memory, s.assumed_ranks
    if memory is None:
        yield skip(tr(_NOT_READ))
    elif memory.usable < ranks * s.thresholds.memory_per_rank and s.computes:
        floor = _IMPORT if s.visible and not s.job.cpu_only else _IMPORT_ON_CPU
        stops = memory.usable + memory.swap_free < (s.local_ranks or 1) * floor
        if stops:
            need = trn(
                "The job has {count} rank, which needs {each} just to import its framework.",
                "The job has {count} ranks, and each needs {each} just to import its framework.",
                ranks,
                each=size(floor),
            )
        else:
            need = trn(
                "The job has {count} rank, which needs about {each} before it loads a model.",
                "The job has {count} ranks, and each needs about {each} before it loads a model.",
                ranks,
                each=size(s.thresholds.memory_per_rank),
            )
        yield problem(stops, sentences(_room(memory), need), _how_to_get_more(memory))
    else:
        yield ok(_room(memory))


@probe("memory.model", Subject.HOST, after=("memory.limit",))
def the_model_passes_through_memory(s: Situation) -> Verdicts:
    """Host memory can hold what the job offloads, and the checkpoint as it is loaded.

    Offloaded optimizer state and parameters must be resident, so too little room for them fails. The rest of the
    forecast only warns: weights may be mapped and dropped as they are read. The kernel ends such a job with SIGKILL,
    and no traceback.
    """
    memory = s.snapshot.memory
    if memory is None or not has_a_model(s):
        return [no_model() if memory else skip(tr(_NOT_READ))]
    from preflight.probes.fit import host_memory  # A check without a model does not pay for this import.

    return [host_memory.fit(s, memory, _room(memory), _how_to_get_more(memory))]


@probe("memory.oom-kills", Subject.HOST)
def nothing_was_killed(s: Situation) -> Verdicts:
    """The kernel has not killed a process here for lack of memory.

    The cgroup's count, and training processes in the last day of the kernel log, are history and not a present fault.
    They warn, because such a job ends without a message and is usually just started again.
    """
    memory = s.snapshot.memory
    kills = [e for e in recent(s, "oom", days=1) if e.subject.startswith(("python", "pt_", "ray", "torchrun", "swift"))]
    if memory is None:
        yield skip(tr(_NOT_READ))
    elif memory.oom_kills or kills:
        if memory.oom_kills:
            killed = trn(
                "The kernel has killed {count} process in this cgroup for lack of memory.",
                "The kernel has killed {count} processes in this cgroup for lack of memory.",
                memory.oom_kills,
            )
        else:
            last = kills[-1]
            killed = tr(
                "The kernel killed {process} for lack of memory {when}.",
                process=last.subject,
                when=ago(last.seconds_ago),
            )
        hint = sentences(tr("If that was this job, it needs more."), _how_to_get_more(memory))
        yield warn(sentences(killed, _room(memory)), hint)
    elif s.snapshot.kernel_log.unreadable or s.snapshot.kernel_log.left_out:
        yield ok(tr("The job's cgroup records no kill for lack of memory. The kernel log could not be read."))
    else:
        yield ok(tr("Neither the job's cgroup nor the last day of the kernel log records a kill for lack of memory."))
