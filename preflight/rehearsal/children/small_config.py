"""Makes a model's config small: fewer layers, and narrower ones. It goes by the names that configs give their sizes."""

from __future__ import annotations

import copy
import math
import re
from collections.abc import Iterator
from typing import Any

_DEPTHS = ("num_hidden_layers", "num_layers", "n_layer", "n_layers", "depth", "layers", "num_blocks")
_MORE_DEPTHS = ("encoder_layers", "decoder_layers", "num_decoder_layers")
#: The first that a config has is its width. Qwen2-VL's vision tower has `embed_dim`, and puts out `hidden_size`.
_WIDTHS = ("embed_dim", "hidden_size", "d_model", "n_embd", "width", "dim")
_HEADS = re.compile(r"(num_|n_|encoder_|decoder_)?(attention_)?heads?")
_KEY_VALUE_HEADS = re.compile(r".*(key_value|kv)_heads?|.*head_kv|multi_query_group_num|num_query_groups")
_OTHER_HEADS = re.compile(r".*(_n|num)_(\w+_)?heads|.*n_groups")
_FEED_FORWARD = re.compile(r".*(intermediate|ffn|d_ff|n_inner|mlp_dim|ff_dim).*")
_ANY_WIDTH = re.compile(r"(?!.*(head|rope|rotary|kv_|position|vocab)).*(hidden|dim|embd|width|d_model|d_ssm).*")
#: On the CPU, Mamba's scan holds the product of these for each token and head: gigabytes at their true values.
_MAMBA_SCAN = re.compile(r"(mamba_|ssm_)?(chunk_size|d_state|state_size)")
_LAYER_NUMBERS = re.compile(r".*(layer|index|idx|idxs|block).*")
_LEAST_LAYERS = 2
_LEAST_WIDTH, _EXPERT_WIDTH, _SCAN_SIZE = 64, 16, 16


def sections(config: Any) -> Iterator[dict[str, Any]]:
    """The fields of a config and of each config inside it, such as a vision tower's. Editing them edits the config."""
    fields = config if isinstance(config, dict) else vars(config)
    yield fields
    for name, value in fields.items():
        if hasattr(value, "to_dict") or (isinstance(value, dict) and name.endswith(("config", "visual"))):
            yield from sections(value)


def _number(value: Any) -> bool:
    return type(value) is int and value > 0


def _depth(fields: dict[str, Any]) -> int:
    stated = (fields[name] for name in (*_DEPTHS, *_MORE_DEPTHS) if _number(fields.get(name)))
    return next(stated, len(fields.get("layers_block_type") or ()))


def _width(fields: dict[str, Any]) -> int:
    return next((fields[name] for name in _WIDTHS if _number(fields.get(name))), 0)


def main_depths(true: Any, small: Any) -> tuple[int, int]:
    """The layers of the language model in each."""
    main = _main_section(true)
    return next((_depth(old), _depth(new)) for old, new in zip(sections(true), sections(small)) if old is main)


def _main_section(config: Any) -> dict[str, Any]:
    """The language model's, which is the largest stack."""
    return max(sections(config), key=lambda fields: _depth(fields) * _width(fields) ** 2)


def with_fewer_layers(config: Any, model: Any, only_main: bool, deeper: bool) -> Any:
    """Keeps the first layers, up to where every kind of layer has appeared. `model` is the true one, without weights.

    With `deeper`, the pattern of layers is kept once more, for a second measurement.
    """
    config = copy.deepcopy(config)
    main = dict(_main_section(config))
    for fields in list(sections(config)):
        depth = _depth(fields)
        is_main = (depth, _width(fields)) == (_depth(main), _width(main))
        if depth > _LEAST_LAYERS and (is_main or not only_main):
            needed = _layers_needed(fields, depth, model)
            _cut(fields, depth, min(depth, max(needed, _LEAST_LAYERS) + (needed if deeper else 0)))
    return config


def _is_per_layer(name: str, value: Any, depth: int) -> bool:
    return len(value) == depth if isinstance(value, (list, tuple)) else "pattern" in name and len(str(value)) == depth


def _names_layers(name: str, value: Any, depth: int) -> bool:
    if not isinstance(value, (list, tuple)) or not value or not _LAYER_NUMBERS.fullmatch(name):
        return False
    return all(type(each) is int and 0 <= each <= depth for each in value) and len(set(value)) == len(value)


def _layers_needed(fields: dict[str, Any], depth: int, model: Any) -> int:
    columns = [list(map(repr, value)) for name, value in fields.items() if _is_per_layer(name, value, depth)]
    for module in model.modules():
        if type(module).__name__ == "ModuleList" and len(module) == depth:
            columns.append([_kind_of(layer) for layer in module])
    # Values that differ in every layer, such as a rate of dropout that grows, are no kinds.
    kinds = list(zip(*(column for column in columns if len(set(column)) <= max(2, depth // 2))))
    firsts = [kinds.index(kind) for kind in set(kinds)]
    firsts += [min(value) for name, value in fields.items() if _names_layers(name, value, depth)]
    return int(max(firsts, default=0)) + 1


def _kind_of(layer: Any) -> str:
    """Its modules, and their switches, such as `is_sliding`."""
    return repr(
        [
            (name, type(module).__name__, [each for each in vars(module).items() if isinstance(each[1], (bool, str))])
            for name, module in layer.named_modules()
        ]
    )


def _cut(fields: dict[str, Any], depth: int, kept: int) -> None:
    for name, value in fields.items():
        if name in (*_DEPTHS, *_MORE_DEPTHS) and value == depth:
            fields[name] = kept
        elif _names_layers(name, value, depth):
            fields[name] = [each for each in value if each < kept]
        elif _is_per_layer(name, value, depth):
            fields[name] = value[:kept]
        elif name == "num_kv_shared_layers" and _number(value):  # The last layers reuse the keys of earlier ones.
            fields[name] = 0
        elif name.endswith("_layer") and _number(value) and kept < value <= depth:
            fields[name] = kept


def narrowed(config: Any, scale: int) -> Iterator[Any]:
    """Narrower configs to try, the likeliest first. The size of a head is kept, since rotary settings depend on it."""
    main = _main_section(config)
    # Where a config states the size of a head, the width need not be a multiple of it.
    for any_width, other_heads_too in ((True, False), (False, False), (False, True)):
        small = copy.deepcopy(config)
        widths = {_width(fields): _narrow_width(fields, scale) for fields in sections(small)}
        if any_width and _number(main.get("head_dim")):
            widths[_width(main)] = min(_width(main), _LEAST_WIDTH * scale)
        for fields in sections(small):
            _narrow(fields, widths, scale, other_heads_too)
        yield small
    small = copy.deepcopy(config)
    for fields in sections(small):
        _narrow(fields, {}, scale, False)
    yield small


def _narrow_width(fields: dict[str, Any], scale: int) -> int:
    width = _width(fields)
    heads = next((value for name, value in fields.items() if _HEADS.fullmatch(name) and _number(value)), 0)
    if not width or not heads:
        return min(width, 2 * _LEAST_WIDTH * scale)
    if width % heads:  # Then the config states the size of a head apart.
        return min(width, _LEAST_WIDTH * scale)
    head = width // heads
    return int(min(width, head * math.ceil(_LEAST_WIDTH / head) * scale))


def _narrow(fields: dict[str, Any], widths: dict[int, int], scale: int, other_heads_too: bool) -> None:
    true = dict(fields)
    width = _width(true)
    ratio = widths.get(width, width) / width if width else 1
    for name, value in true.items():
        if _FEED_FORWARD.fullmatch(name) and isinstance(value, list) and all(map(_number, value)):
            fields[name] = [min(each, _LEAST_WIDTH * scale) for each in value]
        elif not _number(value):
            continue
        elif _FEED_FORWARD.fullmatch(name):
            # There may be hundreds of experts in each layer.
            fields[name] = min(value, (_EXPERT_WIDTH if "moe" in name else _LEAST_WIDTH) * scale)
        elif name == "hidden_size_per_layer_input":  # Gemma has an embedding of this width for each layer.
            fields[name] = min(value, 8 * scale)
        elif _MAMBA_SCAN.fullmatch(name):
            fields[name] = min(value, _SCAN_SIZE * scale)
        elif _HEADS.fullmatch(name) or (other_heads_too and _OTHER_HEADS.fullmatch(name)):
            fields[name] = max(min(value, scale), round(value * ratio))
        elif _ANY_WIDTH.fullmatch(name) and value in widths:
            fields[name] = widths[value]
        elif other_heads_too and _ANY_WIDTH.fullmatch(name) and value > 8 * _LEAST_WIDTH:
            fields[name] = round(value * ratio)
    heads = next((name for name in true if _HEADS.fullmatch(name) and _number(true[name])), None)
    for name, value in true.items():
        if heads and _KEY_VALUE_HEADS.fullmatch(name) and _number(value) and ratio < 1:
            fields[name] = fields[heads] if value == true[heads] else 1
