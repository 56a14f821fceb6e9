import re

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from preflight.findings import Finding, Status

TP, PP, CP = "--tensor-model-parallel-size", "--pipeline-model-parallel-size", "--context-parallel-size"
SIZES = st.sampled_from([1, 1, 2, 3, 4, 8])
seeded = settings(
    max_examples=150,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


def test_the_whole_finding(bench):
    found = bench.problems(f"torchrun --nnodes 2 pretrain.py {TP} 2 {PP} 2 --micro-batch-size 1 --global-batch-size 3")
    message = (
        f"{TP} 2 x {PP} 2 needs a multiple of 4 ranks. Under tensor parallelism and pipeline parallelism, that many"
        " work on each batch together. This launch has 2 (2 nodes x 1). Megatron stops at start-up."
    )
    hint = f"Set {TP} to 1. Or start 2 processes on each node."
    assert found == [Finding("launch.parallel-sizes", Status.FAIL, message, hint, rule="megatron-ranks")]


def test_one_size_that_breaks_several_rules_is_reported_once(bench):
    bench.expect(f"torchrun --nproc_per_node 8 pretrain.py {TP} 3 --num-attention-heads 16", "fail multiple of 3 ranks")


def test_an_elastic_launch_fails_only_if_no_size_would_do(bench):
    bench.expect(f"torchrun --nnodes 1:3 --rdzv_backend c10d pretrain.py {TP} 2", "fine")
    bench.expect(f"torchrun --nnodes 1:3 --rdzv_backend c10d pretrain.py {TP} 4", "fail multiple of 4 ranks")


def test_the_devices_supply_a_count_that_the_launch_leaves_open(bench):
    line = f"CUDA_DEVICE_MAX_CONNECTIONS=1 torchrun --nproc_per_node gpu pretrain.py {TP} 4"
    bench.expect(line, "fine")
    bench.expect(line, "fail This launch has 6", gpus=6)


@seeded
@given(st.tuples(SIZES, SIZES, SIZES, SIZES, SIZES, SIZES), st.sampled_from([12, 14, 32, 48]), st.integers(1, 64))
def test_it_fails_exactly_when_ranks_cannot_be_laid_out(bench, sizes, width, batch):
    nodes, local, tensor, pipeline, context, micro = sizes
    line = (
        f"torchrun --nnodes {nodes} --nproc_per_node {local} pretrain.py {TP} {tensor} {PP} {pipeline} {CP} {context} "
        f"--num-layers {width} --num-attention-heads {width} --micro-batch-size {micro} --global-batch-size {batch}"
    )
    replicas = [count for count in range(1, 65) if count * tensor * pipeline * context == nodes * local]
    splits = all(width in range(0, 49, size) for size in (tensor, pipeline))
    works = replicas and splits and any(steps * micro * replicas[0] == batch for steps in range(1, 65))
    assert bool(bench.problems(line)) != bool(works)


@seeded
@given(st.integers(1, 16), st.integers(1, 8), st.integers(1, 512))
def test_a_hint_for_the_batch_mends_it(bench, ranks, micro, batch):
    line = f"deepspeed --num_gpus {ranks} --module openrlhf.cli.train_sft --micro_train_batch_size {micro}"
    verdict = bench.verdict(f"{line} --train_batch_size {batch}")
    offered = re.findall(r"\d+", verdict.partition("Set --train_batch_size to")[2])
    assert bool(offered) == bool(batch % (ranks * micro))
    assert all(bench.verdict(f"{line} --train_batch_size {value}") == "fine" for value in offered)
