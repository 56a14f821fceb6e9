"""Which of the rehearsal's own changes may have caused a failure.

A change that had not been made when the job failed is innocent. One that can be undone, such as the smaller batch, is a
suspect until another attempt without it fails in the same way. One that cannot, such as the missing device, is a
suspect if the error, or the line that raised it, is about the thing that was changed. The user's own code may count on
the true number of steps or rows, so those stay suspects for it until they are the true ones.
"""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator

from preflight import tracebacks
from preflight.facts.job import Job
from preflight.facts.rehearsal import DEVICE_PACKAGES, Change, Stage
from preflight.probes.engine.rehearsed import is_another_stack
from preflight.probes.engine.situation import Situation
from preflight.rehearsal.attempt import RehearsalAttempt
from preflight.rehearsal.failure import HOOKS, ObservedFailure
from preflight.rehearsal.launch import RehearsedLaunch, changed_variables

#: Another attempt can undo these, or at least make them differently.
UNDOABLE = (
    *(Change.DEPTH, Change.WIDTH, Change.SAMPLE, Change.BATCH, Change.LENGTH),
    *(Change.EVALUATION, Change.GENERATION, Change.RELOAD),
)

#: Errors in how pieces of code fit together. No size, sample or value changes them.
_MISFIT = re.compile(
    r"(ImportError|ModuleNotFoundError|PackageNotFoundError|SyntaxError|IndentationError)\b"
    r"|RuntimeError: (Failed to import|.* requires .* to be installed)"
    r"|TypeError: .*(unexpected keyword|positional argument|multiple values|not JSON serializable)"
    r"|AttributeError: (?!'NoneType').* has no attribute [`'][a-zA-Z_]"
)
_DEVICE = r"cuda|gpu|(?<![a-z])npu|[nh]ccl|ascend|nvidia|nvml|\bcann\b|gloo"
_ON_THE_CPU = r"(?<![a-z+])cpu|b?f(loat|p)?16|\bhalf\b|tf32|fp8|autocast|gradscaler"
_RANKS = r"world|(local|global|node|get)_rank|\branks\b|\b(num_)?processes|nproc|parallel|divisible|distributed|device"
_STARTED_AS_A_RANK = rf"{_RANKS}|slurm|\bo?mpi|(?-i:RANK)"
_EVERY_RANK_PASSES = re.compile(r"torch/(nn/parallel|distributed/elastic)/")
_NETWORK = (
    r"offline|connect|network is|name resolution|not resolve|getaddrinfo|max retries|urlopen|socket|timed out"
    r"|(not|n't) (reach|download)|failed to download|api.?key|\blog(ged)? ?in\b"
)
_NO_NETWORK_FOR_A_PROGRAM = r"curl: \(|(unable to|not) (resolve|connect)|unreachable|connection refused|connect: "
_HTTP_CLIENTS = ("requests", "urllib3", "httpx", "httpcore", "aiohttp", "anyio")
_TRACKERS = r"wandb|swanlab|mlflow|comet|neptune|clearml"
_REFUSED_WRITE = r"read-only file system|permission denied|operation not permitted|cross-device link"
_NOT_FOUND = r"no such file|not found|not exist|can(no|')t (open|find|stat|access)|unable to open|failed to open"
_OUR_CLASSES = r"(Builtin|DirEntry)Lookalike|_Entries|_ShortEpoch|TwoBatches|_Loader|_preflight_rehearsal|made_small"
#: What a model's quality shows in.
_QUALITY = r"loss|acc(uracy)?\b|precision|recall|f1\b|perplexity|reward|score|\bnan\b|finite"
_LOWER_THE_QUALITY = (Change.DEPTH, Change.WIDTH, Change.LENGTH, Change.COMPUTATION)
#: Code that computes the same way whatever the text.
_NUMERICAL = ("torch", "transformers", "peft", "accelerate", "deepspeed")
#: What a script handles a whole dataset with.
_TABLES = {"datasets", "pyarrow", "pandas", "numpy", "scipy", "sklearn", "torch"}
#: The functions of datasets and torch that call a script's code for a row or a batch.
_FOR_EACH_ROW = ("_map_single", "fetch")
#: Causes, as `diagnose` names them, that lie in the surroundings which the rehearsal replaces.
_SURROUNDINGS = {
    **dict.fromkeys(("rendezvous", "port-in-use", "collective-timeout"), Change.NETWORK),
    **dict.fromkeys(("host-oom", "killed"), Change.MEMORY),
    "disk-full": Change.DISK,
}
_STEPPING = (Stage.STEP, Stage.EVALUATION, Stage.SAVE, Stage.ENDING)


def is_misfit(seen: ObservedFailure) -> bool:
    if not seen.chain or seen.is_set_elsewhere:
        return False
    return bool(_MISFIT.match(str(seen.chain[-1]))) or (seen.chain[-1].name == "NameError" and _in_the_users_code(seen))


def undoable(attempt: RehearsalAttempt, seen: ObservedFailure) -> list[Change]:
    """Those that were in force when the job failed."""
    return [] if is_misfit(seen) else [change for change in attempt.changes if change in UNDOABLE]


def by_evidence(
    attempt: RehearsalAttempt, seen: ObservedFailure, launch: RehearsedLaunch, s: Situation
) -> list[Change]:
    """The changes that the error, or the code that raised it, is about."""
    found = (
        *_surroundings(attempt, seen),
        *_ranks(attempt, seen, launch),
        *_device(attempt, seen),
        *_network(attempt, seen, launch),
        *_variables(attempt, seen, launch),
        *_files(attempt, seen, launch),
        *_script(attempt, seen, launch, s.job),
        *_other_stack(attempt, seen, s),
        *(() if is_misfit(seen) else _size(attempt, seen)),
    )
    return list(dict.fromkeys(found))


def _says(pattern: str, *texts: str) -> bool:
    # A folder's name says nothing about an error.
    return any(re.search(pattern, re.sub(r"(?<![:/\w])/[\w.+/-]+/", "", text), re.IGNORECASE) for text in texts)


def _in_the_users_code(seen: ObservedFailure) -> bool:
    return not seen.failure.location or not seen.failure.location.package


def _surroundings(attempt: RehearsalAttempt, seen: ObservedFailure) -> Iterator[Change]:
    failure = seen.failure
    # torch.distributed says this before it tries the network.
    if failure.cause in _SURROUNDINGS and not _says(r"environment variable \w+ expected", seen.messages):
        yield _SURROUNDINGS[failure.cause]
    if failure.cause == "device-unavailable" and attempt.order.device:  # The driver may not like its confinement.
        yield Change.HOOKS
    if failure.status in (-9, 137) or _says(r"MemoryError|allocate memory", seen.messages):
        yield Change.MEMORY
    if not attempt.all("started") or _says(_OUR_CLASSES, seen.messages):
        yield Change.HOOKS
    if _says(r"EOF when reading a line|\bsys\.stdin\b", seen.messages, seen.code):  # A rehearsal is given no input.
        yield Change.HOOKS


def _ranks(attempt: RehearsalAttempt, seen: ObservedFailure, launch: RehearsedLaunch) -> Iterator[Change]:
    if is_misfit(seen) or attempt.all("true_world"):
        return
    # A mesh that does not fit the ranks fails deep inside torch, in words of its own.
    frames = (frame for raised in seen.chain for frame in raised.frames if not _EVERY_RANK_PASSES.search(frame.file))
    in_parallel_code = any(
        _says(r"parallel|distributed|mesh", f"{os.path.basename(each.file)} {each.function}") for each in frames
    )
    differ = Change.RANKS in attempt.changes or launch.other_ranks
    # Fewer ranks each hold more of what is sharded.
    is_about_them = seen.failure.cause == "device-oom" or _says(_STARTED_AS_A_RANK, seen.messages, seen.code)
    # And an epoch takes them more steps, so its checkpoint has another name.
    is_about_them = is_about_them or (seen.failure.stage is Stage.ENDING and "checkpoint-" in seen.messages)
    if (differ and is_about_them) or (in_parallel_code and (differ or attempt.order.device_is_missing)):
        yield Change.RANKS


def _device(attempt: RehearsalAttempt, seen: ObservedFailure) -> Iterator[Change]:
    set_aside = attempt.changed(Change.DEVICE)
    words = [name.partition("_")[0][:5] for name in set_aside if not name.startswith(("half", "use_", "torch_"))]
    on_the_way = [f"{frame.function} {frame.source}" for raised in seen.chain for frame in raised.frames]
    if words and not is_misfit(seen) and _says("|".join(words), *on_the_way):
        yield Change.DEVICE
    if attempt.order.device_is_missing and not attempt.all("meant_for_the_cpu"):
        words += [_DEVICE, *(rf"\b{name.replace('_', '.')}\b" for name in DEVICE_PACKAGES)]
        # A trainer derives its number of ranks, and so its batch, from the devices that it sees.
        about = [] if is_misfit(seen) or attempt.all("true_world") else [_ON_THE_CPU, _RANKS]
        if set(seen.failure.modules) & set(DEVICE_PACKAGES) or any(
            _says(pattern, seen.messages, seen.failure.condition) for pattern in about
        ):
            yield Change.DEVICE
        # A script may count its devices and divide by that, or exit without a word where it finds none.
        exited = not seen.chain and seen.failure.stage is not Stage.ARGUMENTS
        divided = seen.messages.startswith("ZeroDivisionError") and not seen.failure.rows_dropped
        if attempt.all("asked_for_devices") and (exited or divided):
            yield Change.DEVICE
        if seen.failure.stage is Stage.RESUME and {"deepspeed", "fsdp"} & set(set_aside):
            yield Change.DEVICE  # The checkpoint is in their format.
    if words and _says("|".join(words), seen.messages, "" if is_misfit(seen) else seen.code):
        yield Change.DEVICE


def _other_stack(attempt: RehearsalAttempt, seen: ObservedFailure, s: Situation) -> Iterator[Change]:
    """A package that is missing on a laptop may well be there in the stack that the job will run on."""
    is_absent = seen.failure.missing_module or _says(r"PackageNotFound|install ", seen.messages)
    if is_absent and is_another_stack(s, attempt.changed(Change.DEVICE)):
        yield Change.DEVICE


def _network(attempt: RehearsalAttempt, seen: ObservedFailure, launch: RehearsedLaunch) -> Iterator[Change]:
    if is_misfit(seen):
        return
    refusals = [event for event in attempt.all("refused") if event["kind"] == "network"]
    # The job is offline by its own choice, and got no further than its libraries' own switch.
    offline_anyway = launch.env.get("HF_HUB_OFFLINE") == "1" and _says("offline|cached files", seen.messages)
    # Code that swallows a refusal fails later, on what it did not get.
    askers = {_asker(event["files"]) for event in refusals}
    in_the_users_code = _in_the_users_code(seen) and any(not tracebacks.installed_path(each) for each in askers)
    asked_by_the_same_code = in_the_users_code or any(
        frame.file in askers for each in seen.chain for frame in each.frames[-1:]
    )
    a_program_asked = _in_the_users_code(seen) and _says(_NO_NETWORK_FOR_A_PROGRAM, attempt.output)
    is_about_it = _says(_NETWORK, seen.messages) and not offline_anyway
    if is_about_it or asked_by_the_same_code or a_program_asked or _says(_TRACKERS, seen.messages, seen.code):
        yield Change.NETWORK
    if Change.HUB in attempt.changes and _says(r"hub|push|repo|commit", seen.messages, seen.code):
        yield Change.HUB


def _variables(attempt: RehearsalAttempt, seen: ObservedFailure, launch: RehearsedLaunch) -> Iterator[Change]:
    """The job's own code may insist on a variable that the rehearsal has set or removed, such as HF_HUB_OFFLINE."""
    named = set(re.findall(r"\w+", f"{seen.messages} {seen.code} {seen.failure.condition}"))
    if _in_the_users_code(seen) and not is_misfit(seen) and named & changed_variables(launch, attempt.order):
        yield Change.HOOKS


def _asker(stack: list[str]) -> str:
    """The innermost file that is not one of the hooks, of Python, or of a client for HTTP."""
    others = (file for file in stack if not file.startswith(HOOKS) and not tracebacks.is_pythons_own(file))
    return next((file for file in others if tracebacks.package_of(file) not in _HTTP_CLIENTS), "")


def _files(attempt: RehearsalAttempt, seen: ObservedFailure, launch: RehearsedLaunch) -> Iterator[Change]:
    only_written = {path for path in attempt.written if not os.path.lexists(path)}
    # Python's importer does not look through the overlay.
    module = (seen.failure.missing_module or "").rpartition(".")[2]
    if module and any(os.path.basename(path) in (module, f"{module}.py") for path in only_written):
        yield Change.FILES
    rewritten = (os.path.basename(path)[:-3] for path in attempt.written - only_written if path.endswith(".py"))
    if any(re.search(rf"(module|from) '([\w.]+\.)?{re.escape(name)}'", seen.messages) for name in rewritten):
        yield Change.FILES
    if is_misfit(seen):
        return
    if _may_follow_from_a_program(attempt, seen):
        yield Change.FILES
    refusals = [event for event in attempt.all("refused") if event["kind"] != "network"]
    # What a refused program was to make is missed later, in words that do not mention the refusal.
    may_follow = _says(_NOT_FOUND, seen.messages) or _in_the_users_code(seen)
    if _says(_REFUSED_WRITE, seen.messages) or (may_follow and (refusals or _says(_REFUSED_WRITE, attempt.output))):
        yield Change.FILES
    # Nor do other programs, or compiled code.
    lines = [*seen.messages.splitlines(), *(attempt.output[-4000:].splitlines() if _in_the_users_code(seen) else ())]
    missed = _paths_in(*(line for line in lines if _says(_NOT_FOUND, line)))
    names_no_path = only_written and not missed and _says("no such file|os error", seen.messages)
    if names_no_path or only_written & {os.path.realpath(os.path.join(launch.cwd, path)) for path in missed}:
        yield Change.FILES


def _may_follow_from_a_program(attempt: RehearsalAttempt, seen: ObservedFailure) -> bool:
    """Another program cannot write, nor see what the job wrote. The user's code may have kept its complaint from us."""
    names = [each["name"] for each in attempt.all("program") if not tracebacks.installed_path(_asker(each["files"]))]
    # The absence of the program itself is the job's own failure.
    started = [name for name in names if not seen.messages.endswith(f"directory: '{name}'")]
    return bool(started) and _says(f"CalledProcessError|{_NOT_FOUND}", seen.messages)


def _paths_in(*texts: str) -> list[str]:
    return [
        word.rstrip(".") for text in texts for word in re.findall(r"[\w./+@=-]*[./][\w./+@=-]+|(?<=')\w+(?=')", text)
    ]


def _script(attempt: RehearsalAttempt, seen: ObservedFailure, launch: RehearsedLaunch, job: Job) -> Iterator[Change]:
    if launch.guessed and not is_misfit(seen):
        yield Change.SCRIPT
    made = {os.path.realpath(path) for path in job.made_earlier}
    read = {file for event in attempt.all("read") for file in event["files"]} - attempt.written
    named = (f"{os.path.realpath(os.path.join(launch.cwd, path))}/" for path in _paths_in(seen.messages))
    is_named = any(path.startswith(tuple(f"{each}/" for each in made)) for path in named)
    is_imported = any(os.path.basename(path).partition(".")[0] == seen.failure.missing_module for path in made)
    if is_imported or ((made & read or is_named) and not is_misfit(seen)):
        yield Change.SCRIPT


def _size(attempt: RehearsalAttempt, seen: ObservedFailure) -> Iterator[Change]:
    changes, failure = attempt.changes, seen.failure
    for change in (Change.DEPTH, Change.WIDTH):
        fields = "|".join(map(re.escape, attempt.changed(change)))
        if fields and _says(rf"\b({fields})\b", seen.messages, seen.code):
            yield change
    if _may_need_a_good_model(seen):
        yield from (change for change in changes if change in _LOWER_THE_QUALITY)
    if Change.DEPTH in changes and _says(r"layers\b", seen.messages, failure.condition):
        yield Change.DEPTH
    if Change.GENERATED_TEXT in changes and (not failure.location or failure.location.package not in _NUMERICAL):
        yield Change.GENERATED_TEXT
    if Change.WEIGHTS in changes and _says(r"safetensors|\.bin\b|weight", seen.messages):
        yield Change.WEIGHTS
    if Change.UNREAD_ROWS in changes and failure.stage is Stage.DATA and _says(r"\d{4}|split", seen.messages):
        yield Change.UNREAD_ROWS
    if Change.OPTIMIZER_STATE in changes and _says(r"optimizer|scheduler|\blr\b", seen.messages, seen.code):
        yield Change.OPTIMIZER_STATE
    if may_need_all_rows(seen):
        yield from (change for change in changes if change in (Change.SAMPLE, Change.UNREAD_ROWS))
    # The rows and the batch decide how many steps an epoch has.
    has_other_epochs = Change.SAMPLE in changes or "size" in attempt.changed(Change.BATCH)
    if (Change.STEPS in changes or (has_other_epochs and failure.stage is Stage.ENDING)) and _may_need_all_steps(seen):
        yield Change.STEPS


def _may_need_a_good_model(seen: ObservedFailure) -> bool:
    """A script may insist on a score, divide by one, or load a best model that only a good score makes it save."""
    if seen.messages.startswith(("AssertionError", "ZeroDivisionError")) and _says(_QUALITY, seen.code):
        return True
    judges = _in_the_users_code(seen) and _says(_QUALITY, seen.failure.condition)
    wants_the_best = _began_in_the_users_code(seen) and _says("(?<!load_)(?<!for_)best", seen.messages, seen.code)
    return seen.failure.stage in _STEPPING and (judges or wants_the_best)


def may_need_all_rows(seen: ObservedFailure) -> bool:
    """A script may split its dataset at a fixed row, or join it with a file that has a line for each row."""
    last = seen.chain[-1].name if seen.chain else ""
    on_a_row = any(frame.function in _FOR_EACH_ROW for raised in seen.chain for frame in raised.frames)
    is_about_values = last not in ("FileNotFoundError", "TypeError") and not is_misfit(seen)
    return _began_in_the_users_code(seen) and is_about_values and not on_a_row and set(seen.failure.modules) <= _TABLES


def _may_need_all_steps(seen: ObservedFailure) -> bool:
    """A callback, or what follows training, may count on a later checkpoint or a longer history."""
    is_about_them = _says(r"checkpoint-\d|_step|epoch|history|best", seen.messages, seen.code)
    return _began_in_the_users_code(seen) or (is_about_them and seen.failure.stage is Stage.ENDING)


def _began_in_the_users_code(seen: ObservedFailure) -> bool:
    """It raised the error, or made the call that did. Having started the Trainer's loop does not count."""
    if _in_the_users_code(seen):
        return True
    frames = [frame for raised in reversed(seen.chain) for frame in raised.frames]
    called = itertools.takewhile(lambda frame: frame != seen.failure.caller, reversed(frames))
    return bool(seen.failure.caller) and not any(frame.function == "_inner_training_loop" for frame in called)
