"""From a model's name to its folder: a path, or an id in the Hugging Face or ModelScope cache."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping

from preflight.collect import reading, weights
from preflight.facts.paths import Hub, ModelName


def cached_folder(model: ModelName, env: Mapping[str, str]) -> str | None:
    name, _, subfolder = model.name.partition(":")
    if model.hub is None or name.startswith(("/", ".", "~")):
        return None
    places = _hugging_face if model.hub is Hub.HUGGING_FACE else _modelscope
    folders = (os.path.join(folder, subfolder).rstrip("/") for folder in places(name, model.cache_dir, env))
    # One that holds only a config must not hide a whole one in another cache.
    found = [folder for folder in folders if reading.names(folder)]
    return next((folder for folder in found if weights.shards(folder)[0]), next(iter(found), None))


def _hugging_face(name: str, cache_dir: str | None, env: Mapping[str, str]) -> Iterator[str]:
    from string import Template  # A model in a folder of its own does not pay for this import.

    # huggingface_hub/constants.py, which expands variables; transformers 4 also honours TRANSFORMERS_CACHE.
    home = env.get("HF_HOME") or f"{env.get('XDG_CACHE_HOME') or '~/.cache'}/huggingface"
    root = env.get("HF_HUB_CACHE") or env.get("HUGGINGFACE_HUB_CACHE") or f"{home}/hub"
    for base in filter(None, [cache_dir, root, env.get("TRANSFORMERS_CACHE")]):
        repository = f"{reading.expanded(Template(base).safe_substitute(env), env)}/models--{name.replace('/', '--')}"
        main = (reading.text(f"{repository}/refs/main") or "").strip()
        for commit in filter(None, [main, *reading.names(f"{repository}/snapshots")]):
            yield f"{repository}/snapshots/{commit}"


def _modelscope(name: str, cache_dir: str | None, env: Mapping[str, str]) -> Iterator[str]:
    # The layout changed in modelscope 1.38, and a folder of an older layout is still used.
    base = reading.expanded(cache_dir or env.get("MODELSCOPE_CACHE") or "~/.cache/modelscope", env)
    snapshots = f"{base}/models/{name.replace('/', '--')}/snapshots"
    for revision in ("master", *reading.names(snapshots)):
        yield f"{snapshots}/{revision}"
    for middle in ("/models", "/hub/models", "", "/hub"):
        for spelling in (name.replace(".", "___"), name):
            yield f"{base}{middle}/{spelling}"
