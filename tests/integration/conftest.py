import os
import subprocess
import sys
from pathlib import Path

import pytest

#: Kept between runs, since each takes minutes to make.
KEPT_IN = Path(os.environ.get("TEST_ENVIRONMENTS") or Path(__file__).parents[2] / ".venv-integration")
PACKAGES = {
    "axolotl": ["torch==2.13.0", "axolotl==0.19.0"],
    "cuda": ["torch==2.14.1", "torchvision==0.29.1", "numpy"],
    "launchers": ["torch==2.13.0", "ms-swift==4.6.0", "accelerate==1.16.0", "deepspeed==0.19.5"],
    "llamafactory": ["torch==2.13.0", "llamafactory==0.9.5"],
    "mindformers": ["mindspore==2.7.1", "mindformers==1.7.0"],
    "ms": ["mindspore==2.7.1"],
    "npu": ["torch==2.13.0", "torch-npu==2.13.0", "numpy", "pyyaml"],
    "trl": ["torch==2.13.0", "trl==1.21.0", "peft==0.22.0"],
    "swift": ["torch==2.13.0", "ms-swift==4.6.0"],
}


@pytest.fixture(scope="session")
def environment():
    """Makes a virtual environment with the real packages of that name, and returns its folder."""

    def make(name):
        folder, pip_arguments = KEPT_IN / name, PACKAGES[name]
        record = folder / "installed.txt"
        if not record.exists() or record.read_text() != " ".join(pip_arguments):
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
            subprocess.run([folder / "bin/python", "-m", "pip", "install", "--quiet", *pip_arguments], check=True)
            record.write_text(" ".join(pip_arguments))
        return folder

    return make


@pytest.fixture
def swift(environment):
    return environment("swift")
