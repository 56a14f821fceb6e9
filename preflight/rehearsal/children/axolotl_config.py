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
_FOR_A_DEVICE = re.compile(
    r"deepspeed|fsdp\w*|torch_compile|\w+_attention|attn_implementation|flash_attn_\w+|liger_\w+|cut_cross_entropy"
    r"|lora_\w+_kernel|activation_offloading|\w+_parallel_size|dp_\w+_size"
)
_DEVICE_PLUGIN = re.compile(r"axolotl\.integrations\.(liger|cut_cross_entropy|kernels)\.")


def _without_a_device(config: Any) -> None:
    for name in [name for name in config if _FOR_A_DEVICE.fullmatch(name) and config[name] != "sdpa"]:
        if config.pop(name):
            set_aside(name)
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
                set_aside(plugin.split(".")[2])
                config["plugins"].remove(plugin)
            _without_a_device(config)
    return original(config, *args, **kwargs)


def install() -> None:
    after_import("axolotl.cli.config", lambda module: wrap(module, "prepare_plugins", _prepare_plugins))
