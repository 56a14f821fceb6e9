import contextlib
import json
import os
import pty
import signal
import subprocess
import sys
import time

import psutil
import pytest

import preflight
from preflight import runner
from preflight.cli import main
from preflight.probes import built_in

UNMET = ("--require", "absent")


def test_the_gate_and_its_exit_status(workspace):
    assert workspace.run("check").returncode == 0
    assert workspace.run("check", "--fail-on", "warn").returncode == 1
    assert workspace.run("check", *UNMET, "--fail-on", "never").returncode == 0
    closed = workspace.run("check", *UNMET)
    assert (closed.returncode, closed.stderr) == (1, "")
    assert closed.stdout.splitlines()[-1].endswith("--ignore packages.required")
    waived = workspace.json("check", *UNMET, "--ignore", "packages.*")
    assert (waived["schema"], waived["gate"]) == (1, "open")
    assert [f["waived"] for f in waived["findings"] if f["id"] == "packages.required"] == [True]


def test_python_gets_the_same_report_as_the_command(workspace):
    workspace.install_torch()
    workspace.write("train.py", "import torch")
    launch = ["python", "train.py"]
    ours, theirs = workspace.check(*launch, quick=True).to_dict(), workspace.json("check", "--quick", "--", *launch)
    assert [(f["id"], f["status"]) for f in ours.pop("findings")] == [
        (f["id"], f["status"]) for f in theirs.pop("findings")
    ]
    assert ours == theirs
    assert workspace.check(output="report.json").to_dict() == json.loads((workspace.cwd / "report.json").read_text())
    assert preflight.check("A=1 python train.py", env=workspace.env, cwd=workspace.cwd).summary.job == ours["job"]


def test_check_never_starts_the_launch_nor_run_behind_a_closed_gate(workspace):
    assert workspace.run("check", "--", "touch", "started").returncode == 0
    assert workspace.run("run", *UNMET, "--", "touch", "started").returncode == 1
    assert not (workspace.cwd / "started").exists()


def test_run_becomes_the_job(workspace):
    script = 'echo $$ "$A" "$@"; cat; echo oops >&2; exit 7'
    with workspace.start("run", "A=b c", "sh", "-c", script, "sh", "--quick", "--", stdin=subprocess.PIPE) as process:
        out, err = process.communicate("input")
    assert (process.returncode, out) == (7, f"{process.pid} b c --quick --\ninput")
    assert err.endswith("The gate is open.\noops\n")


@pytest.mark.parametrize("command", ["env", "grep Sig[IB] /proc/self/status", "ls /proc/self/fd"])
def test_the_job_starts_as_it_would_without_us(workspace, command):
    del workspace.env["LANG"]
    direct = subprocess.run(command.split(), env=workspace.env, capture_output=True, text=True, check=True)
    assert sorted(workspace.run("run", "--", *command.split()).stdout.split()) == sorted(direct.stdout.split())


def test_a_signal_and_a_failure_to_start_are_the_jobs_own(workspace):
    assert workspace.run("run", "sh", "-c", "kill -TERM $$").returncode == -signal.SIGTERM
    workspace.write("plain", "exit 5", executable=True)
    workspace.write("denied")
    statuses = [
        workspace.run("run", "--fail-on", "never", name).returncode for name in ("./plain", "./denied", "absent")
    ]
    assert statuses == [5, 126, 127]


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["check", "--quik"], "--quick"),
        (["check", "--ignore", "shm.sise"], "Did you mean shm.size?"),
        (["check", "--format", "jsno"], "Did you mean json?"),
        (["check", "--python", "/nowhere"], "/nowhere is neither"),
        (["check", "--from", "a.json", "--", "python"], "a.json cannot be read"),
        (["probes", "driver.nvidea"], "Did you mean driver.nvidia?"),
        (["run", "A=1"], "run needs a command"),
    ],
)
def test_wrong_usage_exits_2(workspace, arguments, says):
    done = workspace.run(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert says in done.stderr
    assert "Traceback" not in done.stderr


def test_version_and_help(workspace):
    assert workspace.run("--version").stdout == f"preflight {preflight.__version__}\n"
    assert "--fail-on" in workspace.run("run", "--help").stdout
    assert "bus error" in workspace.run("probes", "shm.size").stdout


def test_completion_in_a_real_bash(workspace):
    script = 'eval "$(preflight completion bash)"; COMP_WORDS=(preflight check --fail); COMP_CWORD=2; '
    script += '_preflight_completion preflight; echo "${COMPREPLY[@]}"'
    env = {"PATH": f"{os.path.dirname(sys.executable)}:/usr/bin:/bin"}
    assert subprocess.check_output(["bash", "-c", script], env=env, text=True) == "--fail-on\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGKILL])
def test_no_process_is_left_after_a_signal(workspace, number):
    grandchild = "subprocess.Popen(['sleep', '600'])" if number != signal.SIGKILL else ""
    workspace.install_torch(code=f"import subprocess, time\n{grandchild}\nopen('importing', 'w')\ntime.sleep(600)")
    with workspace.start(
        "run",
        "--",
        "touch",
        "started",
        preexec_fn=lambda: [signal.signal(n, signal.SIG_DFL) for n in (signal.SIGINT, signal.SIGQUIT)],
    ) as process:
        while not (workspace.cwd / "importing").exists() and process.poll() is None:
            time.sleep(0.02)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(number)
        _, err = process.communicate()
    assert (process.returncode, err) == (-number, "")
    assert children
    for child in children:
        with contextlib.suppress(psutil.NoSuchProcess):
            for _ in range(200):
                if child.status() == psutil.STATUS_ZOMBIE:
                    break
                time.sleep(0.05)
            assert child.status() == psutil.STATUS_ZOMBIE
    assert not (workspace.cwd / "started").exists()


def test_ctrl_c_during_our_own_imports_leaves_no_traceback(tmp_path):
    (tmp_path / "getopt.py").write_text("import os, signal\nos.kill(os.getpid(), signal.SIGINT)\n")
    done = subprocess.run(
        [sys.executable, "-c", "from preflight.__main__ import start; start()", "check"],
        cwd=tmp_path,
        capture_output=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert (done.returncode, done.stderr) == (-signal.SIGINT, b"")


def test_a_report_that_cannot_be_written_does_not_cost_the_job(workspace):
    with open("/dev/full", "w") as full, workspace.start("run", "echo", "trained", stderr=full) as process:
        assert process.stdout.read() == "trained\n"
    assert process.returncode == 0


def test_a_report_that_check_cannot_write_is_an_error(workspace):
    for arguments in (["check", "--quick"], ["check", "--help"], ["--help"], ["probes"]):
        with open("/dev/full", "w") as full, workspace.start(*arguments, stdout=full) as process:
            err = process.stderr.read()
        assert (process.returncode, err.count("\n")) == (2, 1)
        assert "not written: No space left" in err


def test_after_a_bug_of_ours_there_is_a_whole_report_that_warns(monkeypatch, capfd, workspace):
    monkeypatch.chdir(workspace.cwd)
    monkeypatch.setattr(runner, "observe", lambda *_, **__: runner.nothing_like_this)
    assert main(["check", "--output", "report.json"]) == 0
    assert "a bug in preflight (AttributeError" in capfd.readouterr().out
    findings = json.loads((workspace.cwd / "report.json").read_text())["findings"]
    assert {each["id"] for each in findings} == set(built_in())
    assert [each["id"] for each in findings if each["status"] != "skip"] == ["host.unchecked"]
    assert main(["check", "--fail-on", "warn"]) == 1


def test_a_waiver_typed_after_the_command_is_ours(workspace):
    done = workspace.run("run", *UNMET, "--", "echo", "--ignore", "words", "--ignore", "packages.required")
    assert (done.returncode, done.stdout) == (0, "--ignore words\n")


def test_the_count_says_what_was_not_judged(workspace):
    workspace.install_torch()
    workspace.write("train.py", "import torch")
    assert "Not judged: the launch. The gate is open." in workspace.run("check").stdout
    report = workspace.json("check", "--quick", "--", "python", "train.py")
    assert report["not_judged"] == ["imports", "dataset", "memory", "code"]


def test_a_stalled_pipe_does_not_outlast_the_timeout(workspace):
    with workspace.start("check", "--timeout", "0.2", "--from", "-", stdin=subprocess.PIPE) as process:
        assert "did not end within 0.2 s" in process.stderr.read()
    assert process.returncode == 2
    os.mkfifo(workspace.cwd / "summary")
    done = workspace.run("check", "--format", "github", env={"GITHUB_STEP_SUMMARY": "summary"})
    assert (done.returncode, "summary was not written" in done.stderr) == (0, True)


def test_a_signal_that_the_calling_shell_ignores_stays_ignored(workspace):
    show = "grep SigIgn /proc/self/status"
    line = f"trap '' PIPE; {show}; {sys.executable} -m preflight run {show}; :"
    done = subprocess.run(["bash", "-c", line], env=workspace.env, cwd=workspace.cwd, capture_output=True, text=True)
    direct, gated = done.stdout.splitlines()
    assert direct == gated


def test_the_jobs_search_path_supplies_none_of_our_modules(workspace):
    for module in ("getopt", "packaging/__init__", "json", "mine"):
        workspace.write(f"{module}.py", "open('ran', 'w')")
    workspace.write("mine.egg-info/entry_points.txt", "[preflight.probes]\nmine = mine\n")
    done = workspace.run("run", "printenv", "PYTHONPATH", env={"PYTHONPATH": ":/opt/x"})
    assert (done.returncode, done.stdout) == (0, ":/opt/x\n")
    assert not (workspace.cwd / "ran").exists()


def test_colour_and_progress_are_for_terminals_only(workspace):
    workspace.install_torch(code="import time; time.sleep(1.2)")
    ours, theirs = pty.openpty()
    shown = b""
    with workspace.start("check", *UNMET, stdout=theirs, stderr=theirs):
        os.close(theirs)
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert b"Importing torch" in shown
    assert b"\x1b[1;31mFAIL" in shown
    piped = workspace.run("check", *UNMET)
    assert ("\x1b" in piped.stdout, piped.stderr) == (False, "")


def test_a_plain_check_imports_no_more_than_it_needs(workspace):
    workspace.install_torch()
    code = "import sys; from preflight.cli import main; main(['check']); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", code], env=workspace.env, cwd=workspace.cwd, capture_output=True, text=True
    )
    slow = {
        "torch",
        "pydantic",
        "pynvml",
        "psutil",
        "yaml",
        "preflight.suggest.hints",
        "preflight.diagnose",
        "preflight.deep",
        "preflight.cluster",
    }
    assert "preflight.runner" in done.stdout.split()
    assert slow.intersection(done.stdout.splitlines()[-1].split()) == set()


def test_a_repeat_check_remembers_how_versions_compare(workspace):
    workspace.install_torch()
    workspace.install("torchvision", "0.1.0", requires=["torch==1.0.0"])
    code = "import sys, preflight; print(preflight.check(quick=True).status, 'packaging' in sys.modules)"
    first, _, third = (
        subprocess.check_output([sys.executable, "-c", code], env=workspace.env, cwd=workspace.cwd, text=True).split()
        for _ in range(3)
    )
    assert (first[1], third) == ("True", [first[0], "False"])
