"""axolotl turns on a device's features from its own config, before transformers sees any of them."""

from __future__ import annotations

import re
from typing import Any

from . import events
from .events import order
from .no_device import DEVICE_OPTIMIZER, set_aside
from .patching import after_import, wrap

_HALF_PRECISION = ("bf16", "fp16", "bfloat16", "float16", "fp8", "tf32")
_QUANTIZATION = ("load_in_4bit", "load_in_8bit")
#: axolotl turns these on by itself, unless the config mentions them.
_LORA_KERNELS = ("lora_mlp_kernel", "lora_qkv_kernel", "lora_o_kernel")
#: Keys of the config, by the name under which the report lists what they turn on.
_FOR_A_DEVICE = {
    "deepspeed": r"deepspeed",
    "fsdp": r"fsdp\w*|dp_\w+_size",
    "torch_compile": r"torch_compile\w*",
    "flash_attention_2": r"flash_attention|flash_attn_\w+",
    "use_liger_kernel": r"liger_\w+",
    "triton": r"lora_\w+_kernel|cut_cross_entropy",
    "offloading": r"activation_offloading",
    "parallelism": r"\w+_parallel_size",
}
_DEVICE_PLUGIN = re.compile(r"axolotl\.integrations\.(liger|cut_cross_entropy|kernels)\.")


def _feature_of(key: str, value: Any) -> str | None:
    """What this key turns on, if only a device can do that."""
    if key == "attn_implementation":
        return None if value in ("sdpa", "eager") else str(value)
    other_kernel = key if re.fullmatch(r"(?!sdp|eager)\w+_attention", key) else None
    return next((feature for feature, keys in _FOR_A_DEVICE.items() if re.fullmatch(keys, key)), other_kernel)


def _without_a_device(config: Any) -> None:
    for key, value in list(config.items()):
        feature = _feature_of(key, value)
        if feature:
            del config[key]
            if value and (value is True or value != 1):  # A parallel size of 1 turns nothing on.
                set_aside(feature)
    if any(map(config.get, _HALF_PRECISION)):
        set_aside("half precision")
    if any(map(config.get, _QUANTIZATION)):
        set_aside("quantization")
    if config.get("adapter") == "qlora" and config.get("load_in_4bit"):
        config["adapter"] = "lora"
    config.update(dict.fromkeys((*_HALF_PRECISION, *_QUANTIZATION, *_LORA_KERNELS), False))
    if DEVICE_OPTIMIZER.search(str(config.get("optimizer"))):
        set_aside(config["optimizer"])
        config["optimizer"] = "adamw_torch"


def _prepare_plugins(original: Any, config: Any, *args: Any, **kwargs: Any) -> Any:
    """The first function to get the config with the command line's overrides."""
    events.enter("arguments")
    if order.device_is_missing:
        with events.own_work():
            for plugin in [each for each in config.get("plugins") or () if _DEVICE_PLUGIN.match(str(each))]:
                set_aside("use_liger_kernel" if "liger" in plugin else "triton")
                config["plugins"].remove(plugin)
            _without_a_device(config)
    return original(config, *args, **kwargs)


def install() -> None:
    after_import("axolotl.cli.config", lambda module: wrap(module, "prepare_plugins", _prepare_plugins))
