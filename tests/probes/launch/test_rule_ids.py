"""Each rule of a launcher or trainer has an id, is judged from the snapshot alone, and can be waived alone."""

import pkgutil
import re
from collections import Counter

import pytest

import preflight
from compat_matrix import Matrix, schema
from compat_matrix.rows import CodedRule, TrainerRule
from preflight import snapshots
from preflight.facts.tool_settings import JobSettings, Setting, ToolSettings
from preflight.facts.trainer_settings import matches, split_term
from preflight.launch.withholding import for_snapshot
from preflight.messages.masking import Masker
from preflight.probes.launch import circumstances, rules
from preflight.probes.launch.rules import tables, waivable_names
from tests.launch.bench import PROBES, problems_in

ROWS = [row for table in TrainerRule.__subclasses__() for row in Matrix().rows(table)]
CLASHES = "swift sft --model m --dataset d --streaming true --fp16 true --bf16 true"
TOO_WIDE = "torchrun --nproc_per_node 8 pretrain.py --tensor-model-parallel-size 3 --num-attention-heads 16"


def standing(bench, line, *ignore):
    """The rules that a stored snapshot of the launch breaks, but for those that are waived."""
    path = bench.write("snapshot.json", snapshots.dumps(bench.snapshot(bench.command(line)), Masker()))
    report = preflight.check(snapshot=path, ignore=list(ignore), env={}, cwd=bench.folder)
    return [each.rule for each in report.findings if each.id in PROBES and each.is_problem and not each.waived]


def test_ids_are_plain_and_differ():
    ids = [name.split(".", 2)[2] for name in waivable_names(Matrix())]
    assert [rule for rule, count in Counter(ids).items() if count > 1] == []
    assert [rule for rule in ids if not re.fullmatch(r"[a-z0-9-]+", rule)] == []


def test_each_function_has_its_row():
    modules = rules._imported(module.name for module in pkgutil.iter_modules(rules.__path__))
    functions = [each for module in modules for each in (*rules._RULES[module], *rules._DIVISION_RULES[module])]
    assert sorted((row.id, row.probe) for row in Matrix().rows(CodedRule)) == sorted(
        (each.id, each.probe) for each in functions if each.id
    )


@pytest.mark.parametrize(
    ("line", "rule"),
    [(TOO_WIDE, "megatron-ranks"), ("accelerate launch --multi_gpu --cpu a.py", "accelerate-several-modes")],
)
def test_a_function_whose_row_is_advised_only_warns(bench, line, rule):
    snapshot = bench.snapshot(bench.command(line))
    (row,) = (row._asdict() for row in Matrix().rows(CodedRule) if row.id == rule)
    for level, status in (("advised", "warn"), ("enforced", "fail")):
        found = problems_in(snapshot, matrix=Matrix({"coded_rules": [{**row, "level": level}]}))
        assert [each.status for each in found if each.rule == rule] == [status]


def test_one_rule_is_waived_alone_and_the_probe_waives_all(bench):
    bench.install(ms_swift="4.2.0", transformers="4.57.0")
    assert standing(bench, CLASHES) == ["transformers-fp16-with-bf16", "swift-streaming-without-max-steps"]
    assert standing(bench, CLASHES, "launch.refused.transformers-fp16-with-bf16") == [
        "swift-streaming-without-max-steps"
    ]
    assert standing(bench, CLASHES, "launch.refused") == []


@pytest.mark.parametrize(
    ("line", "first", "second"),
    [
        (TOO_WIDE, "launch.parallel-sizes.megatron-ranks", "megatron-heads"),
        (
            "llamafactory-cli train --model_name_or_path /m --use_galore --deepspeed {}",
            "launch.refused.llamafactory-galore-with-lora",
            "llamafactory-galore-with-deepspeed",
        ),
        (
            "accelerate launch --multi_gpu --cpu --num_processes 1 a.py",
            "launch.refused.accelerate-several-modes",
            "accelerate-multi-gpu-with-one-process",
        ),
    ],
)
def test_a_waived_rule_hides_no_other(bench, line, first, second):
    bench.install(llamafactory="0.9.3")
    assert standing(bench, line) == [first.split(".", 2)[2]]
    assert standing(bench, line, first) == [second]


def test_a_stored_launch_is_judged_by_the_tables_of_the_day(bench):
    bench.install(ms_swift="4.2.0")
    snapshot = bench.snapshot(bench.command("swift sft --model m --dataset d --use_dora true --lora_rank 8"))
    assert problems_in(snapshot) == []
    row = {"id": "site-no-dora", "given": ["use_dora", "lora_rank=4|8"]}
    for level, status in (("advised", "warn"), ("enforced", "fail")):
        (finding,) = problems_in(snapshot, matrix=Matrix({"swift_rules": [{**row, "level": level}]}))
        assert (finding.rule, finding.status) == ("site-no-dora", status)
        assert finding.message == "ms-swift 4.2.0 refuses --use_dora with --lora_rank 8."


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.id)
def test_a_snapshot_keeps_the_values_that_a_row_compares(row):
    terms = map(split_term, row.given)
    found = {name: Setting((values[-1] if values else "some text",), name) for name, values in terms}
    assert matches(row, for_snapshot(JobSettings(trainer=ToolSettings(found))).trainer)


def test_every_condition_of_the_schema_is_implemented():
    on_the_machine = {value for name, value in vars(circumstances).items() if name.isupper()}
    assert set(tables.CONDITIONS) <= set(schema.RULE_CONDITIONS) <= {*tables.CONDITIONS, *on_the_machine}
