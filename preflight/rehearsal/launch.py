"""The launch as it is rehearsed: on this node alone, offline, and with its caches in the scratch folder."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from preflight.collect import reading, variables, workers
from preflight.facts.rehearsal import Obstacle
from preflight.facts.script import UNKNOWN_TEXT
from preflight.facts.snapshot import Snapshot
from preflight.launch.launchers import msrun_launcher
from preflight.probes.engine.rehearsed import obstacle_in
from preflight.probes.engine.situation import Situation
from preflight.rehearsal.order import Order
from preflight.shell.command import Command

#: These lead to the real job's peers or to the network, or would have a preflight inside the job rehearse again.
_OF_THE_REAL_JOB = re.compile(
    r"(PMIX|PET|TORCHELASTIC|PREFLIGHT)_\w+|RANK_TABLE_FILE|BASH_ENV|NCCL_COMM_ID|RAY_ADDRESS|(?i:(https?|all)_proxy)"
)
#: With these, whoever started the process has made it one rank among others.
_OWN_RANK = ("RANK", "GROUP_RANK", "SLURM_PROCID", "SLURM_NODEID", "OMPI_COMM_WORLD_RANK", "PMI_RANK")
_ALL_RANKS = (
    *("WORLD_SIZE", "LOCAL_WORLD_SIZE", "SLURM_NTASKS", "SLURM_NNODES", "SLURM_JOB_NUM_NODES"),
    *("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "PMI_SIZE"),
)
_ALONE = {**dict.fromkeys(_OWN_RANK, "0"), **dict.fromkeys(_ALL_RANKS, "1"), "MASTER_ADDR": "127.0.0.1"}
_OFFLINE = {
    **dict.fromkeys(("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "CLEARML_OFFLINE_MODE"), "1"),
    **dict.fromkeys(("WANDB_MODE", "SWANLAB_MODE"), "disabled"),
    **dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME", "TP_SOCKET_IFNAME"), "lo"),
    "DO_NOT_TRACK": "1",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "offline",
    "NCCL_NET": "Socket",
}
#: Compiled code writes here, or Python imports from here, and neither goes through the overlay.
_SCRATCH_VARIABLES = (
    *("HF_MODULES_CACHE", "TRITON_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "TORCHINDUCTOR_CACHE_DIR", "NUMBA_CACHE_DIR"),
    *("CUDA_CACHE_PATH", "ASCEND_CACHE_PATH", "ASCEND_WORK_PATH", "ASCEND_PROCESS_LOG_PATH"),
)
#: The value of such a flag only names an output, or says where the ranks meet.
_ANY_VALUE_WILL_DO = re.compile(
    r"-*(\w+[-_])?(output|out|save|log|logging|run|master|rdzv|node|main_process)([-_]\w+)?"
)
_NEEDLESS_VARIABLE = re.compile(
    r"MASTER_\w+|\w*(RANK|NNODES|_DEVICES|PATH)|(NCCL|HCCL|GLOO|WANDB|SWANLAB|OMP|SLURM)_\w+|_|(OLD)?PWD"
)
_IGNORES_PYTHONPATH = re.compile(r"-[a-zA-Z]*[IES][a-zA-Z]*")


class Folders(NamedTuple):
    """The parts of an attempt's scratch folder."""

    scratch: str
    #: First on the job's PYTHONPATH.
    hooks: str
    #: What the job writes, under its absolute path, and marks for what it deletes.
    upper: str
    gone: str
    events: str

    @classmethod
    def within(cls, scratch: str) -> Folders:
        return cls(scratch, *(f"{scratch}/{name}" for name in cls._fields[1:]))


class RehearsedLaunch(NamedTuple):
    words: tuple[str, ...]
    env: Mapping[str, str]
    cwd: str
    ulimits: Mapping[str, str]
    #: A value that the script works out as it runs was guessed.
    guessed: bool
    #: The real job's processes are started in another way, such as by srun, and are more.
    other_ranks: bool


def obstacle(s: Situation, command: Command) -> Obstacle | None:
    # The hooks serve any Python program that the user names, such as `tune run` or `xtuner train`.
    is_other_program = not s.job.launcher and workers.python_program(s.job, command, s.stack.python)
    if known := obstacle_in(s, is_python=bool(is_other_program)):
        return known
    if not command.words or not command.words[0].known or not os.path.isdir(command.cwd or ""):
        return Obstacle.NO_PROGRAM
    if command.beside_ray:
        return Obstacle.RAY
    if os.path.basename(command.words[0].text).startswith("python"):
        for word in command.words[1:]:
            if not word.text.startswith("-") or word.text in ("-m", "-c"):
                break
            if _IGNORES_PYTHONPATH.fullmatch(word.text):
                return Obstacle.ISOLATED_PYTHON
    return None


def launch_of(snapshot: Snapshot, command: Command, order: Order, ranks: int) -> RehearsedLaunch:
    job, python = snapshot.job, snapshot.stack.python.path
    texts = [word.text for word in command.words]
    flags = (
        text.partition("=")[0] if "=" in text else before
        for before, text in zip(["", *texts], texts)
        if UNKNOWN_TEXT in text
    )
    guessed = not all(map(_ANY_VALUE_WILL_DO.fullmatch, flags))
    words = [text.replace(UNKNOWN_TEXT, "1") for text in texts]
    env = variables.concrete(command.env)
    guessed = guessed or not all(map(_NEEDLESS_VARIABLE.fullmatch, command.env.keys() - env.keys()))
    among_others = command.under_srun or command.mpi_ranks or any(env.get(name, "1") != "1" for name in _ALL_RANKS)
    # Whoever names an environment with --python means its programs too.
    if os.path.dirname(reading.program("python", env) or "") != os.path.dirname(python):
        env["PATH"] = os.pathsep.join([os.path.dirname(python), *os.get_exec_path(env)])
    # MindFormers' msrun_launcher.sh takes the program and its arguments as one word.
    is_one_word = os.path.basename(words[0]) == "msrun_launcher.sh" and len(words) > 1
    apart = [each.text for each in msrun_launcher.evaluated(command.words[1])] if is_one_word else words
    program = _program([text.replace(UNKNOWN_TEXT, "1") for text in apart], job.script, job.module)
    on_several_nodes = (job.processes.nodes or 1) > 1 or job.processes.may_be_remote
    if program and job.launcher in ("deepspeed", "ds") and (order.device_is_missing or on_several_nodes):
        # DeepSpeed's launcher counts devices, and logs in to the hosts of its hostfile.
        words = [python, "-m", "torch.distributed.run", f"--nproc_per_node={ranks}", *program]
        env |= {"CUDA_VISIBLE_DEVICES": job.device_mask} if job.device_mask else {}
    elif program and job.trainer == "mindformers":  # Its config is read before any rank meets another.
        words = [python, *program]
    other_ranks = bool(among_others) or len(words) != len(texts) or words[0] != texts[0]
    return RehearsedLaunch(tuple(words), env, command.cwd or "/", command.ulimits, guessed, other_ranks)


def _program(words: Sequence[str], script: str | None, module: str | None) -> list[str]:
    """The words from the script or module on, without its launcher."""
    for index, word in enumerate(words):
        if script and os.path.basename(word) == os.path.basename(script):
            return list(words[index:])
        if word == module:
            return ["-m", *words[index:]]
    return []


def environment(launch: RehearsedLaunch, order: Order, folders: Folders, port: int) -> dict[str, str]:
    env = {name: value for name, value in launch.env.items() if not _OF_THE_REAL_JOB.fullmatch(name)}
    env |= {name: value for name, value in {**_ALONE, "MASTER_PORT": str(port)}.items() if name in env}
    env |= {name: f"{folders.scratch}/{name.lower()}" for name in _SCRATCH_VARIABLES}
    if order.device_is_missing:
        env |= {"CUDA_VISIBLE_DEVICES": "", "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
        env |= {"LOCAL_RANK": "0"} if "LOCAL_RANK" in env else {}
    return {
        **env,
        **_OFFLINE,
        "MLFLOW_TRACKING_URI": f"sqlite:///{folders.scratch}/mlflow.db",
        "PYTHONPATH": os.pathsep.join(filter(None, [folders.hooks, env.get("PYTHONPATH")])),
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONUNBUFFERED": "1",
        "PYTHONFAULTHANDLER": "1",
        "REHEARSAL_ORDER": f"{folders.scratch}/order",
        "TMPDIR": f"{folders.scratch}/tmp",
    }


def changed_variables(launch: RehearsedLaunch, order: Order) -> set[str]:
    """Those that the rehearsal sets to another value than the job has, or removes."""
    rehearsed = environment(launch, order, Folders.within("/scratch"), 0)
    return {name for name, _ in rehearsed.items() ^ launch.env.items()}
