"""Megatron-LM, MindSpeed-LLM and MindFormers do not build on transformers. They stop after their arguments."""

from __future__ import annotations

import inspect
from typing import Any, NoReturn

from . import events, failures
from .events import order
from .patching import after_import, wrap


def _arguments_are_valid(*args: Any, **kwargs: Any) -> NoReturn:
    failures.say_what_was_read()
    events.stop("stopped", after="arguments")


def _parse_args(original: Any, *args: Any, **kwargs: Any) -> Any:
    events.enter("arguments")
    parsed = original(*args, **kwargs)
    if order.world:
        parsed.world_size = order.world  # The parallel sizes must divide the real job's ranks, not ours.
        events.emit("true_world")
    else:
        events.changed("ranks")
    return parsed


def _initialize_megatron(original: Any, *args: Any, **kwargs: Any) -> Any:
    if "allow_no_cuda" in inspect.signature(original).parameters:
        kwargs["allow_no_cuda"] = True
    return original(*args, **kwargs)


def _patch_config(module: Any) -> None:
    def read(original: Any, *args: Any, **kwargs: Any) -> Any:
        events.enter("arguments")
        return original(*args, **kwargs)

    wrap(getattr(module, "MindFormerConfig", None), "__init__", read)


def _patch_context(module: Any) -> None:
    """`build_context` sets up the device. Newer releases validate the config first."""

    def validate(original: Any, *args: Any, **kwargs: Any) -> NoReturn:
        original(*args, **kwargs)
        _arguments_are_valid()

    if hasattr(module, "execute_validator"):
        wrap(module, "execute_validator", validate)
    else:
        wrap(module, "build_context", _arguments_are_valid)


def install() -> None:
    for package in ("megatron", "megatron.training"):
        after_import(f"{package}.arguments", lambda module: wrap(module, "parse_args", _parse_args))
        after_import(f"{package}.initialize", lambda module: wrap(module, "initialize_megatron", _initialize_megatron))
        # It is called right after validate_args, and so also after the checks that MindSpeed wraps around that.
        after_import(
            f"{package}.global_vars", lambda module: wrap(module, "set_global_variables", _arguments_are_valid)
        )
    after_import("mindformers.tools.register.config", _patch_config)
    after_import("mindformers.core.context.build_context", _patch_context)
