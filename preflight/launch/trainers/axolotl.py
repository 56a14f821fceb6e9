"""axolotl's config, as far as its model and its output go (axolotl/cli/config.py). A rehearsal judges the rest."""

from __future__ import annotations

from collections.abc import Sequence

from preflight.facts.job import Import
from preflight.facts.paths import Hub, ModelName, PathRole
from preflight.facts.tool_settings import UNKNOWN, Setting
from preflight.launch import ray
from preflight.launch.builder import JobBuilder
from preflight.launch.configs.documents import Dialect
from preflight.launch.configs.files import read_config
from preflight.launch.flags import is_flag, read_flags
from preflight.launch.trainers import Program
from preflight.shell.command import Word

#: With one of these, the base model's folder need not hold a whole model that transformers can load.
_LOADS_OTHERWISE = (
    *("base_model_config", "tokenizer_config", "overrides_of_model_config", "model_config"),
    *("cls_model_config", "revision_of_model", "reinit_weights", "plugins", "sweep"),
)


def read(builder: JobBuilder, program: Program) -> None:
    builder.set(trainer="axolotl", subcommand="train")
    builder.add("packages", "axolotl")
    builder.add("imports", Import("axolotl.train"))
    named = _config_among(program.arguments)
    config = (
        read_config(builder, Setting.of(named.text, "", named.place), "axolotl", Dialect.YAML) if named else UNKNOWN
    )
    settings = config.under(read_flags(program.arguments))
    if settings.switch("use_ray"):
        ray.start_workers(builder)
    # axolotl itself falls back on the CPU.
    builder.set(can_use_cpu=True)
    model = settings.get("base_model")
    if model and model.text:
        model_class = settings.text("type_of_model", settings.text("model_type", "AutoModel")) or ""
        is_plain = settings.lacks(*_LOADS_OTHERWISE) and model_class.startswith("AutoModel")
        trusts = settings.switch("trust_remote_code")
        name = ModelName(model.text, Hub.HUGGING_FACE, by_transformers=True, trusts_remote_code=trusts)
        # axolotl loads a .env file, which may move the hub's cache.
        builder.set(model=name._replace(place=model.place, certain=is_plain, cache_known=False))
    builder.add_path(PathRole.OUTPUT, settings.text("output_dir"), settings.place("output_dir"))


def _config_among(words: Sequence[Word]) -> Word | None:
    """A word right after an option is that option's value, unless no word is left for the config."""
    values = [at for at, word in enumerate(words) if not is_flag(word)]
    alone = [at for at in values if not at or not is_flag(words[at - 1]) or "=" in words[at - 1].text]
    files = [at for at in alone or values if words[at].text.endswith((".yaml", ".yml"))]
    # A config may also be a folder to choose from, or a URL.
    if not files or "://" in words[files[0]].text:
        return None
    is_sure = len(files) == 1 and all(word.known for word in words) and words[files[0] - 1].text != "--sweep"
    return words[files[0]] if alone or is_sure else None
