"""What the text of a user's Python script suggests. It is searched, never run."""

from __future__ import annotations

import ast
import os
import re
import sys
import warnings
from functools import cached_property

from preflight.messages.phrases import MIB

_IMPORT = r"^[ \t]*(?:from[ \t]+(\.|\w+\b)[\w.]*[ \t]+import\b|import[ \t]+([\w., \t]+))"
_STACK = (
    "torch|torch_npu|torchvision|transformers|accelerate|datasets|evaluate|peft|trl|deepspeed|unsloth|bitsandbytes"
    "|flash_attn|cut_cross_entropy|liger_kernel|huggingface_hub|safetensors|numpy|pandas|sklearn|tqdm|yaml|wandb"
    # Python 3.9 cannot list its standard library.
    "|__future__|argparse|collections|copy|dataclasses|functools|itertools|json|logging|math|os|pathlib|random|re|sys"
    "|time|typing|warnings"
)
_PROVIDES_FILES = (
    r"_download\(|urlretrieve|subprocess|os\.system"
    r"|(exists|isdir|isfile)\([\w.]*(resume_from|model_name|data_path|train_file)"
)
#: These choose a device by themselves, so a script that imports one need not name any.
_PLACES_TENSORS = {"torch_npu", "transformers", "accelerate", "peft", "trl", "deepspeed", "unsloth", "bitsandbytes"}
_NAMES_A_DEVICE = r"(?i)cuda|[nh]ccl|device|accelerator|distributed|\.to\(|(?<![a-z])[gn]pu"
_PATH_VALUE = r"\w+\.(resume_from|model_name|data_path|dataset_name|train_file|validation_file|eval_data_path)\w*"
_BUILDS_A_PATH = rf"(/\{{|join\([^()\n]*|[/+] *|\w\[|\.get\(){_PATH_VALUE}|{_PATH_VALUE}( *[/+]|\}}[/.])"
_STANDARD = frozenset(getattr(sys, "stdlib_module_names", ()))
_MOST_LENGTH = 2 * MIB
#: A syntax tree takes up to 600 times the memory of its text.
_MOST_PARSED_LENGTH = 2**18


class PythonSource:
    def __init__(self, text: str = "") -> None:
        self.text = text
        self.imports = {
            name
            for found in re.finditer(_IMPORT, text, re.MULTILINE)
            for name in ([found[1]] if found[1] else re.findall(r"(?:^|,)\s*(\w+)", found[2]))
        }
        #: It imports only libraries that we know, so whatever it does to its flags is in this text.
        self.whole = self.imports_only_known()

    def imports_only_known(self, *further: str) -> bool:
        """Each import is of the standard library, a well-known one, or one of `further`."""
        return bool(self.imports) and all(re.fullmatch(_STACK, name) for name in self.imports - _STANDARD - {*further})

    @cached_property
    def tree(self) -> ast.Module | None:
        """None where it does not parse. The job's Python may be newer than ours."""
        text = self.text
        if len(text) > _MOST_PARSED_LENGTH:
            # Such a file is mostly data, and its imports stand above that. The call stands for the unread rest.
            end = text.find("\n\n", text.rfind("\nimport ", 0, _MOST_PARSED_LENGTH) + 1, _MOST_PARSED_LENGTH)
            text = text[: end + 1] + "unread()"
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return ast.parse(text)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None

    def mentions(self, pattern: str) -> bool:
        return re.search(pattern, self.text) is not None

    def defines(self, name: str) -> bool:
        """It declares or assigns a setting of this name, so the trainer's own meaning and default may not hold."""
        return self.mentions(rf"\b{name}\b *(: *[\w\[\], |.]+)?=[^=]|--{name}\b|setattr\(\w*args")

    @property
    def _uses_plain_torch(self) -> bool:
        return self.whole and self.mentions(r"\btorch\.\w") and not self.imports & _PLACES_TENSORS

    @property
    def keeps_to_the_cpu(self) -> bool:
        return self._uses_plain_torch and not self.mentions(_NAMES_A_DEVICE)

    @property
    def falls_back_on_the_cpu(self) -> bool:
        chooses = self.mentions(r"\.is_available\(\)") and self.mentions("[\"']cpu[\"']")
        return self._uses_plain_torch and chooses and not self.mentions(r"[nh]ccl|\.(cuda|npu|set_device)\(")

    @property
    def backend(self) -> str | None:
        """The backend that it gives to init_process_group, where it shows no sign of choosing another."""
        named = set(re.findall(r"""init_process_group\(\s*(?:backend\s*=\s*)?["']([nh]ccl)["']\s*[,)]""", self.text))
        return named.pop() if len(named) == 1 and not self.mentions(r"(?i)gloo|\.is_available\(") else None

    @cached_property
    def has_own_parser(self) -> bool:
        return self.mentions(r"add_argument\(|click\.option\(|[fF]ire\(|typer\.")

    def reinterprets(self, name: str) -> bool:
        """Its own parser takes this flag, and it does not hand the value on under the same name."""
        own = self.mentions(rf"--{name.replace('_', '[-_]')}\b") or not self.mentions("HfArgumentParser|TrlParser")
        return self.has_own_parser and own and not self.mentions(rf"\b{name} *= *\w+\.{name} *[,)\n]")

    @property
    def takes_paths_as_given(self) -> bool:
        builds_paths = self.has_own_parser and self.mentions(_BUILDS_A_PATH)
        return self.whole and not builds_paths and not self.mentions(_PROVIDES_FILES)


def read_source(path: str) -> PythonSource:
    if not os.path.isfile(path):
        return PythonSource()
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            text = file.read(_MOST_LENGTH + 1)
    except OSError:
        return PythonSource()
    return PythonSource(text if len(text) <= _MOST_LENGTH else "")
