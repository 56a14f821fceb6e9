"""axolotl's config, as far as its model and its output go (axolotl/cli/config.py). A rehearsal judges the rest."""

from __future__ import annotations

from preflight.facts.job import Import
from preflight.facts.paths import Hub, ModelName, PathRole
from preflight.facts.tool_settings import UNKNOWN, Setting
from preflight.launch import ray
from preflight.launch.builder import JobBuilder
from preflight.launch.configs.documents import Dialect
from preflight.launch.configs.files import read_config
from preflight.launch.flags import is_flag, read_flags
from preflight.launch.trainers import Program

#: With one of these, the base model's folder need not hold a whole model that transformers can load.
_LOADS_OTHERWISE = (
    *("base_model_config", "tokenizer_config", "overrides_of_model_config", "model_config"),
    *("cls_model_config", "revision_of_model", "reinit_weights", "plugins", "sweep"),
)


def read(builder: JobBuilder, program: Program) -> None:
    builder.set(trainer="axolotl", subcommand="train")
    builder.add("packages", "axolotl")
    builder.add("imports", Import("axolotl.train"))
    words, config = program.arguments, UNKNOWN
    for number, word in enumerate(words):
        is_a_value = number and is_flag(words[number - 1]) and "=" not in words[number - 1].text
        if word.text.endswith((".yaml", ".yml")) and not is_flag(word) and not is_a_value:
            config = read_config(builder, Setting.of(word.text, "", word.place), "axolotl", Dialect.YAML)
    settings = config.under(read_flags(words))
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
