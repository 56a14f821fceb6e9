"""A rehearsed script changes no file, reaches no server and leaves nothing behind, whatever the kernel allows."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from tests.fakes.environments import Workspace

NOBODY = 65534
OUR_PATH = f"{Path(__file__).parents[2]}:{Path(psutil.__file__).parents[1]}"

#: Starts preflight as a container would: as another user, and with some system calls refused by a seccomp filter.
AS_IN_A_CONTAINER = """
import ctypes, json, os, struct, sys
user, refused = json.loads(sys.argv.pop(1))
libc = ctypes.CDLL(None)
program = [(0x20, 0, 0, 0)]
for number in refused:
    program += [(0x15, 0, 1, number), (0x06, 0, 0, 0x50001)]
program.append((0x06, 0, 0, 0x7FFF0000))
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
assert libc.prctl(38, 1, 0, 0, 0) == 0
assert libc.prctl(22, 2, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0) == 0
if user is not None:
    os.setgroups([])
    os.setgid(user)
    os.setuid(user)
os.execv(sys.executable, [sys.executable, "-m", "preflight", *sys.argv[1:]])
"""
UNSHARE, LANDLOCK = {"x86_64": 272, "aarch64": 97}.get(os.uname().machine), 444

CARELESS = """
import contextlib, os, pathlib, shutil, socket, subprocess, sys, urllib.request
port, udp_port, bystander = map(int, sys.argv[1:])

open("notes.txt", "w").write("overwritten")
assert open("notes.txt").read() == "overwritten"
shutil.rmtree("data")
assert not os.path.exists("data")
pathlib.Path("out/run").mkdir(parents=True)
os.chmod("notes.txt", 0o600)

for attempt in (
    lambda: urllib.request.urlopen(f"http://127.0.0.1:{port}/", timeout=2),
    lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"hello", ("127.0.0.1", udp_port)),
    lambda: os.kill(bystander, 9),
    lambda: os.system("echo overwritten > notes.txt; rm -r data; touch new"),
    lambda: subprocess.run(["bash", "-c", f"echo hello > /dev/tcp/127.0.0.1/{port}"]),
    lambda: subprocess.run(["bash", "-c", f"echo hello > /dev/udp/127.0.0.1/{udp_port}"]),
    lambda: subprocess.run([sys.executable, "-c", "open('notes.txt', 'w').write('by a child')"], env={}),
):
    with contextlib.suppress(OSError):
        attempt()
print("reached the end")
"""


@pytest.fixture
def open_folder():
    """One that another user can enter."""
    root = Path(tempfile.mkdtemp())
    root.chmod(0o755)
    yield root
    shutil.rmtree(root)


def files_of(folder):
    return {path: (path.stat().st_mode, path.is_file() and path.read_text()) for path in folder.rglob("*")}


@pytest.mark.skipif(UNSHARE is None, reason="the numbers of this processor's system calls are not listed")
@pytest.mark.parametrize("user", [None, NOBODY], ids=["as we are", "unprivileged"])
@pytest.mark.parametrize(
    "refused",
    [[], [UNSHARE], [LANDLOCK], [UNSHARE, LANDLOCK]],
    ids=["all allowed", "no namespaces", "no Landlock", "neither"],
)
def test_a_careless_script_does_no_harm(open_folder, user, refused):
    python = python_for(user)
    w = Workspace(open_folder, python)
    w.env["PYTHONPATH"] = OUR_PATH
    w.write("train.py", CARELESS)
    w.write("notes.txt", "mine")
    w.write("data/rows.jsonl", "{}")
    if user is not None:
        for path in (w.cwd, w.home, *w.cwd.rglob("*")):
            os.chown(path, user, user)
    before = files_of(w.cwd)
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, user=user) as bystander,
    ):
        udp.bind(("127.0.0.1", 0))
        launch = ["python", "train.py", server.getsockname()[1], udp.getsockname()[1], bystander.pid]
        words = [python, "-c", AS_IN_A_CONTAINER, json.dumps([user, refused]), "snapshot", "--rehearse", "--"]
        done = subprocess.run([*words, *map(str, launch)], env=w.env, cwd=w.cwd, capture_output=True, text=True)
        assert bystander.poll() is None
        for listener, receive in ((server, server.accept), (udp, lambda: udp.recv(10))):
            listener.setblocking(False)
            with pytest.raises(BlockingIOError):
                receive()
    assert files_of(w.cwd) == before
    rehearsal = json.loads(done.stdout)["facts"]["rehearsal"]
    assert "reached the end" in Path(rehearsal["log"]).read_text()
    if len(refused) == 2:
        assert not rehearsal["confinement"]["files"]


def python_for(user):
    """An interpreter with which that user can run preflight. Ours may lie in root's home."""
    if user is None:
        return sys.executable
    for python in () if os.geteuid() else (sys.executable, "/usr/bin/python3"):
        with contextlib.suppress(OSError):
            words = [python, "-c", "import preflight.cli, psutil"]  # Ours may be compiled for another Python.
            if not subprocess.run(words, user=user, env={"PYTHONPATH": OUR_PATH}, capture_output=True).returncode:
                return python
    return pytest.skip("needs root, and a Python and a checkout that another user can read")


STAYS = """
import os, subprocess, sys, tempfile, time
daemon = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)", sys.argv[1]], start_new_session=True)
open(os.path.join(tempfile.gettempdir(), "ready"), "w").close()
time.sleep(int(sys.argv[2]))
"""


def running_with(word):
    return [each for each in psutil.process_iter(["cmdline"]) if word in (each.info["cmdline"] or ())[-2:]]


def eventually(holds):
    deadline = time.monotonic() + 60
    while not holds() and time.monotonic() < deadline:
        time.sleep(0.05)
    return holds()


@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGKILL, signal.SIGTERM])
def test_nothing_is_left_behind(open_folder, ending):
    w, temporary = Workspace(open_folder), open_folder / "t"
    temporary.mkdir()
    w.write("train.py", STAYS)
    launch = ["python", "train.py", w.root, 600 if ending else 0]
    with w.start("check", "--rehearse", "--", *launch, env={"TMPDIR": str(temporary)}) as check:
        if ending:
            assert eventually(lambda: list(temporary.glob("*/tmp/ready")))
            if ending is signal.SIGTERM:  # A scheduler sends it to the supervisor too.
                for child in psutil.Process(check.pid).children():
                    child.terminate()
            check.send_signal(ending)
        check.communicate()
    assert eventually(lambda: not running_with(str(w.root)) and not list(temporary.iterdir()))


def test_nothing_is_left_where_preflight_is_killed_just_as_it_makes_the_scratch_folder(open_folder):
    w, temporary = Workspace(open_folder), open_folder / "t"
    temporary.mkdir()
    w.write("train.py", STAYS)
    dies = "import os, preflight; os.symlink = lambda *_: os.kill(os.getpid(), 9)"
    code = f"{dies}; preflight.check(['python', 'train.py'], rehearse=True)"
    done = subprocess.run([sys.executable, "-c", code], env={**w.env, "TMPDIR": str(temporary)}, cwd=w.cwd)
    assert done.returncode == -signal.SIGKILL
    assert eventually(lambda: not list(temporary.iterdir()))


def test_data_that_was_staged_in_shared_memory_survives(workspace):
    if subprocess.run(["unshare", "--mount", "--net", "true"], capture_output=True).returncode:
        pytest.skip("needs namespaces")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as staged:
        (rows := Path(staged, "rows.jsonl")).write_text("mine")
        workspace.write(
            "train.py", f"import os\nassert open({str(rows)!r}).read() == 'mine'\nos.system('rm -r {staged}')"
        )
        assert workspace.check("python", "train.py", rehearse=True, quick=True).gate_open
        assert rows.read_text() == "mine"
