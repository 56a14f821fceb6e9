"""Real ms-swift, torchrun, accelerate and DeepSpeed, on the CPU and over loopback, against our verdicts."""

import json
import os
import signal
import subprocess

import pytest

import preflight
from preflight.findings import Status
from tests.fakes.environments import free_port

pytestmark = pytest.mark.integration

WORKER = """\
import os, pathlib
pathlib.Path("rank-" + os.environ.get("RANK", "0")).touch()
"""
STRICT = """\
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--local_rank")
parser.parse_args()
"""
ENGINE = """\
import argparse, os
import deepspeed, torch
parser = deepspeed.add_config_arguments(argparse.ArgumentParser())
parser.add_argument("--local_rank", type=int)
model = torch.nn.Linear(2, 2)
deepspeed.initialize(args=parser.parse_args(), model=model, optimizer=torch.optim.SGD(model.parameters(), 0.1))
torch.distributed.barrier()
os._exit(0)  # Gloo can abort as the interpreter shuts down.
"""
TINY_MODEL = """\
import sys
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast, Qwen2Config, Qwen2ForCausalLM
names = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
tokenizer = Tokenizer(models.BPE({name: number for number, name in enumerate(names)}, []))
tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
special = dict(pad_token=names[0], eos_token=names[2], additional_special_tokens=names[1:2])
PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special).save_pretrained(sys.argv[1])
sizes = dict(hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2, num_key_value_heads=2)
Qwen2ForCausalLM(Qwen2Config(vocab_size=320, **sizes)).save_pretrained(sys.argv[1])
"""
CHAT = json.dumps({"messages": [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "hello"}]}) + "\n"

TORCHRUN = "torchrun --master_addr 127.0.0.1 --master_port $PORT"
ACCELERATE = "accelerate launch --config_file c.yaml --main_process_port $PORT"
DEEPSPEED = "deepspeed --master_port $PORT"
LOOP = f"{DEEPSPEED} --num_gpus 2 engine.py --deepspeed_config c.json"
BASICS = "--model $MODEL --model_type qwen2 --template qwen --check_model false --use_cpu true --max_steps 1"
BASICS += " --report_to none --fp16 false --bf16 false --dataloader_num_workers 0"
SFT = f"swift sft {BASICS} --dataset chat.jsonl"
MULTI = "distributed_type: MULTI_GPU\nnum_processes: 2\n"
REFUSED, RUNS = "refused", "runs"

#: The launch, its config, and the number of workers that it starts where they leave a mark.
LAUNCHES = [
    (f"{TORCHRUN} worker.py", "", 1),
    (f"{TORCHRUN} --nproc-per-node=3 --nproc_per 2 worker.py --nnodes 9", "", 2),
    (f"PET_NPROC_PER_NODE=2 NPROC_PER_NODE=3 {TORCHRUN} worker.py", "", 2),
    (f"{TORCHRUN} --nproc_per_node $UNSET --nnodes 1 worker.py", "", REFUSED),
    (f"{TORCHRUN} --nproc_per_node 0,1 worker.py", "", REFUSED),
    (f"{TORCHRUN} --nnodes 3:2 worker.py", "", REFUSED),
    (f"{TORCHRUN} -m --no_python worker", "", REFUSED),
    (f"{TORCHRUN} absent.py", "", REFUSED),
    ("python -m torch.distributed.launch --master_port $PORT strict.py", "", REFUSED),
    ("python -m torch.distributed.launch --master_port $PORT --use_env strict.py", "", RUNS),
    (f"{ACCELERATE} worker.py", MULTI, 2),
    (f"{ACCELERATE} --num-processes 3 worker.py", "\ufeff# note\r\n" + MULTI.replace("\n", "\r\n"), 3),
    (f"{ACCELERATE} --num_processes 3 worker.py", "distributed_type: 'NO'\n", 1),
    (f"{ACCELERATE} worker.py", "distributed_type: NO\nnum_processes: 1\n", 1),
    (f"{ACCELERATE} worker.py", "num_processes: 2\n", REFUSED),
    (f"{ACCELERATE} worker.py", "distributed_type: MULTI_GPU\n", REFUSED),
    (f"{ACCELERATE} worker.py", MULTI.lower(), REFUSED),
    (f"{ACCELERATE} worker.py", MULTI + "num_machine: 1\n", REFUSED),
    (f"{ACCELERATE} worker.py", MULTI + "gpu_ids: '0'\n", REFUSED),
    (f"{ACCELERATE} worker.py", "distributed_type: 'NO'\ngpu_ids: 0\n", REFUSED),
    (f"{ACCELERATE} worker.py", MULTI + "mixed_precision: no\n", REFUSED),
    (f"{ACCELERATE} worker.py", MULTI + "debug:\ttrue\n", REFUSED),
    (f"{ACCELERATE} --multi_gpu --num_processes 1 worker.py", MULTI, REFUSED),
    (f"{ACCELERATE} --multi_gpu --use_fsdp worker.py", MULTI, REFUSED),
    (f"{DEEPSPEED} --num_gpus 2 worker.py", "", 2),
    (f"{DEEPSPEED} --include localhost:0 worker.py", "", 1),
    (f"{DEEPSPEED} --hostfile absent --num_gpus 2 worker.py", "", 2),
    (f"{DEEPSPEED} --include localhost:0 --num_gpus 1 worker.py", "", REFUSED),
    (f"{DEEPSPEED} --num_nodes 2 worker.py", "", REFUSED),
    (f"{DEEPSPEED} --include localhost:a worker.py", "", REFUSED),
    (f"{DEEPSPEED} --hostfile c.yaml worker.py", "localhost 8\n", REFUSED),
    (LOOP, '\ufeff{"train_batch_size": 4, // note\n}', RUNS),
    (LOOP, '{"train_batch_size": 3}', REFUSED),
    (LOOP, '{"train_batch_size": 8, "train_micro_batch_size_per_gpu": 2, "gradient_accumulation_steps": 1}', REFUSED),
    (LOOP, '{"train_batch_size": 4, "train_batch_size": 4}', REFUSED),
    (LOOP, '{"train_batch_size": 4, "fp16": {"enabled": true}, "bf16": {"enabled": true}}', REFUSED),
    (
        LOOP,
        '{"train_batch_size": 4, "zero_optimization": {"stage": 2, "offload_optimizer": {"device": "CPU"}}}',
        REFUSED,
    ),
    (LOOP, "{}", REFUSED),
    (f"{SFT} --tuner-type full --lora_ran 4", "", RUNS),
    (f"NPROC_PER_NODE=2 MASTER_PORT=$PORT {SFT} --ddp_backend gloo", "", RUNS),
    (f"swift sft c.yaml {BASICS} --packing false", "dataset: [chat.jsonl]\npacking: true\n", RUNS),
    (f"{SFT} --train_type lora --ignore_args_error true", "", RUNS),
    (f"{SFT} --train_type lora", "", REFUSED),
    (f"{SFT} --lora_rnak 4", "", REFUSED),
    (f"{SFT} --torch_dtype bf16", "", REFUSED),
    (f"{SFT} --packing true", "", REFUSED),
    (f"{SFT} --resume_from_checkpoint out/checkpoint-5", "", REFUSED),
    (f"{SFT} --deepspeed c.json", '{"zero_optimization": {"stage": 0} // note\n}', REFUSED),
    (f"swift sft {BASICS}", "", REFUSED),
    (f"NPROC_PER_NODE= {SFT}", "", REFUSED),
]


@pytest.fixture(scope="module")
def venv(environment):
    return environment("launchers")


@pytest.fixture(scope="module")
def model(venv, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    subprocess.run([venv / "bin/python", "-c", TINY_MODEL, folder], check=True, timeout=300)
    return folder


def run(line, env, cwd):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
    with subprocess.Popen(["bash", "-c", line], env=env, cwd=cwd, **options) as process:
        try:
            output, _ = process.communicate(timeout=300)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    return process.returncode, output[-3000:]


@pytest.mark.parametrize(("line", "config", "outcome"), LAUNCHES, ids=[f"{n}" for n in range(len(LAUNCHES))])
def test_we_agree_with_the_real_tool(venv, model, tmp_path, line, config, outcome):
    files = {"worker.py": WORKER, "strict.py": STRICT, "engine.py": ENGINE, "chat.jsonl": CHAT * 4}
    for name, text in {**files, "c.yaml": config, "c.json": config}.items():
        (tmp_path / name).write_bytes(text.encode())
    env = {
        "PATH": f"{venv}/bin:{os.defpath}",
        "HOME": str(tmp_path),
        "MODEL": str(model),
        "PORT": str(free_port()),
        "DS_ACCELERATOR": "cpu",
        "TORCH_EXTENSIONS_DIR": str(model.parent / "extensions"),  # DeepSpeed builds an operator, once.
        "GLOO_SOCKET_IFNAME": "lo",
        "HF_HUB_OFFLINE": "1",
        "USE_HF": "1",
    }
    quick = "--lora_rnak" not in line  # Only the installed parser knows that a flag is misspelt.
    report = preflight.check(command=["bash", "-c", line], quick=quick, cwd=tmp_path, env=env)
    failures = [each for each in report.findings if each.status is Status.FAIL and each.id.startswith("launch.")]

    status, output = run(line, env, tmp_path)
    assert (status != 0) == (outcome == REFUSED), output
    assert bool(failures) == (outcome == REFUSED), (failures, output)
    if isinstance(outcome, int):
        assert len(list(tmp_path.glob("rank-*"))) == outcome == report.summary.job["nproc_per_node"]
