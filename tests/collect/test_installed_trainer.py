"""A launch and the user's Python, held against what the installed packages say of themselves."""

import subprocess

import pytest

from tests.fakes import trainers
from tests.fakes.environments import Workspace, found, problems

SFT = ("swift", "sft", "--model", "a/b", "--dataset", "c/d")


def said(report, id):
    return [
        f"{each.status.value} {each.message} {each.hint}"
        for each in report.findings
        if each.id == id and each.is_problem
    ]


def assert_says(report, id, expected):
    """`expected` is a status and words of the one finding, or empty for none."""
    status, _, words = expected.partition(" ")
    assert [(each.partition(" ")[0], words in each) for each in said(report, id)] == [(status, True)] * bool(
        expected
    ), said(report, id)


@pytest.fixture(scope="module")
def swift(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("swift"))
    trainers.install_swift(workspace)
    workspace.settle()
    assert found(workspace.check(*SFT), "launch.arguments").status == "pass"
    return workspace


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--learning_rate 1e-4 --output_dir elsewhere --bf16 --lora_r 4 --template qwen", ""),
        ("--lora_rnak 8", "fail Did you mean lora_rank?"),
        ("--lora_rnak 8 --ignore_args_error true", "warn has no --lora_rnak"),
        ("--train_type lora", "fail Write --tuner_type instead of --train_type."),
        ("--lora 8", "fail --lora_alpha and --lora_rank"),
        ("--seed three", "fail 'three'"),
        ("--seed 1.0", "fail a whole number"),
        ("--seed 12345678901", ""),
        ("--seed", "fail has no value"),
        ("--seed 1 2", "fail takes one"),
        ("--bf16 auto", "fail true or false"),
        ("--padding_side lefts", "fail Did you mean left?"),
        ("--template qwen2", "fail Did you mean qwen?"),
    ],
)
def test_a_release_that_no_table_knows_is_asked_once(swift, flags, expected):
    report = swift.check(*SFT, *flags.split())
    assert_says(report, "launch.arguments", expected)
    assert (report.summary.imports, said(report, "launch.refused")) == ("remembered", [])
    assert not (swift.cwd / "trained").exists()


def test_an_unknown_subcommand(swift):
    assert_says(swift.check("swift", "sfft"), "launch.arguments", "fail Did you mean sft?")


def test_a_value_of_free_text_stays_out_of_the_snapshot(swift):
    out = swift.run("snapshot", "--", *SFT, "--seed", "three", "--tuner_type", "lora", "--note", "0ff1ce0ff1ce").stdout
    assert ("three" in out, "0ff1ce" in out) == (True, False)


def test_a_plugin_may_register_a_template_and_its_imports_are_tried(swift):
    swift.write("plugins/beside.py")
    swift.write(
        "plugins/good.py", "import beside\nfrom swift.pipelines import TEMPLATES\nTEMPLATES['mine'] = open('ran', 'w')"
    )
    swift.write("plugins/old.py", "from swift.llm import register_dataset")
    assert swift.check(*SFT, "--external_plugins", "plugins/good.py", "--template", "mine").gate_open
    assert_says(swift.check(*SFT, "--external_plugins", "plugins/old.py"), "packages.import", "fail swift.llm")
    assert not (swift.cwd / "ran").exists()


def test_the_stages_trainer_the_reporter_and_the_program_are_imported(workspace):
    trainers.install_swift(workspace)
    workspace.write(workspace.site / "swift/preference.py", "import trl.gone")
    workspace.install("wandb", "0.20.0", "1/0")
    assert_says(workspace.check(*SFT), "packages.import", "")
    assert_says(workspace.check("swift", "rlhf", *SFT[2:]), "packages.import", "fail swift.preference")
    assert_says(workspace.check(*SFT, "--report_to", "wandb"), "packages.import", "fail in wandb 0.20.0")
    workspace.install("othertrainer", "1.0", "raise RuntimeError('broken')")
    workspace.write(
        workspace.python.parent / "other", f"#!{workspace.python}\nfrom othertrainer import main\nmain()", True
    )
    assert_says(workspace.check("other", "train"), "packages.import", "fail in othertrainer 1.0")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("seed: 1", ""),
        ("lora_r: 4", "fail has no lora_r"),
        ("learning_rate: fast", "fail takes a number"),
        ("lora_rank: high", "warn takes a whole number"),
        ("padding_side: top", "warn does not have"),
        ("eval_strategy: step", "fail Did you mean steps?"),
    ],
)
def test_a_configs_keys_do_not_go_through_argparse(workspace, line, expected):
    trainers.install_llamafactory(workspace)
    workspace.write("train.yaml", f"\ufeff# A comment.\r\ntemplate: qwen\r\n{line}\r\n")
    assert_says(workspace.check("llamafactory-cli", "train", "train.yaml"), "launch.arguments", expected)


SCRIPT = """
from dataclasses import dataclass
from transformers import HfArgumentParser, TrainingArguments

@dataclass
class Mine(TrainingArguments):
    rank: int = 8
    shuffle: bool = True
    seed: str = "random"

def main():
    HfArgumentParser([Mine]).parse_args_into_dataclasses({})

if __name__ == "__main__":
    main()
"""


@pytest.mark.parametrize(
    ("options", "flags", "expected"),
    [
        ("", "--rank 4 --seed random --no_shuffle --max_steps 2", ""),
        ("", "--evaluation_strategy no", "fail Write --eval_strategy"),
        ("", "--max_steps many", "fail whole number"),
        ("return_remaining_strings=True", "--other 1", ""),
        ("args=[]", "--max_steps many", ""),
    ],
)
def test_a_scripts_parser_is_its_own_fields_and_the_installed_ones(workspace, options, flags, expected):
    trainers.install_transformers(workspace)
    workspace.write("train.py", SCRIPT.format(options))
    assert_says(workspace.check("python", "train.py", *flags.split()), "launch.arguments", expected)


OLD = "TrainingArguments(evaluation_strategy='no')"
KEYWORDS, IMPORT = {"packages.keywords": "fail"}, {"packages.import": "fail"}


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("TrainingArguments(eval_strategy='no', **more)", {}),
        (OLD, KEYWORDS),
        (f"for kind in [TrainingArguments]:\n    kind.__init__ = print\n{OLD}", {}),
        (f"def main():\n    print(transformers.{OLD})\nif __name__ == '__main__':\n    main()", KEYWORDS),
        (f"def never():\n    {OLD}", {}),
        (f"if old:\n    {OLD}", {}),
        (f"x = {OLD} if old else None", {}),
        (f"try:\n    {OLD}\nexcept TypeError:\n    pass", {}),
        (f"def make():\n    if new:\n        return\n    {OLD}\nmake()", {}),
        (f"if new:\n    raise SystemExit(0)\n{OLD}", {}),
        (f"TrainingArguments = dict\n{OLD}", {}),
        (f"TrainingArguments.__init__ = lambda self, **options: None\n{OLD}", {}),
        ("transformers.anything(old=1)\ntransformers.lenient(old_name=1)", {}),
        ("transformers.AdamW([])", IMPORT),
        ("def main():\n    from transformers import AdamW\nmain()", IMPORT),
        ("def main():\n    import nowhere\nmain()", {"packages.missing": "fail"}),
        ("def main():\n    prepare()\n    import broken\nmain()", {"packages.import": "warn"}),
        ("if npu:\n    import broken\ntransformers.added_by_it", {}),
    ],
)
def test_only_what_the_users_python_surely_does_is_judged(workspace, code, expected):
    trainers.install_transformers(workspace)
    workspace.install("broken", "1.0", "1/0")
    workspace.write("train.py", f"import transformers\nfrom transformers import TrainingArguments\n{code}\n")
    assert problems(workspace.check("python", "train.py")) == expected


SWITCHES = """
def load(path=None): pass
def seed(): pass
def _swap():
    global load
    load = lambda **options: None
def accept_old_names():
    _swap()
def add_tools():
    globals()["tools"] = print
"""


@pytest.mark.parametrize(
    ("code", "works"),
    [
        ("lib.seed()\nlib.load(file=1)", False),
        ("lib.load(file=1)\nlib.accept_old_names()", False),
        ("lib.accept_old_names()\nlib.load(file=1)", True),
        ("if 0:\n    import other\nlib.accept_old_names()\nlib.load(file=1)", True),
        ("lib.add_tools()\nlib.tools()", True),
        ("vars(lib)['load'] = dict\nlib.load(file=1)", True),
        ("lib.__dict__.update(load=dict)\nlib.load(file=1)", True),
        ("alias = lib\nalias.load = dict\nlib.load(file=1)", True),
        ("def loosen(module):\n    setattr(module, 'load', dict)\nloosen(lib)\nlib.load(file=1)", True),
    ],
)
def test_a_function_that_was_replaced_is_not_held_against_its_first_signature(workspace, code, works):
    trainers.install_transformers(workspace)
    workspace.install("lib", "1.0", SWITCHES)
    workspace.write("train.py", f"import transformers, lib\n{code}\n")
    really = subprocess.run([workspace.python, "-B", "train.py"], cwd=workspace.cwd, capture_output=True)
    assert (not really.returncode, workspace.check("python", "train.py").gate_open) == (works, works)


@pytest.mark.parametrize(
    ("source", "status"),
    [("raise ValueError(f'size ({n}) must be divisible by `num_generations`')", "fail"), ("", "warn")],
)
def test_a_newer_release_that_still_checks_the_groups_fails_a_bad_batch(workspace, source, status):
    trainers.install_transformers(workspace)
    workspace.install("trl", "99.0.0", files={"trl/trainer/grpo_config.py": source})
    workspace.write(workspace.python.parent / "trl", f"#!{workspace.python}\n", executable=True)
    flags = ("--num_processes", "1", "--per_device_train_batch_size", "3", "--gradient_accumulation_steps", "1")
    assert found(workspace.check("trl", "grpo", *flags, "--num_generations", "8"), "launch.batch-size").status == status


@pytest.mark.parametrize(
    ("flags", "status"), [("--use_cpu", "fail"), ("--use_cpu --nproc_per_node 2", "pass"), ("", "skip")]
)
def test_a_job_for_the_cpu_has_one_process_where_there_is_no_device(workspace, flags, status):
    trainers.install_transformers(workspace)
    workspace.install("trl", "1.9.0")
    workspace.write(workspace.python.parent / "trl", f"#!{workspace.python}\n", executable=True)
    command = f"trl grpo --per_device_train_batch_size 4 --num_generations 8 {flags}"
    assert found(workspace.check(*command.split(), quick=True), "launch.batch-size").status == status


@pytest.mark.parametrize(
    ("transformers", "files", "flags", "expected"),
    [
        ("4.57.1", {}, "--fp16 true --bf16 true", "fail"),
        ("99.0.0", {}, "--fp16 true --bf16 true", "warn"),
        (
            "99.0.0",
            {"transformers/training_args.py": "'At most one of fp16 and bf16 can be True, but not both'"},
            "--fp16 true --bf16 true",
            "fail",
        ),
        # A newer ms-swift may supply what is absent.
        ("4.57.1", {}, "--optim galore_adamw", "warn"),
        ("4.57.1", {}, "--packing true", "warn"),
        (
            "4.57.1",
            {"swift/arguments/sft.py": "'It requires a flash attention implementation.'"},
            "--packing true",
            "fail",
        ),
    ],
)
def test_a_rule_holds_under_a_newer_release_while_its_error_is_there(workspace, transformers, files, flags, expected):
    workspace.install("ms-swift", "99.0.0")
    workspace.install("transformers", transformers)
    workspace.write(workspace.python.parent / "swift", f"#!{workspace.python}\n", executable=True)
    for path, text in files.items():
        workspace.write(workspace.site / path, text)
    assert_says(workspace.check(*SFT, *flags.split(), quick=True), "launch.refused", expected)


TRAINER = """
class Base:
    def train(self):
        loop = self.loop
        for step in range(3):
            loop()

    def loop(self):
        if is_other_platform_enabled():
            return
        self.compute_loss(1, 2, count=3)
        if self.evaluates:
            self.evaluate(1, 2)

class Trainer(Base):
    def loop(self):
        super().loop()
"""
OLD_LOSS = "def compute_loss(self, model, inputs): pass"


@pytest.mark.parametrize(
    ("methods", "use", "expected"),
    [
        (OLD_LOSS, "Mine().train()", "fail with count"),
        (OLD_LOSS, "trainer = Mine()\ntrainer.train()", "fail with count"),
        (OLD_LOSS, "trainer = Mine()\nif wanted:\n    trainer.train()", "warn with count"),
        (OLD_LOSS, "if old:\n    Mine().train()", ""),
        ("def compute_loss(self, model, inputs, **more): pass", "Mine().train()", ""),
        (f"@adapted\n    {OLD_LOSS}", "Mine().train()", ""),
        (f"{OLD_LOSS}\n    def loop(self): pass", "Mine().train()", ""),
        ("def evaluate(self, data): pass", "Mine().train()", "warn more arguments"),
    ],
)
def test_an_override_must_take_what_its_base_class_passes(workspace, methods, use, expected):
    workspace.install("fitter", "1.0", TRAINER)
    workspace.write("train.py", f"from fitter import Trainer\nclass Mine(Trainer):\n    {methods}\n{use}\n")
    assert_says(workspace.check("python", "train.py"), "packages.overrides", expected)
