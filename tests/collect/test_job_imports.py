import glob
import json
import os

import pytest

from preflight.collect.packages import frameworks
from tests.fakes.drivers import compile_library, nvidia_driver
from tests.fakes.environments import Workspace, found, problems

RUNS = "open('ran', 'w')\n"


@pytest.fixture
def judged(workspace):
    workspace.install_torch()
    workspace.install("broken", "1.0", "raise RuntimeError('broken')")
    workspace.install("fine", "1.0", "present = 1")

    def judged(script, *command, **files):
        workspace.write("train.py", f"import torch\n{script}\n{RUNS}")
        for path, text in files.items():
            workspace.write(path.replace("__", "/", 1) + ".py", f"{text}\n{RUNS}")
        report = workspace.check(*(command or ("python", "train.py")))
        assert not (workspace.cwd / "ran").exists()
        return problems(report)

    return judged


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("import os, json, fine\nfrom fine import present", {}),
        ("import broken", {"packages.import": "fail"}),
        ("from fine import removed", {"packages.import": "fail"}),
        ("import nowhere", {"packages.missing": "fail"}),
        ("import sys\nsys.path.insert(0, '..')\nimport nowhere", {"packages.missing": "warn"}),
        ("import fine\nfine.removed = 1\nfrom fine import removed", {"packages.import": "warn"}),
        ("try:\n    import broken\nexcept Exception:\n    pass", {}),
        ("if False:\n    import nowhere\ndef later():\n    import broken", {}),
        ("import nowhere\nthis is not Python that we can parse", {"launch.python-syntax": "fail"}),
        ("import os\nos.environ['PYTORCH_CUDA_ALLOC_CONF'] = 'a=b'", {"env.allocator": "warn"}),
    ],
)
def test_only_what_a_script_imports_at_its_top_counts(judged, script, expected):
    assert judged(script) == expected


def test_the_users_own_modules_are_read_and_never_run(judged):
    assert judged("import helpers", helpers="import fine") == {}
    assert judged("from lib.data import load", lib__data="from .more import x", lib__more="import broken") == {
        "packages.import": "fail"
    }


def test_a_module_after_dash_m_is_read_and_never_run(judged, workspace):
    workspace.install("tool", "1.0", files={"tool/fit.py": f"import torch\nimport broken\n{RUNS}"})
    assert judged("", "python", "-m", "tool.fit") == {"packages.import": "fail"}
    assert judged("", "python", "-m", "train") == {}
    assert judged("", "python", "-m", "nowhere") == {"packages.missing": "fail"}


def test_a_module_that_only_an_import_hook_finds_is_not_missing(judged, workspace):
    hook = "import sys, importlib.machinery as m; sys.meta_path.append(type('F', (), {'find_spec': staticmethod("
    workspace.write(
        workspace.site / "hook.pth", hook + "lambda n, *_, m=m: m.ModuleSpec(n, None) if n == 'mine' else None)}))"
    )
    assert judged("import mine") == {}


def test_what_hides_an_installed_package(judged, workspace):
    assert judged("", torch____init__="") == {"packages.shadowed": "fail"}
    (workspace.cwd / "torch/__init__.py").unlink()
    assert judged("") == {}  # A folder without __init__.py hides nothing.


def test_a_trainers_checkout_is_how_it_is_meant_to_run(judged, workspace):
    workspace.install("mindspeed", "0.8.0", "1/0")
    assert judged("import mindspeed\nimport patched_in", mindspeed____init__="") == {"packages.missing": "warn"}


def test_two_versions_in_one_folder(judged, workspace):
    workspace.install("fine", "2.0")
    assert judged("import fine") == {"packages.duplicates": "warn"}
    assert judged("") == {}


def test_sizes_tell_whose_library_is_on_disk(judged, workspace):
    for name, content in (("nvidia-nccl-cu12", "twelve"), ("nvidia-nccl-cu13", "thirteen")):
        workspace.install(name, "2.27.3", files={"nvidia/nccl/lib/libnccl.so.2": content})
    assert judged("") == {"packages.duplicates": "warn"}
    workspace.write(workspace.site / "nvidia/nccl/lib/libnccl.so.2", "twelve")
    assert judged("") == {}


def test_no_framework_warns_and_a_missing_command_fails(workspace):
    assert problems(workspace.check()) == {"packages.missing": "warn"}
    workspace.install_torch()
    assert problems(workspace.check("no-such-command")) == {"packages.missing": "fail"}
    assert problems(workspace.check("swift", "sft", "--model", "a/b", "--dataset", "c/d"))["packages.missing"] == "fail"


def test_an_interpreter_that_does_not_start_is_the_one_finding(workspace):
    assert problems(workspace.check(env={"PYTHONHOME": "/nowhere"})) == {"packages.python": "fail"}


def test_symbols_are_looked_up_in_real_libraries(workspace, compiler):
    workspace.install_torch()
    names = [f"_ZN3c10{len(f'f{n}')}f{n}Ev" for n in range(300)]
    for library in ("libtorch_python.so", "libc10.so"):
        source = 'const char a[] = "\\0sm_90";' + "".join(f"void {name}(void) {{}}" for name in names)
        compile_library(workspace.site / "torch/lib" / library, source)
    workspace.install("flash-attn", "2.8.3", files={"flash_attn_2_cuda.so": ""})
    workspace.write("train.py", "import torch, flash_attn")

    def judged(*needed):
        declared = "".join(f"void {name}(void);" for name in needed) + "void _ZN2at4weakEv(void) __attribute__((weak));"
        calls = "".join(f"{name}();" for name in (*needed, "_ZN2at4weakEv"))
        compile_library(workspace.site / "flash_attn_2_cuda.so", f"{declared} void use(void) {{ {calls} }}")
        return found(workspace.check("python", "train.py", quick=True), "packages.extensions")

    assert judged(*names, "PyModule_Create2").status == "pass"
    finding = judged(*names, "_ZN3c104goneEv")
    assert finding.status == "fail"
    assert finding.message.endswith("torch lacks 1 symbol that it needs: _ZN3c104goneEv.")


@pytest.mark.parametrize("padding", [0, 2**20 - 9, 2**21])
def test_the_architecture_list_is_found_across_chunks(tmp_path, padding):
    (tmp_path / "binary").write_bytes(b"x" * padding + b"\0sm_%d\0\0sm_80 sm_90a compute_90\0more")
    assert frameworks.architectures(str(tmp_path / "binary")) == ("sm_80", "sm_90a", "compute_90")


def test_python_3_7_is_judged(tmp_path):
    pythons = glob.glob(os.path.expanduser("~/.pyenv/versions/3.7.*/bin/python")) + glob.glob("/usr/bin/python3.7")
    if not pythons:
        pytest.skip("needs Python 3.7")
    old = Workspace(tmp_path, pythons[0])
    old.install_torch("1.13.1", "11.7")
    old.install("fine", "1.0", "print(walrus := 1)")
    old.write("train.py", "import torch\nimport fine")
    report = old.check("python", "train.py")
    assert report.summary.versions["python"].startswith("3.7.")
    assert "SyntaxError" in found(report, "packages.import").message
    assert found(report, "host.unchecked").status == "pass"
    old.write("train.py", "print(walrus := 1)")
    assert found(old.check("python", "train.py"), "launch.python-syntax").status == "fail"


def test_the_scripts_own_order_is_kept(judged, workspace):
    workspace.install("early", "1.0", "import sys\nassert 'torch' not in sys.modules")
    workspace.write("first.py", "import early\nimport torch")
    assert judged("", "python", "first.py") == {}
    assert judged("import early") == {"packages.import": "fail"}


def test_a_vendored_library_is_not_judged_by_the_installed_one(judged, workspace):
    workspace.install("transformers", "4.57.1", "1/0")
    workspace.install("peft", "0.18.1", "import transformers")
    assert judged("import peft") == {"packages.import": "fail"}
    assert judged("import peft", transformers____init__="") == {}


def test_a_tokenizer_alone_does_not_make_a_gpu_job(workspace, compiler):
    workspace.install_torch(cuda=None)
    workspace.install("transformers", "4.57.1", "AutoTokenizer = Trainer = None")
    driver = nvidia_driver(workspace.root)
    for name, status in (("AutoTokenizer", "warn"), ("Trainer", "fail")):
        workspace.write("job.py", f"from transformers import {name}")
        assert problems(workspace.check("python", "job.py", env=driver)) == {"cuda.cpu-build": status}


def test_an_egg_is_installed(workspace):
    workspace.write(workspace.site / "flash_attn-2.7.4-py3.11-linux-x86_64.egg/EGG-INFO/PKG-INFO", "Version: 2.7.4\n")
    workspace.write(workspace.site / "easy-install.pth", "./flash_attn-2.7.4-py3.11-linux-x86_64.egg\n")
    assert found(workspace.check(require="flash-attn>=2.7"), "packages.required").status == "pass"


def test_an_interpreter_that_cannot_see_our_files_blocks_nothing(workspace):
    wrapper = workspace.write("python", f'#!/bin/sh\nexec {workspace.python} /unmounted"$2"', executable=True)
    report = workspace.check(python=wrapper)
    assert (report.gate_open, found(report, "packages.python").status) == (True, "warn")


def test_a_snapshot_keeps_no_value_of_an_unknown_flag(workspace):
    workspace.write("train.py")
    out = workspace.run(
        "snapshot", "--quick", "--", "torchrun", "--rdzv_id", "job7", "train.py", "--use_wandb", "0ff1ce0ff1ce"
    ).stdout
    assert json.loads(out)["facts"]["job"]["command"] == ["torchrun", "--rdzv_id", "job7", "--use_wandb"]
    assert "0ff1ce" not in out


def test_a_launcher_script_that_bash_is_given_need_not_be_on_the_path(workspace):
    workspace.write("msrun_launcher.sh")
    workspace.write("a.py")
    report = workspace.check("bash", "msrun_launcher.sh", "a.py --fast", "8", quick=True)
    assert [
        each.message for each in report.blocking if each.subject == "msrun_launcher.sh" or "PATH" in each.message
    ] == []
