"""Runs the collectors side by side, and puts their facts in one snapshot."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

from compat_matrix import Matrix
from preflight import launch
from preflight.collect import ascend, cann, cgroup, host, job_files, nccl_conf, nvidia, variables, workers
from preflight.collect.cache import Cache
from preflight.collect.drivers import Drivers
from preflight.collect.job_files import JobFiles
from preflight.collect.job_packages import JobPackages
from preflight.collect.packages import interpreter, stack
from preflight.collect.packages.job_imports import JobImports
from preflight.collect.packages.modules import Modules
from preflight.collect.packages.real_import import RealImport
from preflight.collect.processes import Children
from preflight.collect.tasks import Task
from preflight.facts import catalogue
from preflight.facts.checkpoints import Checkpoint
from preflight.facts.datasets import Dataset, Tokenizer
from preflight.facts.devices import HUNG_AFTER_SECONDS, Ascend, LeftoverRank, Nvidia, Vendor
from preflight.facts.failures import Gap
from preflight.facts.files import Model
from preflight.facts.host import FileVariable, KernelLog, Memory, Network
from preflight.facts.job import Job
from preflight.facts.needs import Need
from preflight.facts.snapshot import Away, Snapshot
from preflight.facts.stack import Imports, NotImported, Stack
from preflight.facts.vendor import vendor_of, vendor_without_devices
from preflight.messages import tr
from preflight.messages.masking import Masker
from preflight.messages.phrases import GIB, listed
from preflight.shell.command import Command, Reading

T = TypeVar("T")
#: Names the modules that the rest of this job's check will import.
NeededLater = Callable[[Job], Iterator[str]]

DRIVER_SECONDS, IMPORT_SECONDS, DATA_SECONDS = 30, 180, 90
#: Importing torch takes 0.5 GiB or more, and we must not be what gets another process killed.
_IMPORT_HEADROOM = 2 * GIB
_MOST_LAUNCHES = 50


class Invocation(NamedTuple):
    argv: Sequence[str]
    env: Mapping[str, str]
    cwd: str
    cache: Cache
    python: str | None = None
    quick: bool = False
    timeout: float | None = None
    #: No accelerator is expected here, so no driver is asked.
    image: bool = False
    #: The job is meant for a host that the user named.
    away: Away | None = None
    #: With the site's own rows.
    matrix: Matrix = Matrix()
    #: The job is rehearsed and does not start here, so a machine without accelerators is not judged.
    only_rehearses: bool = False


class Gathered(NamedTuple):
    snapshot: Snapshot
    #: The whole environment of the job's workers, which may hold secrets.
    job_env: dict[str, str]
    #: The first launch. It has no words where there is none.
    command: Command


def gather(
    invocation: Invocation, masker: Masker, progress: Callable[[str], None], needed_later: NeededLater
) -> Gathered:
    """The modules that are `needed_later` are imported while the job's Python and the drivers answer."""
    gathering = _Gathering(invocation, masker, progress)
    try:
        return gathering.snapshot(needed_later)
    finally:
        gathering.children.close()
        gathering.driver_children.close()


def _import_during(tasks: Sequence[Task[Any]], modules: Iterator[str]) -> None:
    """Stops when the tasks have ended, since the collectors that follow them should not wait for these imports."""
    while not all(task.has_ended for task in tasks) and (module := next(modules, None)):
        import_module(module)


class _Gathering:
    def __init__(self, invocation: Invocation, masker: Masker, progress: Callable[[str], None]):
        self.invocation, self.masker, self.progress = invocation, masker, progress
        self.children, self.driver_children = Children(), Children()
        self.cache = invocation.cache
        self.seconds = invocation.timeout or DRIVER_SECONDS
        self.driver_seconds = invocation.timeout or HUNG_AFTER_SECONDS
        self.gaps: dict[str, Gap] = {}
        self.away = invocation.away

    @property
    def without_driver(self) -> bool:
        """The job's driver is not this machine's, so none is asked, and none is expected by an import."""
        return self.invocation.image or self.away is not None

    @property
    def packages(self) -> JobPackages:
        return JobPackages(self.children, self.cache, self.seconds, self.invocation.python, self.without_driver)

    def runs_unseen(self, job: Job) -> bool:
        """Its packages and files are not the ones here."""
        return bool(job.elsewhere) and not (self.away and workers.sees_our_files(job))

    def reads_inputs(self, job: Job) -> bool:
        """An image is judged without the job's data."""
        return not self.runs_unseen(job) and (self.away is not None or not self.invocation.image)

    def start(self, name: str, work: Callable[[], T], fallback: T) -> Task[T]:
        return Task(name, work, fallback, self.seconds, self.gaps)

    def ask(self, name: str, work: Callable[[], T], unasked: T, *, after_driver: bool = False) -> Task[T]:
        """For what only a host with accelerators can answer."""
        seconds = self.seconds + (self.driver_seconds if after_driver else 0)
        return Task(name, (lambda: unasked) if self.without_driver else work, unasked, seconds, self.gaps)

    def ask_driver(self, name: str, ask: Callable[[Children, float], T], unasked: T) -> Task[T]:
        def work() -> T:
            return unasked if self.without_driver else ask(self.driver_children, self.driver_seconds)

        return Task(name, work, unasked, self.driver_seconds, self.gaps)

    def do(self, name: str, work: Callable[[], T], fallback: T) -> T:
        return self.start(name, work, fallback).result()

    def snapshot(self, needed_later: NeededLater) -> Gathered:
        # First whatever needs only the launch's own variables.
        script = self.script()
        command, others = workers.under_python_switches(script.commands[0]), script.commands[1:_MOST_LAUNCHES]
        if command.elsewhere and workers.sees_our_files(command) and (self.away or not self.invocation.image):
            self.away = Away.QUEUED
        outer = variables.concrete(command.env)
        packages = self.start("packages", lambda: self.packages.installed(command, outer), Stack())
        nvml = self.ask_driver("nvidia", lambda children, wait: nvidia.ask_nvml(children, outer, wait), Nvidia())
        found = self.do("host", lambda: self.host(outer, command.ulimits), Snapshot())
        npus = self.ask_driver(
            "ascend", lambda children, wait: ascend.ask(found.ascend, children, outer, wait), found.ascend
        )
        log = self.kernel_log(found)
        _import_during([packages], needed_later(Job()))

        # The installed versions decide how the launch is read, and that decides the workers' variables.
        known = packages.result()
        # What the job loads is known only once it is read. Until then, any installed package may be in use.
        expected = vendor_of(found._replace(stack=known._replace(may_use=tuple(known.packages))))
        job = self.job(command, known, expected)
        modules = workers.modules_of(job, command, known)
        plan = JobImports()
        if not self.runs_unseen(job):
            plan = self.do(
                "packages", lambda: self.packages.job_imports(job, command, known, modules, found.ascend), plan
            )
        loads = known._replace(needs=tuple(plan.needs), may_use=tuple(plan.may_use))
        present = vendor_of(found._replace(stack=loads))
        if present is not expected:  # The machine has both kinds, and the job leaves torch_npu alone.
            job = self.job(command, known, present)
        vendor = present or vendor_without_devices(known.packages, command.env)
        job_env = workers.environment(command, job, plan.sets, vendor)
        self.masker.learn(job_env)
        env = variables.concrete(job_env)

        # Then whatever must see what the workers will see.
        python = known.python.path if known.python.version else interpreter.ours()
        cuda = self.ask_driver("nvidia", lambda children, wait: nvidia.ask_cuda(children, python, env, wait), Nvidia())
        found = found._replace(
            away=self.away,
            job=job,
            stack=known,
            cann=self.do("cann", lambda: cann.find(env, known.python.search_path), None),
        )
        drivers = Drivers(nvml, cuda, npus, self.driver_children)
        imports = self.imports(
            partial(self.packages.real_import, found, command, plan, modules, env), found.memory, drivers
        )
        files = self.start(
            "job files", lambda: job_files.read(found, env, modules, others, vendor, self.cache), JobFiles()
        )
        checkpoints: Task[tuple[Checkpoint, ...]] = self.start(
            "checkpoints", partial(self.checkpoints, job, modules), ()
        )
        data = self.data(found, env, modules, files)
        described = self.do(
            "packages",
            lambda: stack.describe(known, plan, modules, env, self.children, self.cache, self.seconds),
            known,
        )
        from_files: Mapping[str, FileVariable] = {}
        if vendor is Vendor.NVIDIA and not self.runs_unseen(job):
            from_files = self.do("network", lambda: nccl_conf.read(job_env), from_files)
        backend_env = {**{name: each.value for name, each in from_files.items()}, **env}
        # The NPUs' own ports are asked for once their driver has answered.
        network = self.ask(
            "network",
            lambda: self.network(job, backend_env, vendor, npus),
            None,
            after_driver=vendor is Vendor.ASCEND,
        )
        self.progress(tr("Asking the driver"))
        _import_during([nvml, cuda, npus], needed_later(job))
        needed = not (job.cpu_only or job.elsewhere) and (job.needs_accelerator or plan.needs & {*catalogue.FRAMEWORKS})
        silence = drivers.wait(
            cuda.began + self.seconds, bool(needed), lambda: self.progress(tr("Still waiting for the driver"))
        )
        found = found._replace(
            mistakes=script.mistakes,
            env=variables.allowed(job_env),
            nccl_conf=from_files,
            nvidia=nvidia.combined(found.nvidia, nvml.result(), cuda.result()),
            ascend=npus.result(),
            driver_silence=silence,
            network=network.result(),
            **files.result()._asdict(),
        )
        # The driver's answer or torch's build may have shown an accelerator since.
        log = log or self.kernel_log(found._replace(stack=described))
        found = found._replace(kernel_log=log.result() if log else KernelLog(left_out=True))
        found = found._replace(leftover_ranks=self.do("processes", partial(self.leftover_ranks, found), ()))
        if job.launcher and known.python.version and not self.runs_unseen(job):
            look = partial(self.needs, job, described, found.model, job_env, command.logins)
            found = found._replace(needs=self.do("job files", look, ()))
        tops = dict.fromkeys(each.module.partition(".")[0] for each in plan.wanted)
        self.progress(tr("Reading the dataset"))
        datasets, tokenizer = data.result()
        found = found._replace(datasets=datasets, tokenizer=tokenizer, checkpoints=checkpoints.result())
        self.progress(tr("Importing {modules}", modules=listed(tops, most=4)))
        described = described._replace(imports=imports.result())
        found = found._replace(
            job=workers.without_secrets(job, described.imports.parser), stack=described, gaps=dict(self.gaps)
        )
        return Gathered(found, env, script.commands[0])

    def script(self) -> Reading:
        """With at least one command, which has no words where there is no launch to read."""
        self.progress(tr("Reading the launch"))
        argv, env, cwd = self.invocation[:3]
        script = self.do("launch", lambda: launch.find_launches(argv, env, cwd), Reading(())) if argv else Reading(())
        for command in script.commands:
            self.masker.learn(command.env, [word.text for word in command.words])
        return script._replace(commands=script.commands or (Command((), env, cwd),))

    def job(self, command: Command, known: Stack, vendor: Vendor | None) -> Job:
        return self.do("launch", lambda: workers.job_of(command, known, vendor), Job(cwd=command.cwd))

    def host(self, env: Mapping[str, str], ulimits: Mapping[str, str]) -> Snapshot:
        cgroups, pci = cgroup.find(), host.pci_devices()
        return Snapshot(
            identity=host.identity(pci),
            nvidia=nvidia.kernel_side(pci),
            ascend=ascend.from_files(pci, env),
            memory=host.memory(cgroups),
            shm=host.shm(),
            limits=host.limits(cgroups, ulimits),
        )

    def kernel_log(self, found: Snapshot) -> Task[KernelLog] | None:
        """None while nothing shows that this machine will be judged."""
        if self.invocation.only_rehearses and not (vendor_of(found) or found.identity.other_accelerators):
            return None
        from preflight.collect import kernel_log

        return self.ask("kernel log", kernel_log.read, KernelLog())

    def leftover_ranks(self, found: Snapshot) -> tuple[LeftoverRank, ...]:
        gpus_in_use = any(gpu.processes or (gpu.used or 0) > GIB for gpu in found.nvidia.devices)
        if not (gpus_in_use or any(npu.processes for npu in found.ascend.devices)):
            return ()
        from preflight.collect import leftover_ranks  # A machine with idle devices does not pay for this search.

        return leftover_ranks.find()

    def imports(self, prepare: Callable[[], RealImport], memory: Memory | None, drivers: Drivers) -> Task[Imports]:
        seconds = self.invocation.timeout or IMPORT_SECONDS

        def work() -> Imports:
            if self.invocation.quick or not (real := prepare()).wanted:
                return Imports(NotImported.QUICK if self.invocation.quick else NotImported.NOTHING_TO_IMPORT)
            if remembered := real.recall():
                return remembered
            if memory and memory.usable < _IMPORT_HEADROOM:
                return Imports(NotImported.LITTLE_MEMORY, free_memory=memory.usable)
            return real.run(self.children, seconds, drivers.answer_in_time)

        return Task("import", work, Imports(NotImported.NOT_COLLECTED), seconds + self.driver_seconds, self.gaps)

    def needs(
        self, job: Job, known: Stack, model: Model | None, env: Mapping[str, str], logins: Sequence[str]
    ) -> tuple[Need, ...]:
        from preflight.collect import needs  # A bare check does not pay for this import.

        return needs.find(self.invocation.matrix, job, known, model, env, logins)

    def checkpoints(self, job: Job, modules: Modules) -> tuple[Checkpoint, ...]:
        if not (job.trainer and job.trains and self.reads_inputs(job)):
            return ()
        from preflight.collect.checkpoints import named  # A bare check does not pay for this import.

        return named.of_job(job, modules, self.cache)

    def data(
        self, found: Snapshot, env: Mapping[str, str], modules: Modules, files: Task[JobFiles]
    ) -> Task[tuple[tuple[Dataset, ...], Tokenizer | None]]:
        def work() -> tuple[tuple[Dataset, ...], Tokenizer | None]:
            job, is_short_of_memory = found.job, found.memory and found.memory.usable < _IMPORT_HEADROOM // 2
            can_read = found.stack.python.version and self.reads_inputs(job) and not is_short_of_memory
            if not (job.trains and (job.trainer or job.paths) and can_read):
                return (), None
            from preflight.collect.datasets.reader import InputReader  # A bare check does not pay for this import.

            reader = InputReader(job, files.result().model, found.stack, modules, env)
            return reader.read(self.children, self.cache, quick=self.invocation.quick)

        return Task("datasets", work, ((), None), self.invocation.timeout or DATA_SECONDS, self.gaps)

    def network(self, job: Job, env: Mapping[str, str], vendor: Vendor, npus: Task[Ascend]) -> Network | None:
        several_nodes = (job.processes.nodes or 1) > 1
        named = any(name.endswith(("_SOCKET_IFNAME", "HCCL_IF_IP", "NCCL_NET")) for name in env)
        over_hccl = vendor is Vendor.ASCEND and job.launcher and job.processes.per_node != 1
        if job.elsewhere or not (job.rendezvous or several_nodes or named or over_hccl or job.ray_head):
            return None
        from preflight.collect import hccn_tool, network  # Most launches do not pay for importing psutil.

        chips = npus.result().devices if several_nodes else ()
        ids = [chip.physical_id for chip in chips if chip.physical_id is not None]
        ports = hccn_tool.ports(ids, self.children, env, self.seconds / 2)
        return network.of_job(job, env, vendor)._replace(npu_ports=ports)
