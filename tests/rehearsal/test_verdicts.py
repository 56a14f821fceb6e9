"""What comes of a script that fails or ends under a rehearsal. Real trainers are in tests/integration."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from preflight.collect import host, kernel_log
from preflight.facts.host import Identity, KernelEvent, KernelLog
from preflight.facts.rehearsal import Change
from preflight.rehearsal import rehearse
from tests.fakes.environments import found, problems

#: As much of torch as a loop of one's own shows to the hooks.
OPTIMIZER = """
hooks = []
register_optimizer_step_post_hook = hooks.append
def step():
    for hook in hooks:
        hook()
"""
TORCH = """
from types import SimpleNamespace as Names
from torch.optim.optimizer import step
Tensor, nn, distributed = None, Names(Module=None), None
cuda = Names(is_available=lambda: False, device_count=lambda: 0)
"""
DATA_LOADER = "class DataLoader:\n    def __iter__(self):\n        return iter(range(40))"
TRAINS = "import torch\ntorch.step()\ntorch.step()\n"


@pytest.fixture
def w(workspace):
    workspace.install_torch(cuda=None, code=TORCH)
    workspace.write(workspace.site / "torch/optim/optimizer.py", OPTIMIZER)
    return workspace


def rehearsed(w, code, *arguments, **settings):
    w.write("train.py", code)
    w.settle()
    return found(w.check("python", "train.py", *arguments, rehearse=True, quick=True, **settings), "rehearsal.run")


def test_a_loop_that_trains_passes(w):
    finding = rehearsed(w, TRAINS)
    assert (finding.status, "It made 2 steps." in finding.message) == ("pass", True)


def test_the_plain_report_says_what_ran_and_where_the_output_is(w):
    w.write("train.py", TRAINS)
    text = " ".join(w.run("check", "--rehearse", "--quick", "--", "python", "train.py").stdout.split())
    assert "Ran The job went through: start-up and training steps. It made 2 steps. The full output is in" in text


def test_a_pass_does_not_speak_for_the_rest_of_a_script(w):
    assert "only this launch" not in rehearsed(w, TRAINS).message
    w.write("train.sh", "python train.py\ncp out/last release")
    finding = found(w.check("bash", "train.sh", rehearse=True, quick=True), "rehearsal.run")
    assert (finding.status, "only this launch ran" in finding.message) == ("pass", True)


def test_a_script_sees_no_read_only_mount_that_is_only_the_rehearsal_s(w):
    assert rehearsed(w, f"import os\nassert not os.statvfs('.').f_flag & os.ST_RDONLY\n{TRAINS}").status == "pass"


def test_an_endless_loop_is_stopped(w):
    finding = rehearsed(w, "import torch\nwhile True:\n    torch.step()")
    assert (finding.status, "what follows was not rehearsed" in finding.message) == ("pass", True)


LOOP = """
import time, torch
from torch.utils.data.dataloader import DataLoader
class State: pass
state, history = State(), []
for step in DataLoader():
    torch.step()
    time.sleep({pause})
    history.append(step)
    if step == {step}:
        open('best.pt', 'w').close()
        state.best = best = step
"""


def looped(w, ending, step, pause=0, **settings):
    w.write(w.site / "torch/utils/data/dataloader.py", DATA_LOADER)
    return rehearsed(w, LOOP.format(step=step, pause=pause) + ending, **settings)


@pytest.mark.parametrize(
    "ending", ["open('best.pt')", "state.best", "best", "history[{step}]", "exit(len(history) < {step})"]
)
@pytest.mark.parametrize(("step", "status"), [(30, "pass"), (50, "fail")])
def test_what_follows_a_loop_is_judged_after_all_its_steps(w, ending, step, status):
    finding = looped(w, ending.format(step=step), step)
    assert finding.status == status, finding.message


@pytest.mark.parametrize(("ending", "status"), [("state.best", "warn"), ("state.bets", "fail"), ("bets", "fail")])
def test_after_a_loop_that_is_too_long_only_a_name_that_no_line_sets_blocks(w, ending, status):
    finding = looped(w, ending, 30, pause=0.2, timeout=3)
    assert (finding.status, "the shortened run" in finding.message) == (status, status == "warn"), finding.message


def test_the_explanation_of_a_missing_key_is_kept(w):
    code = "try:\n    {}['loss']\nexcept KeyError as error:\n    raise KeyError(f'Set best_metric, not {error}')"
    assert "Set best_metric" in rehearsed(w, code).message


def test_a_script_that_makes_no_step_does_not_pass(w):
    finding = rehearsed(w, "print('done')")
    assert (finding.status, "without an optimiser's step" in finding.message) == ("warn", True)


def test_a_failure_names_its_line_its_condition_and_its_first_cause(w):
    code = (
        "rows = []\ntry:\n    if len(rows) < 2:\n        raise KeyError('label')\n"
        "except KeyError:\n    raise TypeError('not iterable')\n"
    )
    finding = rehearsed(w, code)
    assert (finding.status, finding.place.line) == ("fail", 4)
    assert finding.message == (
        "The rehearsal failed at this stage: start-up. Your code raised KeyError: 'label', at train.py:4."
        " The condition for it is `len(rows) < 2`. That led to TypeError: not iterable."
    )


def test_a_misfit_names_both_packages(w):
    w.install("accelerate", "1.2.1", "class Accelerator:\n    def unwrap(self): pass")
    w.install("peft", "0.9.0", "from accelerate import Accelerator\ndef wrap():\n    Accelerator().unwrap(keep=True)")
    message = rehearsed(w, "import peft\npeft.wrap()").message
    assert "peft 0.9.0 raised TypeError" in message
    assert "at peft/__init__.py:3. It was called from train.py:2." in message


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("import argparse\nargparse.ArgumentParser().parse_args(['--epochs'])", "unrecognized arguments: --epochs"),
        ("raise SystemExit('The label map is empty')", "status 1, after: The label map is empty"),
        ("import subprocess\nsubprocess.run(['no-such-program'])", "No such file or directory: 'no-such-program'"),
        ("import os\nos.abort()", "killed by signal 6"),
        ("open('out/metrics.json', 'w')", "No such file or directory: 'out/metrics.json'"),
        (
            "import sys, traceback\ntry:\n    {}['text']\nexcept KeyError:\n    traceback.print_exc()\n    sys.exit(2)",
            "KeyError: 'text', at train.py:3",
        ),
    ],
)
def test_each_way_to_die_blocks(w, code, said):
    finding = rehearsed(w, code)
    assert (finding.status, said in finding.message) == ("fail", True), finding.message


ASKS_A_SERVER = "import socket\nsocket.create_connection(('127.0.0.1', 9))"


@pytest.mark.parametrize(
    ("code", "suspect"),
    [
        (ASKS_A_SERVER, "the closed network"),
        ("import torch\nassert torch.cuda.is_available()", "the missing device"),
        ("import torch\n64 // torch.cuda.device_count()", "the missing device"),
        ("import torch\nif not torch.cuda.is_available():\n    exit(3)", "the missing device"),
        ("import os\nos.system('mkdir out')\nopen('out/a', 'w')", "the protection of your files"),
        (
            "import subprocess\nopen('a.txt', 'w').close()\nsubprocess.run(['cat', 'a.txt'], check=True)",
            "the protection of your files",
        ),
        (
            "import importlib\nopen('made.py', 'w').close()\nimportlib.import_module('made')",
            "the protection of your files",
        ),
        ("import os\nos.system('cp train.py a.py 2>/dev/null')\nopen('a.py')", "the protection of your files"),
        (
            "import subprocess\nsubprocess.run(['touch', 'a'], check=True, capture_output=True)",
            "the protection of your files",
        ),
        (
            "if __name__ == '__main__':\n    open('train.py', 'w').write('x = 1')\n    __import__('train').x",
            "the protection of your files",
        ),
        ("input('Go on? ')", "preflight's own hooks"),
        ("import os\nassert 'HF_HUB_OFFLINE' not in os.environ", "preflight's own hooks"),
        (
            "import os\nif os.getenv('TRITON_CACHE_DIR'):\n    raise ValueError",
            "preflight's own hooks",
        ),
        ("import os\nos.kill(os.getpid(), 9)", "the limit on its memory"),
    ],
)
def test_what_the_rehearsal_may_have_caused_never_blocks(w, code, suspect):
    finding = rehearsed(w, code)
    assert (finding.status, suspect in finding.message) == ("warn", True), finding.message


def test_a_value_that_the_script_works_out_is_not_held_against_the_job(w):
    w.write("train.py", "import os\nos.environ['SHARDS']")
    w.write("train.sh", "export SHARDS=$(date +%s)\npython train.py")
    assert found(w.check("bash", "train.sh", rehearse=True, quick=True), "rehearsal.run").status == "warn"


def test_one_task_of_many_is_rehearsed_alone(w):
    w.env |= {"RANK": "5", "WORLD_SIZE": "8", "SLURM_PROCID": "5"}
    alone = "import os\nassert [os.environ[n] for n in ('RANK', 'WORLD_SIZE', 'SLURM_PROCID')] == ['0', '1', '0']\n"
    assert rehearsed(w, alone + TRAINS).status == "pass"
    assert rehearsed(w, "import os\nassert int(os.environ['WORLD_SIZE']) % 4 == 0").status == "warn"


def test_a_deadline_never_blocks(w):
    finding = rehearsed(w, "import time\ntime.sleep(600)", timeout=3)
    assert (finding.status, "the deadline" in finding.message) == ("warn", True)


def test_under_run_a_missing_device_is_the_job_s_own_failure(w):
    w.write("train.py", "import torch\nopen('started', 'w')\nassert torch.cuda.is_available()")
    done = w.run("run", "--rehearse", "--quick", "--ignore=device.*,cuda.*,driver.*", "--", "python", "train.py")
    assert (done.returncode, "FAIL rehearsal.run" in done.stderr, (w.cwd / "started").exists()) == (1, True, False)


def test_check_does_not_count_on_what_a_script_makes_first_and_run_does(w):
    w.write("train.py", f"{TRAINS}assert open('rows.jsonl').read() == 'a\\n'\nopen('runs', 'a').write('once')")
    w.write("train.sh", "echo a > rows.jsonl\npython train.py\n")
    finding = found(w.check("bash", "train.sh", rehearse=True, quick=True), "rehearsal.run")
    assert (finding.status, "earlier commands" in finding.message) == ("warn", True)
    done = w.run("run", "--rehearse", "--quick", "-v", "--ignore=device.*,cuda.*,driver.*", "--", "bash", "train.sh")
    assert (done.returncode, "PASS rehearsal.run" in done.stderr, (w.cwd / "runs").read_text()) == (0, True, "once")


def test_python_that_would_ignore_the_hooks_is_not_started(w):
    w.write("train.py", "open('started', 'w')")
    finding = found(w.check("python", "-I", "train.py", rehearse=True, quick=True), "rehearsal.run")
    assert (finding.status, "-I" in finding.message, (w.cwd / "started").exists()) == ("warn", True, False)


@pytest.mark.parametrize(
    "change",
    [
        lambda w: w.write("rows.jsonl", "{}\n{}"),
        lambda w: w.write("helper.py", "size = 2"),
        lambda w: w.write("train.py", TRAINS),
        lambda w: w.write("optional.json", "{}"),
        lambda w: w.write("shards/b.jsonl"),
        lambda w: w.install("peft", "0.9.0"),
        lambda w: w.env.update(MAX_PIXELS="1"),
    ],
)
def test_a_success_is_remembered_until_something_changes(w, change):
    def is_remembered():
        w.settle()
        return (
            "is remembered" in found(w.check("python", "train.py", rehearse=True, quick=True), "rehearsal.run").message
        )

    reads = "import helper, os\nopen('rows.jsonl')\nos.path.exists('optional.json')\nos.listdir('shards')\n"
    w.write("train.py", f"{reads}os.makedirs('out', exist_ok=True)\nopen('out/log', 'a')\n{TRAINS}")
    for name in ("rows.jsonl", "helper.py", "shards/a.jsonl"):
        w.write(name)
    assert not is_remembered()
    subprocess.run([w.python, "train.py"], cwd=w.cwd, check=True)
    assert is_remembered()
    change(w)
    assert not is_remembered()


def test_a_success_outlasts_the_bytecode_that_the_real_job_writes(w):
    def message():
        w.settle()
        return found(w.check("python", "train.py", rehearse=True, quick=True), "rehearsal.run").message

    # As transformers walks its own folders.
    w.write("train.py", f"import os\nlist(os.walk('models'))\n{TRAINS}")
    for name in ("models/llama.py", "models/qwen.py"):
        w.write(name)
    subprocess.run([w.python, "-m", "py_compile", "models/llama.py"], cwd=w.cwd, check=True)
    assert "is remembered" not in message()
    subprocess.run([w.python, "-m", "py_compile", "models/qwen.py"], cwd=w.cwd, check=True)
    assert "is remembered" in message()


def test_a_success_is_forgotten_when_a_file_of_the_import_changes(w):
    def message(**settings):
        w.settle()
        return found(w.check("python", "train.py", rehearse=True, **settings), "rehearsal.run").message

    w.write("train.py", TRAINS)
    assert "is remembered" not in message()
    assert "is remembered" in message()
    assert "is remembered" in message(quick=True)
    w.write(w.site / "torch/optim/optimizer.py", f"{OPTIMIZER}\nstep = lambda: {{}}['lr']")
    assert "KeyError: 'lr'" in message()


def test_the_output_is_kept_and_masked(w):
    secret = "s3cr3t-of-this-job"
    w.env["WANDB_API_KEY"] = secret
    finding = rehearsed(
        w, "import os\nprint('the key is', os.environ['WANDB_API_KEY'])\nint(os.environ['WANDB_API_KEY'])"
    )
    log = Path(finding.hint.rpartition(" ")[2]).read_text()
    assert "the key is ***" in log
    assert secret not in log + finding.message + w.run("snapshot", "--rehearse", "--", "python", "train.py").stdout


def test_a_long_error_is_not_cut_in_the_middle_of_a_secret(w):
    secret = "hf_" + "Qw3Er7Ty9" * 4
    finding = rehearsed(w, f"raise ValueError({'x' * 470 + ' ' + secret + ' is wrong'!r})")
    assert "xxx" in finding.message
    assert secret[:10] not in finding.message


def test_the_kernel_log_is_read_only_where_the_machine_is_judged(w, monkeypatch):
    crash = KernelEvent("segfault", "libtorch_cpu.so", "", seconds_ago=60)
    monkeypatch.setattr(kernel_log, "read", lambda: KernelLog(events=(crash,)))
    w.write("train.py", TRAINS)

    def segfaults(**settings):
        return found(w.check("python", "train.py", quick=True, **settings), "host.segfaults").status

    assert (segfaults(), segfaults(rehearse=True)) == ("warn", "skip")
    monkeypatch.setattr(rehearse, "_rehearsal", lambda *_: 1 / 0)
    assert segfaults(rehearse=True) == "skip"  # A log that was not read is no pass, even after a bug of ours.
    monkeypatch.setattr(host, "identity", lambda pci: Identity(other_accelerators=("AMD",)))
    assert segfaults(rehearse=True) == "warn"


def test_a_snapshot_carries_the_result(w):
    w.write("train.py", "{}['text']")
    w.write("facts.json", w.run("snapshot", "--rehearse", "--quick", "--", "python", "train.py").stdout)
    findings = json.loads(w.run("check", "--format=json", "--from", "facts.json").stdout)["findings"]
    assert [each["id"] for each in findings if each["status"] == "fail"] == ["rehearsal.run"]


def test_a_settings_file_that_was_only_found_cannot_turn_it_on(w):
    w.write("train.py", TRAINS)
    w.write("preflight.toml", "rehearse = true")
    w.run("check", "--quick", "--", "python", "train.py")
    assert not (w.cache / "rehearsals").exists()
    w.run("check", "--quick", "--", "python", "train.py", env={"PREFLIGHT_CONFIG": "preflight.toml"})
    assert (w.cache / "rehearsals").exists()


def test_a_failed_import_is_one_finding(w):
    w.install("peft", "0.9.0", "raise ImportError('broken')")
    w.write("train.py", "import peft")
    report = w.check("python", "train.py", rehearse=True)
    assert [each.id for each in report.findings if each.status == "fail"] == ["packages.import"]
    log = found(report, "packages.import").hint.partition("The full output is in ")[2]
    assert "ImportError: broken" in Path(log).read_text()


def test_an_empty_stream_is_named(w):
    stream = "class IterableDataset:\n    def __iter__(self):\n        yield from ()"
    w.install("datasets", "4.0.0", "from .iterable_dataset import IterableDataset")
    w.write(w.site / "datasets/iterable_dataset.py", stream)
    finding = rehearsed(w, "import datasets\nnext(iter(datasets.IterableDataset()))")
    assert (finding.status, "A streamed dataset was empty" in finding.message) == ("fail", True)
    assert "validation split" in finding.hint


def test_without_a_device_an_attempt_is_stopped_at_the_limit_on_memory(w, monkeypatch):
    monkeypatch.setattr("preflight.rehearsal.attempts._MOST_MEMORY_WITHOUT_A_DEVICE", 50 * 2**20)
    finding = rehearsed(w, "import time\nheld = b'x' * 10**8\ntime.sleep(600)")
    assert (finding.status, "under 2.5 GiB" in finding.hint) == ("warn", True)


def test_a_default_check_says_that_the_launch_could_be_rehearsed(w):
    w.write(w.python.parent / "swift", "", executable=True)
    assert "--rehearse" in w.run("check", "--quick", "--", "swift", "sft", "--dataset", "a/b").stdout.split("\n\n")[-1]
    assert "--rehearse" not in w.run("check", "--quick").stdout


MEGATRON = {
    "megatron/training/arguments.py": (
        "import argparse, os\n"
        "def parse_args():\n"
        "    parser = argparse.ArgumentParser()\n"
        "    parser.add_argument('--tensor-model-parallel-size', type=int)\n"
        "    return parser.parse_args(namespace=argparse.Namespace(world_size=int(os.getenv('WORLD_SIZE', 1))))\n"
    ),
    "megatron/training/global_vars.py": "def set_global_variables(args):\n    raise SystemExit('went on')\n",
}


def test_megatron_stops_once_its_arguments_are_valid(w):
    for path, text in MEGATRON.items():
        w.write(path, text)
    code = (
        "from megatron.training import arguments, global_vars\n"
        "args = arguments.parse_args()\nassert args.tensor_model_parallel_size > 0\n"
        "global_vars.set_global_variables(args)"
    )
    finding = rehearsed(w, code, "--tensor-model-parallel-size", "1")
    assert (finding.status, "start-up and arguments. It was stopped there" in finding.message) == ("pass", True)
    assert rehearsed(w, code, "--tensor-model-parallel-size", "1", "--no-such-flag").status == "fail"


def test_a_write_that_the_real_job_may_not_make_does_not_pass(w, monkeypatch):
    locked, access = w.write("locked/notes.txt").parent, os.access
    # Root may write anywhere, so the answer of a read-only mount is put in.
    monkeypatch.setattr(os, "access", lambda path, *more: not str(path).startswith(str(locked)) and access(path, *more))
    finding = rehearsed(w, f"{TRAINS}import os\nos.makedirs('locked/run/last')\nopen('locked/run/last/model', 'w')")
    assert (finding.status, f"it wrote {locked}/run, which" in finding.message) == ("warn", True)
    monkeypatch.undo()
    assert found(w.check("python", "train.py", rehearse=True, quick=True), "rehearsal.run").status == "pass"


def test_a_full_scratch_disk_is_not_blamed_on_the_kernel(w, monkeypatch):
    monkeypatch.setattr("preflight.rehearsal.attempt._follow", lambda *_: ([], Change.DISK))
    w.write("train.py", TRAINS)
    report = w.check("python", "train.py", rehearse=True, quick=True)
    assert list(problems(report, "rehearsal")) == ["rehearsal.run"]


def test_run_rehearses_a_later_stage_that_is_only_named_for_training(w):
    w.write(w.root / "env/bin/torchrun", "#!/bin/true\n", executable=True)
    w.write("train.py", f"{TRAINS}raise KeyError('stage')")
    w.write("train.sh", "python train.py\ntorchrun other.py\n")
    done = w.run("run", "--rehearse", "--quick", "--ignore=device.*,cuda.*,launch.*", "--", "bash", "train.sh")
    assert (done.returncode, "FAIL rehearsal.run" in done.stderr) == (1, True)


def test_any_python_program_that_the_user_names_is_rehearsed(w):
    w.write(w.python.parent / "tune", f"#!{w.python}\n{TRAINS}", executable=True)
    finding = found(w.check("tune", "run", "lora", rehearse=True, quick=True), "rehearsal.run")
    assert (finding.status, "It made 2 steps." in finding.message) == ("pass", True)


def test_a_client_that_waits_for_the_network_at_the_exit_hides_no_failure(w):
    telemetry = "import atexit, socket, threading\ndef flush():\n    try:\n        socket.gethostbyname('a.invalid')\n"
    w.install(
        "telemetry", "1.0", f"{telemetry}    except OSError:\n        threading.Event().wait()\natexit.register(flush)"
    )
    finding = rehearsed(w, "import telemetry\n{}['label']")
    assert (finding.status, "KeyError: 'label'" in finding.message) == ("fail", True)
