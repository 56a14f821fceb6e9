"""What a launch asks of its trainer, against its model, its data and its own reward functions."""

import pytest

from tests.collect.test_installed_trainer import assert_says
from tests.fakes import models
from tests.fakes import trainers as releases
from tests.fakes.datasets import ROWS
from tests.fakes.mistakes import FACTORY, SWIFT, TRL


@pytest.mark.parametrize(
    ("more_rows", "flags", "expected"), [(0, "", ""), (8, "", "fail embed_tokens"), (8, "--resize_vocab true", "")]
)
def test_an_adapters_saved_embedding(trainers, more_rows, flags, expected):
    job = trainers.job(FACTORY).write("tuned/adapter_config.json", b"{}")
    shapes = {
        "base_model.model.model.layers.0.self_attn.q_proj.lora_A.weight": (8, 16),
        "base_model.model.model.layers.0.self_attn.q_proj.lora_B.weight": (16, 8),
        "base_model.model.model.embed_tokens.weight": (models.VOCABULARY + more_rows, 16),
    }
    models.write_shard(job.folder / "tuned/adapter_model.safetensors", shapes)
    assert_says(trainers.check(job.flags(f"--adapter_name_or_path tuned {flags}")), "launch.adapter", expected)


def test_a_stream_with_a_row_to_spare(trainers):
    job = trainers.job(FACTORY).flags(f"--streaming true --val_size {ROWS - 1}")
    assert_says(trainers.check(job), "data.rows", "")


@pytest.mark.parametrize(
    ("trainer", "flags", "expected"),
    [
        (SWIFT, "accuracy", "fail token_acc"),
        (SWIFT, "eval_token_acc", ""),
        (SWIFT, "accuracy --eval_steps 500", "warn no such metric"),
        (SWIFT, "rouge-l --predict_with_generate true", ""),
        (FACTORY, "accuracy", "fail compute_accuracy"),
        (FACTORY, "accuracy --compute_accuracy true", ""),
        (FACTORY, "eval_rows_loss --eval_on_each_dataset true", ""),
        (FACTORY, "val_loss", "warn no such metric"),
        (SWIFT, "loss_math --enable_channel_loss true", ""),
        (TRL, "eval_aux_loss", ""),
        (TRL, "f1", "fail mean_token_accuracy"),
        (TRL, "f1 --eval_strategy no", ""),
    ],
)
def test_the_metric_for_the_best_model(trainers, trainer, flags, expected):
    trainers.workspace.install("transformers", "4.57.1")
    job = trainers.job(trainer).flags({SWIFT: "--split_dataset_ratio 0.2", FACTORY: "--val_size 2", TRL: ""})
    job.flags(f"--max_steps 4 --eval_strategy steps --eval_steps 2 --metric_for_best_model {flags}")
    assert_says(trainers.check(job), "launch.best-metric", expected)


REGISTRIES = """
from types import SimpleNamespace as Entry

orms = {"format": None}
ORM = object

def meta(architecture, name, templates):
    group = Entry(models=[Entry(ms_model_id=name, hf_model_id=None, model_path=None)])
    return Entry(architectures=[architecture], model_groups=[group], candidate_templates=templates)

MODEL_MAPPING = {
    "plain": meta("LlamaForCausalLM", "org/Known-7B", ["qwen"]),
    "varied": meta("LlamaForCausalLM", "org/Other", ["qwen", "llama3"]),
}

def get_matched_model_types(names):
    return [name for name, each in MODEL_MAPPING.items() if names[0] in each.architectures]

def _get_model_info():
    raise ValueError("Multiple possible types found")

def get_template_meta(info, meta):
    if len(meta.candidate_templates) > 1:
        raise ValueError
"""


@pytest.fixture
def swift(trainers):
    workspace = trainers.workspace
    releases.install_swift(workspace, "4.6.0")
    arguments = releases.ARGUMENTS.replace("    model: str", "    model_type: str = None\n    model: str")
    workspace.write(workspace.site / "swift/pipelines.py", arguments + REGISTRIES)
    workspace.settle()
    return trainers


def test_a_model_that_ms_swift_cannot_tell(swift):
    def check(folder, *flags):
        return swift.workspace.check("swift", "sft", "--model", folder, "--dataset", "c/d", *flags)

    for folder in ("merged", "known-7b", "checkpoint"):
        models.write_llama(swift.workspace.cwd / folder)
    swift.workspace.write("checkpoint/args.json", "{}")
    assert_says(check("merged"), "launch.model-registry", "fail plain or varied")
    assert_says(check("merged", "--model_type", "varied"), "launch.model-registry", "fail Add --template")
    assert_says(check("merged", "--model_type", "varied", "--template", "qwen"), "launch.model-registry", "")
    assert_says(check("merged", "--model_type", "plain"), "launch.model-registry", "")
    assert_says(check("known-7b/"), "launch.model-registry", "")
    assert_says(report := check("checkpoint"), "launch.model-registry", "")
    assert report.summary.imports == "remembered"


def test_the_rewards_of_a_plugin(swift):
    job = swift.job(SWIFT).data([{"messages": [{"role": "user", "content": "2+2?"}], "target": "4"}], stage="grpo")
    job.flags("--external_plugins plugin.py --reward_funcs format mine")
    usual, store = "completions, target, **more", "orms['mine'] = Mine"
    cases = [
        (usual, store, ""),
        ("texts, trainer_state, other=None, **more", store, ""),
        ("completions, targets, **more", store, "fail Did you mean target?"),
        ("completions, target", store, "fail cannot take messages"),
        (usual, "", "fail no plugin registers it"),
        (usual, "orms = {'mine': Mine}", "fail no plugin registers it"),
        (usual, "orms['other'] = Mine", "fail no plugin registers it"),
        (usual, "orms.update(mine=Mine)", ""),
        (usual, "for name in ['mine']:\n    orms[name] = Mine", ""),
        (usual, "table = orms\ntable['mine'] = Mine", ""),
        ("completions, targets, **more", "orms['mine'] = wrapped(Mine)", ""),
    ]
    for parameters, registering, expected in cases:
        kind = f"class Mine(ORM):\n    def __call__(self, {parameters}): pass"
        job.write("plugin.py", f"from swift.pipelines import ORM, orms\n{kind}\n{registering}\n".encode())
        assert_says(swift.check(job, quick=False), "launch.rewards", expected)


@pytest.mark.parametrize(
    ("name", "code", "expected"),
    [
        ("mine.score", "\ufeffdef score(completions, answer, **more):\r\n    pass", ""),
        ("mine.score", "def score(completions, answers, **more): pass", "fail requires answers"),
        ("mine.score", "def score(completions): pass", "fail **kwargs"),
        ("mine.score", "@adapted\ndef score(completions): pass", ""),
        ("mine.scores", "def score(**more): pass", "fail does not define"),
        ("mine.scores", "from others import *", ""),
        ("accuracy_reward", "", ""),
        ("accuracy", "", "fail TRL has no"),
    ],
)
def test_the_rewards_of_trl(trainers, name, code, expected):
    workspace = trainers.workspace
    workspace.write(workspace.site / "trl/scripts/grpo.py", 'reward_funcs_registry = {"accuracy_reward": None}')
    job = trainers.job(TRL).data([{"prompt": "2+2?", "answer": "4"}], stage="grpo").write("mine.py", code.encode())
    assert_says(trainers.check(job.flags(f"--reward_funcs {name}")), "launch.rewards", expected)


def test_a_jinja_that_is_too_old_stops_only_conversations(trainers):
    workspace = trainers.workspace
    releases.install_transformers(workspace)
    files = {
        "transformers/utils/chat_template_utils.py": "def _compile_jinja_template(_): raise ImportError('jinja2>=9')",
        "trl/trainer/sft_trainer.py": "",
        "trl/cli.py": "import argparse\ndef main():\n    parser = argparse.ArgumentParser()\n"
        "    parser.add_subparsers().add_parser('sft')\n    parser.parse_args()",
        "trl/scripts/sft.py": "",
    }
    for path, text in files.items():
        workspace.write(workspace.site / path, text)
    workspace.install("accelerate", "1.10.0", files={"accelerate/commands/launch.py": ""})
    workspace.write(workspace.python.parent / "trl", f"#!{workspace.python}\n", executable=True)
    job = trainers.job(TRL)
    assert_says(trainers.check(job, quick=False), "data.chat-template", "fail jinja2>=9")
    assert_says(trainers.check(job.data([{"text": "Hello."}]), quick=False), "data.chat-template", "")
