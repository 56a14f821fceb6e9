"""--rehearse with real ms-swift and transformers, on the CPU. The jobs make their own models and data."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from preflight.facts.codec import decode
from preflight.facts.rehearsal import Change, Rehearsal, RehearsalOutcome, Stage
from tests.rehearsal.test_no_harm import eventually

pytestmark = pytest.mark.integration

MAKE_JOB = Path(__file__).parents[1] / "fakes/make_job.py"
SFT = "swift sft --model_type llama --template default --dataset rows.jsonl --output_dir out"
ON_THE_CPU = "--use_cpu true --torch_dtype float32 --fp16 false"
SCRIPT = "python train.py {} --output_dir out --use_cpu true --report_to none"

UNSHARE = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]
#: A rehearsal of what would be a device's order: the true width and weights, and two depths.
AS_ON_A_DEVICE = """
from preflight.rehearsal import rehearse
rehearse._first_order = lambda *_: rehearse.Order(device="cuda", narrow=0, tokens=0, most_ranks=None)
from preflight.__main__ import start
start()
"""


def without_a_network():
    allowed = shutil.which("unshare") and subprocess.run([*UNSHARE, "true"], capture_output=True).returncode == 0
    return UNSHARE if allowed else []


class Job:
    def __init__(self, folder, venv):
        self.folder = folder
        self.env = {"PATH": f"{venv}/bin:{os.defpath}", "HOME": str(folder.parent / "home"), "LANG": "C.UTF-8"}
        self.env |= {"USE_HF": "1", "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}

    def run(self, *words, **variables):
        words = [*without_a_network(), *map(str, words)]
        return subprocess.run(words, env={**self.env, **variables}, cwd=self.folder, capture_output=True, text=True)

    def rehearse(self, launch, preflight=("-m", "preflight"), **variables):
        done = self.run(
            sys.executable, *preflight, "snapshot", "--quick", "--rehearse", "--", *launch.split(), **variables
        )
        return decode(Rehearsal, json.loads(done.stdout)["facts"]["rehearsal"])

    def insert(self, code):
        script = self.folder / "train.py"
        script.write_text(script.read_text().replace("# BEFORE THE DATA", code))


@pytest.fixture(scope="module")
def made(environment, tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("made"), environment("swift"))
    done = job.run("python", MAKE_JOB, "deep")
    assert done.returncode == 0, done.stderr
    return job.folder


@pytest.fixture
def job(made, swift, tmp_path):
    return Job(shutil.copytree(made, tmp_path / "job"), swift)


def test_a_swift_job_is_gated_rehearsed_and_then_trains(job):
    launch = f"{SFT} --model tiny {ON_THE_CPU} --max_steps 10 --gradient_accumulation_steps 1"
    done = job.run(
        sys.executable, "-m", "preflight", "run", "--rehearse", "--output=report.json", "--", *launch.split()
    )
    assert done.returncode == 0, done.stderr
    statuses = {each["id"]: each["status"] for each in json.loads((job.folder / "report.json").read_text())["findings"]}
    assert [statuses[f"rehearsal.{name}"] for name in ("run", "training", "resume")] == ["pass"] * 3, done.stderr
    assert [path.name for path in job.folder.glob("out/*/checkpoint-*")] == ["checkpoint-10"]


def test_a_70b_job_for_two_nodes_of_gpus_needs_no_weights_and_no_device(job):
    launch = (
        f"{SFT} --model 70b --deepspeed zero3 --attn_impl flash_attn --torch_dtype bfloat16 --split_dataset_ratio 0.1"
    )
    seen = job.rehearse(launch, NNODES="2", NODE_RANK="1", NPROC_PER_NODE="8", MASTER_ADDR="192.0.2.1")
    assert (seen.outcome, seen.ranks, seen.steps, seen.model.true_layers) == (RehearsalOutcome.PASSED, 2, 2, 80)
    assert {"deepspeed", "flash_attention_2"} <= set(seen.set_aside)
    assert {Stage.EVALUATION, Stage.SAVE, Stage.ENDING} <= set(seen.stages)
    assert not (job.folder / "out").exists()


def test_code_that_needs_the_true_depth_passes_at_the_second_attempt(job):
    job.insert("model.model.layers[20].requires_grad_(False)")
    seen = job.rehearse(SCRIPT.format("7b"))
    assert (seen.outcome, seen.attempts, seen.model.layers) == (RehearsalOutcome.PASSED, 2, 28)


def test_code_that_needs_the_true_width_does_not_block(job):
    job.insert("import torch\ntorch.nn.Linear(8192, 2)(model.get_input_embeddings().weight[:1])")
    seen = job.rehearse(SCRIPT.format("70b"))
    assert (seen.outcome, Change.WIDTH in seen.suspects) == (RehearsalOutcome.INCONCLUSIVE, True)


def test_an_odd_row_deep_in_the_file_is_in_the_sample(job):
    rows = (job.folder / "rows.jsonl").read_text().splitlines()
    rows[2777] = json.dumps({"messages": [{"role": "user", "content": "No answer follows."}]})
    (job.folder / "rows.jsonl").write_text("\n".join(rows))
    seen = job.rehearse(SCRIPT.format("7b"))
    assert (seen.outcome, seen.failure.stage, seen.failure.error[:10]) == (
        RehearsalOutcome.FAILED,
        Stage.DATA,
        "IndexError",
    )


CALLBACK = """
class Timer(t.TrainerCallback):
    def on_step_end(self, args, state, control, **kwargs):
        if state.global_step == {}:
            self.began = 0
    def on_save(self, *args, **kwargs):
        print(self.began)
t.trainer.DEFAULT_CALLBACKS.append(Timer)
"""


@pytest.mark.parametrize(
    ("model", "steps", "set_at", "outcome"),
    [
        ("tiny", 30, 20, RehearsalOutcome.PASSED),
        ("tiny", 30, 40, RehearsalOutcome.FAILED),
        ("7b", 2000, 400, RehearsalOutcome.PASSED),
        ("7b", 2000, 600, RehearsalOutcome.FAILED),
    ],
)
def test_a_callback_that_counts_on_earlier_steps_gets_them(job, model, steps, set_at, outcome):
    job.insert(CALLBACK.format(set_at))
    seen = job.rehearse(f"{SCRIPT.format(model)} --max_steps {steps} --save_steps 500 --save_only_model true")
    assert (seen.outcome, Change.COMPUTATION in seen.changes) == (outcome, model == "7b"), (seen.failure, seen.suspects)


@pytest.mark.parametrize(("name", "outcome"), [(47, RehearsalOutcome.PASSED), (48, RehearsalOutcome.FAILED)])
def test_the_last_checkpoint_has_its_true_name(job, name, outcome):
    with (job.folder / "train.py").open("a") as script:
        script.write(f"open('out/checkpoint-{name}/config.json')")
    seen = job.rehearse(f"{SCRIPT.format('tiny')} --num_train_epochs 1 --per_device_train_batch_size 64")
    assert seen.outcome is outcome, (seen.failure, seen.suspects)


@pytest.mark.parametrize(("scores", "outcome"), [(60_000, RehearsalOutcome.PASSED), (59_999, RehearsalOutcome.FAILED)])
def test_a_file_with_a_line_for_each_row_meets_all_the_rows(job, scores, outcome):
    (job.folder / "many.jsonl").write_text('{"text": "a"}\n' * 60_000)
    job.insert(f"load_dataset('json', data_files='many.jsonl', split='train').add_column('score', [0] * {scores})")
    seen = job.rehearse(SCRIPT.format("tiny"))
    assert seen.outcome is outcome, (seen.failure, seen.suspects)


@pytest.mark.parametrize(("usual", "odd"), [(range(3), 3), (["yes", "no"], "Yes"), (range(1000), -1)])
def test_a_class_that_one_row_has_is_in_the_sample(job, usual, odd):
    labels = [odd if n == 2777 else usual[n % len(usual)] for n in range(3000)]
    (job.folder / "classes.jsonl").write_text("".join(json.dumps({"label": each}) + "\n" for each in labels))
    rows = "load_dataset('json', data_files='classes.jsonl', split='train')"
    job.insert(f"{rows}.map(lambda row: {{'label': {usual!r}.index(row['label'])}})")
    seen = job.rehearse(SCRIPT.format("tiny"))
    assert (seen.outcome, seen.failure.error[:10]) == (RehearsalOutcome.FAILED, "ValueError")


CLASSIFIER = """
import sys, datasets, transformers as t
model = t.AutoModelForSequenceClassification.from_pretrained("tiny", num_labels=3, pad_token_id=0)
def squeezed(logits, labels):
    return logits[:, 0].squeeze()[:, None]
def rows(labels):
    return datasets.Dataset.from_dict({"input_ids": [[5, 6]] * len(labels), "labels": labels})
args = t.TrainingArguments("out", use_cpu=True, report_to="none", eval_strategy="epoch")
train, validation = rows([0, 1, 2] * 100 + [int(sys.argv[1])]), rows([0] * int(sys.argv[2]))
metrics = {"preprocess_logits_for_metrics": squeezed, "compute_metrics": lambda _: {}}
t.Trainer(model, args, train_dataset=train, eval_dataset=validation, **metrics).train()
"""


@pytest.mark.parametrize(("label", "rows", "stage"), [(2, 162, None), (3, 162, Stage.STEP), (2, 161, Stage.EVALUATION)])
def test_a_label_beyond_the_head_and_a_last_batch_of_one_row_are_met(job, label, rows, stage):
    (job.folder / "train.py").write_text(CLASSIFIER)
    seen = job.rehearse(f"python train.py {label} {rows}")
    assert (seen.failure and seen.failure.stage, seen.suspects) == (stage, ()), seen.failure


def test_a_best_model_that_only_a_good_score_saves_does_not_block(job):
    with (job.folder / "train.py").open("a") as script:
        script.write("if trainer.state.log_history[-1]['train_loss'] < 2:\n    trainer.save_model('best')\n")
        script.write("open('best/config.json')")
    seen = job.rehearse(f"{SCRIPT.format('7b')} --max_steps 1000 --save_strategy no")
    assert (seen.outcome, Change.WIDTH in seen.suspects) == (RehearsalOutcome.INCONCLUSIVE, True)


def test_a_dataset_that_the_job_has_just_written_can_be_loaded(job):
    job.insert("import shutil\nload_dataset('json', data_files=shutil.copy('rows.jsonl', 'copy.jsonl'))")
    seen = job.rehearse(SCRIPT.format("tiny"))
    assert seen.outcome is RehearsalOutcome.PASSED, seen.failure


def test_preference_pairs_without_padding_stay_pairs(job):
    rows = [
        json.loads(line) | {"rejected_response": "No. " * 99}
        for line in (job.folder / "rows.jsonl").read_text().splitlines()
    ]
    (job.folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    dpo = SFT.replace("sft", "rlhf --rlhf_type dpo")
    seen = job.rehearse(f"{dpo} --model 7b --padding_free true --attn_impl flash_attn --per_device_train_batch_size 4")
    assert (seen.outcome, seen.attempts, Change.LENGTH in seen.changes) == (RehearsalOutcome.PASSED, 1, True), (
        seen.failure
    )


def test_a_cut_weight_file_is_found_though_it_is_not_loaded(job):
    weights = job.folder / "deep/model.safetensors"
    os.truncate(weights, weights.stat().st_size - 1000)
    seen = job.rehearse(SCRIPT.format("deep"))
    assert (seen.outcome, seen.attempts, seen.failure.file) == (RehearsalOutcome.FAILED, 1, "deep/model.safetensors")


def test_a_true_checkpoint_resumes_in_the_small_model_but_not_with_another_rank(job):
    job.insert("import os, peft\nmodel = peft.get_peft_model(model, peft.LoraConfig(r=int(os.environ['R'])))")
    assert job.run(*SCRIPT.format("deep").split(), "--max_steps=1", R="8").returncode == 0
    launch = f"{SCRIPT.format('deep')} --resume_from_checkpoint out/checkpoint-1"
    assert job.rehearse(launch, R="8").outcome is RehearsalOutcome.PASSED
    seen = job.rehearse(launch, R="16")
    assert (seen.outcome, seen.failure.stage) == (RehearsalOutcome.FAILED, Stage.RESUME)
    assert "8 in the checkpoint, 16 in the model" in seen.failure.error


def test_the_order_for_a_device_measures_two_depths_with_the_true_weights(job):
    seen = job.rehearse(SCRIPT.format("deep"), preflight=("-c", AS_ON_A_DEVICE))
    assert (seen.outcome, Change.WIDTH in seen.changes) == (RehearsalOutcome.PASSED, False)
    assert [(each.layers, each.true_layers) for each in seen.measurements] == [(2, 16), (3, 16)]
    assert all(each.step_seconds > 0 for each in seen.measurements)


LAZY_ROWS = """
import torch
class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 40
    def __getitem__(self, index):
        return {"input_ids": [5] * (3 + torch.utils.data.get_worker_info().id)}
    def map(self, *args, **kwargs):
        return self
load_dataset = lambda *args, **kwargs: Rows()
"""


def test_rows_that_only_a_worker_can_read_do_not_block(job):
    job.insert(LAZY_ROWS)
    seen = job.rehearse(SCRIPT.format("tiny") + " --dataloader_num_workers 1")
    assert seen.outcome is RehearsalOutcome.PASSED, seen.failure


AXOLOTL = """
base_model: ./7b
datasets: [{path: rows.jsonl, type: chat_template}]
chat_template: chatml
adapter: qlora
load_in_4bit: true
lora_r: 8
lora_alpha: 16
lora_target_linear: true
sequence_len: 2048
sample_packing: true
attn_implementation: flash_attention_2
bf16: auto
optimizer: adamw_bnb_8bit
micro_batch_size: 2
gradient_accumulation_steps: 1
learning_rate: 0.0002
num_epochs: 1
"""


def test_axolotl_packs_rows_without_a_device(job, environment):
    job = Job(job.folder, environment("axolotl"))
    (job.folder / "qlora.yml").write_text(AXOLOTL)
    seen = job.rehearse("axolotl train qlora.yml")
    assert (seen.outcome, seen.steps) == (RehearsalOutcome.PASSED, 2), (seen.failure, seen.suspects)
    assert {"quantization", "half precision"} <= set(seen.set_aside)
    (job.folder / "qlora.yml").write_text(AXOLOTL.replace("lora_target_linear: true", "lora_target_modules: [query]"))
    seen = job.rehearse("axolotl train qlora.yml")
    assert (seen.outcome, "query" in seen.failure.error) == (RehearsalOutcome.FAILED, True)


RUN_MINDFORMER = """
import sys
from mindformers.core.context import build_context
from mindformers.tools.register import MindFormerConfig
build_context(MindFormerConfig(sys.argv[2]))
"""


@pytest.mark.parametrize(("mode", "outcome"), [(0, RehearsalOutcome.PASSED), (7, RehearsalOutcome.FAILED)])
def test_mindformers_validates_its_config(environment, tmp_path, mode, outcome):
    job = Job(tmp_path, environment("mindformers"))
    (tmp_path / "run_mindformer.py").write_text(RUN_MINDFORMER)
    (tmp_path / "msrun_launcher.sh").write_text("exit 1")
    (tmp_path / "a.yaml").write_text(f"run_mode: finetune\ncontext: {{mode: {mode}, device_target: Ascend}}\n")
    (tmp_path / "train.sh").write_text("bash msrun_launcher.sh 'run_mindformer.py --config a.yaml' 8")
    seen = job.rehearse("bash train.sh")
    assert (seen.outcome, seen.stages[-1]) == (outcome, Stage.ARGUMENTS), seen.failure


#: Waits at one stage, and says so in the rehearsal's temporary folder.
PAUSES = """
import os, tempfile, time, datasets
owner, name = {}
def pause(*args, **kwargs):
    open(os.path.join(tempfile.gettempdir(), "paused"), "w").close()
    time.sleep(600)
setattr(owner, name, pause)
"""
STAGES = {
    Stage.IMPORT: "t, 'HfArgumentParser'",
    Stage.ARGUMENTS: "t.TrainingArguments, '__post_init__'",
    Stage.MODEL: "t.LlamaForCausalLM, 'post_init'",
    Stage.DATA: "datasets.Dataset, '_map_single'",
    Stage.SETUP: "t.TrainerCallback, 'on_init_end'",
    Stage.STEP: "t.TrainerCallback, 'on_optimizer_step'",
    Stage.EVALUATION: "t.TrainerCallback, 'on_prediction_step'",
    Stage.SAVE: "t.TrainerCallback, 'on_save'",
    Stage.RESUME: "t.Trainer, '_load_optimizer_and_scheduler'",
    Stage.ENDING: "t.TrainerCallback, 'on_train_end'",
}


@pytest.mark.parametrize("stage", STAGES, ids=lambda stage: stage.value)
def test_two_rehearsals_that_are_interrupted_and_killed_at_a_stage_leave_nothing(job, stage):
    script = job.folder / "train.py"
    script.write_text(script.read_text().replace("(args,) =", PAUSES.format(STAGES[stage]) + "(args,) ="))
    launch = f"{SCRIPT.format('tiny')} --max_steps 2 --eval_strategy epoch --dataloader_num_workers 1".split()
    before = files_of(job.folder)
    with tempfile.TemporaryDirectory() as temporary:
        words = [
            *without_a_network(),
            sys.executable,
            "-m",
            "preflight",
            "check",
            "--quick",
            "--rehearse",
            "--",
            *launch,
        ]
        checks = {
            number: subprocess.Popen(words, env={**job.env, "TMPDIR": temporary}, cwd=job.folder)
            for number in (signal.SIGINT, signal.SIGKILL)
        }
        assert eventually(lambda: len(list(Path(temporary).glob("*/tmp/paused"))) == 2)
        started = [each for check in checks.values() for each in psutil.Process(check.pid).children(recursive=True)]
        for number, check in checks.items():
            check.send_signal(number)
        assert [check.wait(60) for check in checks.values()] == [-number for number in checks]
        assert eventually(lambda: not os.listdir(temporary))
        assert eventually(lambda: not any(each.is_running() and each.status() != "zombie" for each in started))
    assert files_of(job.folder) == before


def files_of(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
