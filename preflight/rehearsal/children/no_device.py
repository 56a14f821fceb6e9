"""For a job that is written for a device, on a machine that has none: sets aside what only a device can do."""

from __future__ import annotations

import os
import re
import sys
from typing import Any

from . import events
from .events import order
from .patching import after_import, do_nothing, library, wrap

#: Fields of a trainer's arguments, each with its value on the CPU.
_ON_THE_CPU: dict[str, object] = {
    **dict.fromkeys(("bf16", "fp16", "bf16_full_eval", "fp16_full_eval", "use_liger_kernel", "torch_compile"), False),
    **dict.fromkeys(("tf32", "deepspeed", "fsdp_config", "torch_compile_backend", "torch_compile_mode"), None),
    "ddp_backend": None,
    "fsdp": "",
}
DEVICE_OPTIMIZER = re.compile(r"8bit|4bit|paged|bnb|apex|npu|xla|anyprecision")
_DEVICE = re.compile(r"cuda|npu")
#: accelerate's launcher hands these to the ranks.
_SWITCHES = (
    "ACCELERATE_USE_DEEPSPEED",
    "ACCELERATE_USE_FSDP",
    "ACCELERATE_MIXED_PRECISION",
    "ACCELERATE_DYNAMO_BACKEND",
)


_features_set_aside: set[str] = set()


def set_aside(what: str) -> None:
    _features_set_aside.add(what)
    events.changed("device", what)


def for_loading(config: Any, options: dict[str, Any]) -> None:
    """Edits the keywords of `from_pretrained`, and the config if one is given."""
    if not order.device_is_missing:
        return
    if "flash" in str(options.get("attn_implementation")):
        set_aside(options.pop("attn_implementation"))
    for each in _with_sub_configs(config):
        for name in ("_attn_implementation_internal", "attn_implementation", "llm_attn_implementation"):
            if "flash" in str(vars(each).get(name)):
                set_aside(vars(each)[name])
                setattr(each, name, None)
        if vars(each).pop("quantization_config", None):
            set_aside("quantization")
        _in_full_precision(vars(each))
    for name in ("quantization_config", "load_in_4bit", "load_in_8bit"):
        if options.pop(name, None):
            set_aside("quantization")
    options.pop("device_map", None)
    _in_full_precision(options)


def _in_full_precision(fields: dict[str, Any]) -> None:
    """Most processors compute in half precision many times slower, and some operators not at all."""
    for name in ("dtype", "torch_dtype"):
        if str(fields.get(name)).endswith(("float16", "auto")):
            set_aside("half precision")
            # A config keeps a field that it does not know as text, and an old from_pretrained takes no text.
            is_text = isinstance(fields[name], str) and fields[name] != "auto"
            fields[name] = "float32" if is_text else library("torch").float32


def _with_sub_configs(config: Any) -> list[Any]:
    if not hasattr(config, "to_dict"):
        return []
    return [config, *(each for value in vars(config).values() for each in _with_sub_configs(value))]


def _training_arguments(original: Any, self: Any) -> Any:
    if getattr(self, "use_cpu", False) or getattr(self, "no_cuda", False):
        if _features_set_aside:
            events.stop("start_again")
        events.emit_once("meant_for_the_cpu")
        order.device_is_missing = False
    if not order.device_is_missing:
        return original(self)
    with events.own_work():
        for name, value in _ON_THE_CPU.items():
            if getattr(self, name, None):
                set_aside("half precision" if "16" in name else name)
                setattr(self, name, value)
        if DEVICE_OPTIMIZER.search(str(getattr(self.optim, "value", self.optim))):
            set_aside(str(getattr(self.optim, "value", self.optim)))
            self.optim, self.optim_args = "adamw_torch", None
        self.use_cpu = True
    return original(self)


def _without_vllm(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
    if getattr(self, "use_vllm", False):
        set_aside("vllm")
        self.use_vllm, self.vllm_mode = False, getattr(type(self), "vllm_mode", None)
    return original(self, *args, **kwargs)


def _argument_parser(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
    """A trainer's own arguments may act on `use_vllm` before the Trainer's are made."""
    original(self, *args, **kwargs)
    for kind in self.dataclass_types:
        if hasattr(kind, "use_vllm"):
            wrap(kind, "__post_init__", _without_vllm)


def _require_version(original: Any, requirement: str, *args: Any, **kwargs: Any) -> Any:
    name = re.split(r"[<>=!]", requirement)[0].strip().replace("-", "_").lower()
    if name not in order.device_packages or not order.device_is_missing:
        return original(requirement, *args, **kwargs)
    set_aside(name)
    return None


def _on_the_cpu(value: Any) -> Any:
    is_a_device = isinstance(value, (str, library("torch").device)) and _DEVICE.match(str(value))
    return "cpu" if is_a_device or type(value) is int else value


def _to(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
    if "device" in kwargs:
        kwargs["device"] = _on_the_cpu(kwargs["device"])
    return original(self, *map(_on_the_cpu, args[:1]), *args[1:], **kwargs)


def _init_process_group(original: Any, backend: Any = None, *args: Any, **kwargs: Any) -> Any:
    if backend and backend != "gloo":
        set_aside(str(backend))
    kwargs.pop("device_id", None)
    return original("gloo", *args, **kwargs)


def _asked(original: Any) -> Any:
    if "-packages/" not in sys._getframe(2).f_code.co_filename:
        events.emit_once("asked_for_devices")
    return original()


def _patch_torch(torch: Any) -> None:
    for owner in (torch.Tensor, torch.nn.Module):
        wrap(owner, "to", _to)
        wrap(owner, "cuda", lambda original, self, *args, **kwargs: self)
    for name in ("is_available", "device_count"):
        wrap(torch.cuda, name, _asked)
    for name in ("set_device", "synchronize"):
        wrap(torch.cuda, name, do_nothing)
    wrap(torch.distributed, "init_process_group", _init_process_group)


def install() -> None:
    if order.device_is_missing or order.device:
        # vLLM would load the whole model by itself, or call a server.
        after_import("transformers.hf_argparser", lambda m: wrap(m.HfArgumentParser, "__init__", _argument_parser))
        after_import("transformers.training_args", lambda m: wrap(m.TrainingArguments, "__post_init__", _without_vllm))
    if not order.device_is_missing:
        return
    for name in _SWITCHES:
        if os.environ.pop(name, "no").lower() not in ("no", "false"):
            set_aside("half precision" if "PRECISION" in name else name.rpartition("_")[2].lower())
    # Without a driver its import fails, and transformers imports it wherever it is installed.
    if order.hides_torch_npu:
        sys.modules["torch_npu"] = None  # type: ignore[assignment]
    after_import("torch", _patch_torch)
    after_import("transformers.utils.versions", lambda module: wrap(module, "require_version", _require_version))
    after_import(
        "transformers.training_args", lambda m: wrap(m.TrainingArguments, "__post_init__", _training_arguments)
    )
