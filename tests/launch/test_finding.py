import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from preflight.facts.job import Job
from preflight.facts.script import Fault
from preflight.launch import find_launches, interpreter_of, read_job
from preflight.launch.likelihood import TAKEN_FOR_TRAINING, likelihood_of
from tests.launch.bench import problems_in


def launches(bench, script):
    bench.write("job.sh", script)
    return find_launches(["bash", "job.sh"], {"HOME": "/nowhere"}, str(bench.folder)).commands


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("swift export --model m\nswift sft --model m\nswift infer\n", ["sft", "export", "infer"]),
        ("python prepare.py\npython -m pip list\npython train.py\npython plot.py\n", ["train.py"]),
        ("python -c 'print(1)'\npython main.py\nnvidia-smi\n", ["main.py"]),
        ("python prepare.py\npython main.py\npython plot.py\n", ["main.py", "prepare.py", "plot.py"]),
        ("python split_train_val.py\npython main.py\n", ["main.py", "split_train_val.py"]),
        ("python train.py\nds a.py\n", ["a.py", "train.py"]),
        ("accelerate config default\ntorchrun a.py\n", ["a.py"]),
        ("nvidia-smi -L\n./trainer --fast\n", ["--fast"]),
    ],
)
def test_the_most_telling_launch_comes_first(bench, script, expected):
    assert [command.words[1].text for command in launches(bench, script)] == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("swift sft --model m", True),
        ("python -m torch.distributed.run a.py", True),
        ("python finetune.py", True),
        ("python computes.py", True),
        ("python plain.py", False),
        ("python merge_lora.py --model_name_or_path m", False),
        ("swift export --model m", False),
        ("swift sft --help", False),
        ("python -c 'import torch'", False),
        ("python -m pip install trl", False),
    ],
)
def test_which_commands_are_training_launches(bench, line, expected):
    bench.write("computes.py", "import torch\n")
    bench.write("plain.py", "import json\n")
    assert (likelihood_of(bench.command(line)) in TAKEN_FOR_TRAINING) is expected


def test_an_unknown_program_is_ordinary_training(bench):
    assert bench.job("xtuner train a.yaml") == Job(command=("xtuner", "train", "a.yaml"), cwd=str(bench.folder))


@pytest.mark.parametrize(
    ("script", "kinds"),
    [
        ("NPROC_PER_NODE=8\nswift sft --dataset d\n", [Fault.NOT_EXPORTED]),
        ("NPROC_PER_NODE=8\ntorchrun --nproc_per_node $NPROC_PER_NODE a.py\n", []),
        ("CUDA_VISIBLE_DEVICES=1\npython a.py\n", [Fault.NOT_EXPORTED]),
        ("CUDA_VISIBLE_DEVICES=1\ndeepspeed --include localhost:$CUDA_VISIBLE_DEVICES a.py\n", []),
        ("torchrun a.py | tee log\n", [Fault.NO_PIPEFAIL]),
        ("python a.py > log\n", [Fault.BUFFERED_OUTPUT]),
        ("set -o pipefail\npython -u a.py | tee log\n", []),
        ("PYTHONUNBUFFERED=1 python a.py > log\n", []),
    ],
)
def test_what_the_shell_loses(bench, script, kinds):
    assert [mistake.fault for mistake in read_job(launches(bench, script)[0], {}).mistakes] == kinds


@pytest.mark.parametrize(("flag", "fatal"), [("--nproc_per_node", True), ("--node_rank", False)])
def test_an_empty_value_only_warns_where_a_scheduler_may_supply_it(bench, flag, fatal):
    (finding,) = problems_in(bench.snapshot(launches(bench, f"torchrun {flag} $UNSET --rdzv_id=1 a.py\n")[0]))
    assert (finding.status == "fail", finding.place.line) == (fatal, 1)


@pytest.mark.parametrize(
    ("head", "expected"),
    [
        ("#!{bin}/python3.11\n", "python3.11"),
        ("#!/usr/bin/env -S python3.11 -u\n", "python3.11"),
        ("#!/bin/sh\n'''exec' \"{bin}/python3.11\" \"$0\" \"$@\"\n' '''\n", "python3.11"),
        ("#!/bin/bash\n", None),
        ("#!{bin}/python2\n", None),
    ],
)
def test_the_interpreter_of_a_console_script(bench, head, expected):
    folder = bench.folder / "bin"
    bench.write("bin/swift", head.format(bin=folder)).chmod(0o755)
    (folder / "python3.11").symlink_to("/bin/true")
    assert interpreter_of(bench.command(f"PATH={folder} swift sft")) == (expected and str(folder / expected))
    assert interpreter_of(bench.command(f"PATH=?:{folder} swift sft")) is None


PROGRAMS = [
    "torchrun",
    "torchrun a.py --num-attention-heads 4",
    "accelerate launch",
    "deepspeed",
    "msrun",
    "msrun_launcher.sh",
    "swift rlhf --rlhf_type grpo",
    "megatron sft",
    "llamafactory-cli train",
    "trl grpo",
    "vllm serve",
    "python",
    "python run_mindformer.py",
    "python a.py --per_device_train_batch_size",
    "python -m verl.trainer.main_ppo",
    "python -m openrlhf.cli.train_sft",
]
FLAGS = (
    "nnodes|nproc_per_node|num_processes|num_machines|num_gpus|include|exclude|worker_num|local_worker_num|config|"
    "config_file|hostfile|deepspeed|dataset|model|options|gpu_ids|rdzv_endpoint|tensor-model-parallel-size|num-layers|"
    "pipeline-model-parallel-size|decoder-last-pipeline-num-layers|num_generations|global_batch_size|resume_from_checkpoint"
    "pipeline-model-parallel-size|decoder-last-pipeline-num-layers|num_generations|global_batch_size|resume_from_checkpoint"
)
VALUES = [
    "0",
    "-1",
    "3",
    "999999999999",
    "?",
    "a?",
    "''",
    "c.yaml",
    "c.json",
    "a.py",
    "{",
    "{}",
    "localhost:",
    "a=b",
    ".",
]


@settings(
    max_examples=400,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    st.sampled_from(PROGRAMS),
    st.lists(st.sampled_from([*(f"--{name}" for name in FLAGS.split("|")), *VALUES, *VALUES]), max_size=8),
)
def test_any_words_are_read_and_no_hole_is_shown(bench, program, words):
    bench.write("c.yaml", "ENV: 3\nparallel_config: [1]\ndeepspeed: {1: 2}\ndataset: {a: 2020-01-01}\ngpu_ids: []\n")
    bench.write("c.json", '{"zero_optimization": 3, "optimizer": [], "train_batch_size": -1}')
    for verdict in bench.problems(" ".join([program, *words]), gpus=2):
        assert verdict.hint
        assert "bug in preflight" not in verdict.message
        assert "\0" not in verdict.message + verdict.hint
