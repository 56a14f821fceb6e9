import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.fakes.drivers import compile_library
from tests.fakes.environments import found, problems

TORCH = """\
import os
import helper
everything = dict(os.environ)
os.environ.get("FAKE_SWITCH")
"""


@pytest.fixture
def remembered(workspace):
    workspace.install_torch(code=TORCH)
    workspace.install("helper", "1.0")
    workspace.write(workspace.root / "libraries/libother.so")
    workspace.env["LD_LIBRARY_PATH"] = str(workspace.root / "libraries")
    workspace.settle()
    assert workspace.check().summary.imports == "real"
    assert workspace.check().summary.imports == "remembered"
    return workspace


@pytest.mark.parametrize(
    "change",
    [
        lambda w: w.write(w.site / "helper/__init__.py", "changed = True"),
        lambda w: w.install("unrelated", "1.0"),
        lambda w: w.write(w.site / "helper-1.0.dist-info/METADATA", "Version: 1.1"),
        lambda w: w.write(w.site / "extra.pth", "# nothing"),
        lambda w: w.write(w.root / "libraries/libcudnn.so.9"),
        lambda w: w.env.update(LD_LIBRARY_PATH="/usr/lib"),
        lambda w: w.env.update(PYTHONPATH=str(w.home)),
        lambda w: w.env.update(CUDA_VISIBLE_DEVICES="1"),
        lambda w: w.env.update(FAKE_SWITCH="1"),
    ],
)
def test_a_success_is_forgotten_when_anything_that_steers_it_changes(remembered, change):
    change(remembered)
    assert remembered.check().summary.imports == "real"


def test_it_is_forgotten_when_a_file_is_swapped_with_its_size_and_time_kept(remembered):
    path = remembered.site / "torch/__init__.py"
    before = path.stat()
    path.write_text("1/0".ljust(before.st_size))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert found(remembered.check(), "packages.import").status == "fail"


def test_it_is_forgotten_when_a_loaded_library_changes(workspace, compiler):
    library = compile_library(workspace.root / "native/libkernels.so", "int f(void) { return 1; }")
    workspace.install_torch(code=f"import ctypes; ctypes.CDLL({str(library)!r})")
    workspace.settle()
    assert [workspace.check().summary.imports for _ in range(2)] == ["real", "remembered"]
    library.write_bytes(b"damaged")
    assert found(workspace.check(), "packages.import").status == "fail"


def test_it_outlasts_what_does_not_matter_and_stores_no_value(remembered):
    remembered.write(remembered.site / "__pycache__/x.pyc")
    remembered.write("train.log")
    assert remembered.check(env={"SLURM_JOB_ID": "7", "OLDPWD": "/x"}).summary.imports == "remembered"
    remembered.check(env={"FAKE_SWITCH": "a-secret-value"})
    assert not any(b"a-secret-value" in path.read_bytes() for path in remembered.cache.iterdir())
    assert not list(remembered.site.glob("*/__pycache__"))


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data.replace(b"torch", b"tarch")]
)
def test_a_damaged_cache_is_only_a_miss(remembered, damage):
    for path in remembered.cache.iterdir():
        path.write_bytes(damage(path.read_bytes()))
    assert [remembered.check().summary.imports for _ in range(2)] == ["real", "remembered"]


@pytest.mark.parametrize("folder", ["/proc/none", "/dev/null/cache"])
def test_a_cache_that_cannot_be_written_changes_no_finding(remembered, folder):
    report = remembered.check(cache_dir=folder)
    assert (report.summary.imports, problems(report), found(report, "host.unchecked").status) == ("real", {}, "pass")


def test_many_checks_share_one_cache(workspace):
    workspace.install_torch()
    workspace.settle()
    with ThreadPoolExecutor(8) as pool:
        assert [problems(report) for report in pool.map(lambda _: workspace.check(), range(8))] == [{}] * 8
    assert workspace.check().summary.imports == "remembered"
    assert not [path for path in workspace.cache.iterdir() if path.suffix]


@pytest.mark.parametrize(
    ("code", "says"),
    [
        (
            "raise ImportError('libcudnn.so.9: cannot open shared object file')",
            "fails in torch 2.8.0+cu128: ImportError: libcudnn",
        ),
        ("import os, signal; os.kill(os.getpid(), signal.SIGBUS)", "killed by SIGBUS"),
        ("import os; os._exit(0)", "exited with status 0"),
        ("raise SystemExit('no')", "SystemExit: no"),
        ("import absent_module", "No module named 'absent_module'"),
    ],
)
def test_a_failure_is_named_and_never_remembered(workspace, code, says):
    workspace.install_torch(code=code)
    workspace.settle()
    for report in (workspace.check(), workspace.check()):
        assert (report.summary.imports, problems(report)) == ("real", {"packages.import": "fail"})
        assert says in found(report, "packages.import").message
    assert problems(workspace.check(quick=True)) == {}


def test_an_import_that_hangs_warns_and_one_that_chatters_or_forks_passes(workspace):
    workspace.install_torch(code="import time; time.sleep(600)")
    assert problems(workspace.check(timeout=1.5)) == {"packages.import": "warn"}
    workspace.install_torch(code="import subprocess; print('x' * 300000); subprocess.Popen(['sleep', '600'])")
    assert found(workspace.check(), "packages.import").status == "pass"


def test_a_submodule_is_found_though_its_lazy_package_has_no_attribute_for_it(workspace):
    swap = "import sys\nfrom . import cli\nlazy = sys.modules[__name__] = type(sys)(__name__)\n"
    workspace.install_torch(cuda=None)
    workspace.install("peft", "0.17.0", f"{swap}lazy.__path__, lazy.__spec__ = __path__, __spec__")
    workspace.write(workspace.site / "peft/cli.py", "def start(): pass")

    def status(call):
        workspace.write("train.py", f"import torch\nfrom peft.cli import start\n{call}")
        return found(workspace.check("python", "train.py"), "packages.import").status

    assert (status("start()"), status("from peft.cli import stop")) == ("pass", "fail")


def test_the_real_error_is_found_behind_a_lazy_module(workspace):
    workspace.install_torch()
    workspace.install("torchvision", "0.23.0", "raise RuntimeError('operator nms does not exist')")
    lazy = "try:\n    import torchvision\nexcept Exception as error:\n    raise ImportError('see above') from error"
    workspace.install("transformers", "4.57.1", files={"transformers/trainer.py": lazy})
    message = found(workspace.check(), "packages.import").message
    assert (
        message
        == "`import transformers.trainer` fails in torchvision 0.23.0: RuntimeError: operator nms does not exist."
    )


def test_a_broken_trainer_fails_only_if_it_is_the_only_one(workspace):
    workspace.install_torch()
    workspace.install("verl", "0.7.0", "1/0")
    assert problems(workspace.check()) == {"packages.import": "fail"}
    workspace.install("openrlhf", "0.9.0", files={"openrlhf/trainer.py": ""})
    assert problems(workspace.check()) == {"packages.import": "warn"}


def test_a_broken_optional_package_warns_and_does_not_touch_a_job_without_it(workspace):
    workspace.install_torch()
    workspace.install("deepspeed", "0.17.6", "1/0")
    workspace.write("train.py", "import torch")
    assert problems(workspace.check()) == {"packages.import": "warn"}
    assert problems(workspace.check("python", "train.py")) == {}


@pytest.mark.parametrize(
    ("code", "change"),
    [
        ("open(HERE + '/table.json').read()", lambda w: w.write(w.site / "torch/table.json", "changed")),
        ("open(HERE + '/link').read()", lambda w: (w.site / "torch/link").unlink()),
        ("os.path.exists(HERE + '/absent')", lambda w: w.write(w.site / "torch/lib/../absent")),
        ("os.path.exists('relative')", lambda w: w.write("relative")),
        ("os.listdir(HERE + '/lib')", lambda w: w.write(w.site / "torch/lib/new")),
        ("from . import version", lambda w: w.write(w.site / "torch/version/__init__.py")),
        ("os.environ.copy().get('FAKE_SWITCH')", lambda w: w.env.update(FAKE_SWITCH="1")),
    ],
)
def test_it_is_forgotten_when_anything_that_the_import_looked_at_changes(workspace, code, change):
    workspace.install_torch(code=f"import os\nHERE = os.path.dirname(__file__)\n{code}")
    workspace.write(workspace.site / "torch/table.json", "{}")
    (workspace.site / "torch/link").symlink_to("table.json")
    workspace.settle()
    assert [workspace.check().summary.imports for _ in range(2)] == ["real", "remembered"]
    change(workspace)
    assert workspace.check().summary.imports == "real"


def test_it_outlasts_new_bytecode_in_a_folder_that_the_import_listed(workspace):
    workspace.install_torch(code="import os\nos.listdir(os.path.dirname(__file__) + '/__pycache__')")
    workspace.write(workspace.site / "torch/__pycache__/old.pyc")
    workspace.settle()
    assert workspace.check().summary.imports == "real"
    workspace.write(workspace.site / "torch/__pycache__/new.pyc")
    assert workspace.check().summary.imports == "remembered"


def test_launches_that_take_turns_each_keep_their_import(remembered):
    turns = [remembered.check(env={"FAKE_SWITCH": value}).summary.imports for value in "abcabc"]
    assert turns == ["real"] * 3 + ["remembered"] * 3


def test_a_folder_that_the_import_makes_may_be_gone_but_not_blocked(workspace):
    workspace.install_torch(code="import os; os.makedirs('logs', exist_ok=True)")
    workspace.settle()
    workspace.check()
    (workspace.cwd / "logs").rmdir()
    assert workspace.check().summary.imports == "remembered"
    workspace.write("logs")
    assert problems(workspace.check()) == {"packages.import": "fail"}


@pytest.mark.parametrize(("on_refusal", "expected"), [("pass", {}), ("raise", {"packages.import": "warn"})])
def test_a_package_reaches_no_server_as_it_is_imported(workspace, on_refusal, expected):
    with socket.create_server(("127.0.0.1", 0)) as server:
        download = f"try:\n    socket.create_connection({server.getsockname()})\nexcept OSError:\n    {on_refusal}"
        workspace.install_torch()
        workspace.install("kernels", "1.0", f"import socket\n{download}")
        workspace.write("train.py", "import torch, kernels")
        assert problems(workspace.check("python", "train.py")) == expected
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_second_import_of_a_package_that_failed_half_way_is_no_second_fault(workspace):
    registers_once = "import sys\nassert not hasattr(sys, 'registered'), 'registered twice'\nsys.registered = True\n"
    workspace.install_torch(code=f"{registers_once}import backend")
    workspace.install("backend", "1.0", "raise ImportError('libbackend.so: cannot open shared object file')")
    workspace.install("peft", "0.17.0", "import torch")
    workspace.write("train.py", "import torch\nimport peft")
    (finding,) = workspace.check("python", "train.py").blocking
    assert "libbackend.so" in finding.message


def test_another_package_s_refused_connection_excuses_no_failure(workspace):
    ask = "def ask():\n    try:\n        socket.gethostbyname('a.invalid')\n    except OSError:\n        pass\n"
    in_a_thread = "thread = threading.Thread(target=ask)\nthread.start()\nthread.join()"
    workspace.install_torch(code=f"import socket, threading\n{ask}{in_a_thread}")
    workspace.install("peft", "0.17.0")
    workspace.write("train.py", "import torch\nfrom peft import Absent")
    assert problems(workspace.check("python", "train.py")) == {"packages.import": "fail"}
