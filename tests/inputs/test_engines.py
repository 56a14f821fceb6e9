"""Checkpoints of DeepSpeed, FSDP, Megatron, verl and MindFormers, and datasets that come with an index."""

import json
import struct

import pytest

from tests.fakes.environments import found

TRACKER = "latest_checkpointed_iteration.txt"
TRAINER_FILES = {
    "model.safetensors.index.json": '{"weight_map": {}}',
    "pytorch_model.bin": "x",
    "trainer_state.json": "{}",
}
ZERO = ["mp_rank_00_model_states.pt", *(f"bf16_zero_pp_rank_{rank}_mp_rank_00_optim_states.pt" for rank in (0, 1))]


def write(workspace, folder, names):
    for name in names:
        workspace.write(f"{folder}/{name}", names[name] if isinstance(names, dict) else "x")


def assert_says(workspace, command, id, status, text="", env=None):
    finding = found(workspace.check(*command.split(), quick=True, env=env), id)
    assert (finding.status.value, text in finding.message) == (status, True), finding.message


def swift(workspace, flags, status, text="", ranks=2):
    workspace.install("ms-swift", "4.6.0")
    command = f"swift sft --model m --dataset a/b --tuner_type full --resume_from_checkpoint ./saved {flags}"
    assert_says(workspace, command, "launch.resume", status, text, {"NPROC_PER_NODE": str(ranks)})


@pytest.mark.parametrize(
    ("files", "stage", "ranks", "status", "text"),
    [
        (ZERO, 2, 2, "pass", ""),
        (ZERO, 2, 4, "fail", "for 2 ranks"),
        (ZERO, 3, 2, "fail", "ZeRO stage 3"),
        ([ZERO[0], ZERO[2]], 2, 2, "fail", "state of rank 0"),
        ([], 2, 2, "fail", "save_only_model"),
    ],
)
def test_deepspeed(workspace, files, stage, ranks, status, text):
    write(workspace, "saved", {**TRAINER_FILES, **({"latest": "global_step5"} if files else {})})
    write(workspace, "saved/global_step5", files)
    swift(workspace, f"--deepspeed zero{stage}", status, text, ranks)


def test_ms_swift_can_take_only_the_weights_of_a_deepspeed_run(workspace):
    write(workspace, "saved", TRAINER_FILES)
    swift(workspace, "--deepspeed zero2 --resume_only_model true", "pass")


@pytest.mark.parametrize(
    ("files", "flags", "status", "text"),
    [
        (["__0_0.distcp", ".metadata"], "--fsdp full_shard", "pass", ""),
        (["__0_0.distcp"], "--fsdp full_shard", "fail", ".metadata"),
        (["__0_0.distcp", ".metadata"], "", "fail", "saved under FSDP"),
    ],
)
def test_fsdp(workspace, files, flags, status, text):
    write(workspace, "saved", {"trainer_state.json": "{}", "scheduler.pt": "x", "optimizer_0/.metadata": "x"})
    write(workspace, "saved/pytorch_model_fsdp_0", files)
    swift(workspace, flags, status, text)


def test_an_empty_checkpoint(workspace):
    (workspace.cwd / "saved").mkdir()
    swift(workspace, "", "fail", "is empty")


def megatron(workspace, flags, tensor=1, pipeline=1, script="pretrain_gpt.py"):
    workspace.write(script, "import mindspeed")
    sizes = f"--tensor-model-parallel-size {tensor} --pipeline-model-parallel-size {pipeline}"
    return f"torchrun --nproc_per_node 4 {script} {sizes} {flags}"


@pytest.mark.parametrize(
    ("ranks", "tensor", "pipeline", "status"),
    [
        ("00", 1, 1, "pass"),
        ("00_000 00_001 01_000 01_001", 2, 2, "pass"),
        ("00_000 00_001", 1, 4, "fail"),
        ("00 01", 1, 2, "fail"),
        ("00 01", 1, 1, "fail"),
        ("00_000 00_001 00_002 00_003", 1, 2, "warn"),
    ],
)
def test_megatrons_folders_against_the_parallel_sizes(workspace, ranks, tensor, pipeline, status):
    workspace.write(f"saved/{TRACKER}", "release\n")
    write(workspace, "saved/release", [f"mp_rank_{rank}/model_optim_rng.pt" for rank in ranks.split()])
    assert_says(workspace, megatron(workspace, "--load saved", tensor, pipeline), "launch.resume", status)


@pytest.mark.parametrize(
    ("files", "flags", "status", "text"),
    [
        ({}, "", "skip", ""),
        ({"config.json": "{}"}, "", "warn", "random weights"),
        ({TRACKER: "20", "iter_0000010/mp_rank_00/model_optim_rng.pt": "x"}, "", "fail", "iter_0000020"),
        ({TRACKER: "10", "iter_0000010/mp_rank_00/model_optim_rng.pt": ""}, "", "fail", "is empty"),
        (
            {TRACKER: "10", "iter_0000010/mp_rank_00/model_optim_rng.pt": "x"},
            "--use-distributed-optimizer",
            "fail",
            "distrib_optim",
        ),
        ({TRACKER: "10", "iter_0000010/__0_0.distcp": "x", "iter_0000010/.metadata": "x"}, "", "pass", ""),
    ],
)
def test_megatrons_tracker_and_files(workspace, files, flags, status, text):
    write(workspace, "saved", files)
    assert_says(workspace, megatron(workspace, f"--load saved {flags}"), "launch.resume", status, text)


def write_indexed(workspace, prefix, lengths=(3, 5), cut=0):
    offsets = [4 * sum(lengths[:index]) for index in range(len(lengths))]
    count = len(lengths)
    index = b"MMIDIDX\0\0" + struct.pack(f"<QBQQ{count}i{count}q", 1, 4, count, count + 1, *lengths, *offsets)
    (workspace.cwd / f"{prefix}.idx").write_bytes(index + struct.pack(f"<{count + 1}q", *range(count + 1)))
    (workspace.cwd / f"{prefix}.bin").write_bytes(bytes(4 * sum(lengths) - cut))


def test_a_bin_file_against_its_index(workspace):
    command = megatron(workspace, "--data-path 0.5 one 0.5 two")
    write_indexed(workspace, "one")
    write_indexed(workspace, "two")
    assert_says(workspace, command, "data.files", "pass")
    write_indexed(workspace, "two", cut=1)
    assert_says(workspace, command, "data.files", "fail", "two.bin is cut short")
    (workspace.cwd / "two.bin").unlink()
    assert_says(workspace, command, "data.files", "fail", "lacks its file two.bin")


def test_mindspeeds_instruction_data(workspace):
    command = megatron(workspace, "--data-path sums --is-instruction-dataset", script="posttrain_gpt.py")
    assert_says(workspace, command, "data.files", "fail", "sums_packed_")
    write_indexed(workspace, "sums_packed_input_ids_document")
    write_indexed(workspace, "sums_packed_labels_document")
    assert_says(workspace, command, "data.files", "pass")
    write_indexed(workspace, "sums_packed_labels_document", lengths=(3,))
    assert_says(workspace, command, "data.files", "fail", "different numbers of rows")


def test_a_placeholder_for_the_data_is_one_finding(workspace):
    command = megatron(workspace, "--data-path your data path --is-instruction-dataset", script="posttrain_gpt.py")
    (finding,) = (each for each in workspace.check(*command.split()).findings if each.id == "data.files")
    assert "The dataset your data path lacks" in finding.message


@pytest.mark.parametrize(
    ("flags", "status", "text"),
    [
        ("trainer.n_gpus_per_node=2", "pass", ""),
        ("trainer.n_gpus_per_node=4", "fail", "world size of 2"),
        ("trainer.n_gpus_per_node=4 trainer.resume_mode=disable", "skip", ""),
        ("trainer.resume_mode=resume_path trainer.resume_from_path=run", "fail", "global_step_N"),
    ],
)
def test_verl_resumes_unasked(workspace, flags, status, text):
    workspace.write(f"run/{TRACKER}", "5")
    kinds = ("model", "optim", "extra_state")
    write(workspace, "run/global_step_5/actor", [f"{kind}_world_size_2_rank_{n}.pt" for kind in kinds for n in (0, 1)])
    command = f"python -m verl.trainer.main_ppo actor_rollout_ref.model.path=m trainer.default_local_dir=run {flags}"
    assert_says(workspace, command, "launch.resume", status, text)


def mindformers(workspace, **config):
    workspace.write("run_mindformer.py")
    workspace.write("job.yaml", json.dumps({"run_mode": "finetune", "use_parallel": True, **config}))
    return "msrun --worker_num 4 --local_worker_num 4 run_mindformer.py --config job.yaml"


@pytest.mark.parametrize(("ranks", "converts", "status"), [(4, False, "pass"), (2, False, "fail"), (2, True, "pass")])
def test_mindformers_rank_folders(workspace, ranks, converts, status):
    write(workspace, "saved", [f"rank_{rank}/model_{rank}.ckpt" for rank in range(ranks)])
    command = mindformers(workspace, load_checkpoint="./saved", auto_trans_ckpt=converts)
    assert_says(workspace, command, "launch.resume", status)


def test_a_mindrecord_file_needs_its_index(workspace):
    (workspace.cwd / "sums.mindrecord").write_bytes(struct.pack("<QQQ", 2**24, 2**25, 2) + b"{}")
    loader = {"type": "MindDataset", "dataset_dir": "sums.mindrecord"}
    command = mindformers(workspace, train_dataset={"data_loader": loader})
    assert_says(workspace, command, "data.files", "fail", "sums.mindrecord.db")
    workspace.write("sums.mindrecord.db")
    assert_says(workspace, command, "data.files", "skip")
