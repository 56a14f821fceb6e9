import pytest

from preflight.facts.paths import PathRole

CONFIG = "base_model: models/qwen\noutput_dir: out\n"


@pytest.mark.parametrize(
    ("line", "launcher", "processes"),
    [
        ("axolotl train a.yml --num-processes 4", "accelerate", 4),
        ("axolotl train a.yml -- --multi_gpu --num_processes 2", "accelerate", 2),
        ("axolotl train --launcher torchrun a.yml -- --nproc_per_node 8", "torchrun", 8),
        ("axolotl train --num-processes 2 --debug a.yml", "accelerate", 2),
        ("axolotl train a.yml --launcher=python --sweep grid.yml", "python", 1),
        ("python -m axolotl.cli.main train a.yml --no-accelerate", "python", 1),
        ("torchrun --nproc_per_node 2 -m axolotl.cli.train a.yml", "torchrun", 2),
    ],
)
def test_it_hands_its_config_to_a_launcher(bench, line, launcher, processes):
    bench.write("a.yml", CONFIG)
    job = bench.job(line)
    assert (job.launcher, job.trainer, job.processes.per_node) == (launcher, "axolotl", processes)
    assert (job.model.name, bench.paths(line, PathRole.CONFIG)) == ("models/qwen", {"a.yml": True})


@pytest.mark.parametrize("arguments", ["job.conf --accelerate-config made-later.yml", "https://example.com/a.yml"])
def test_no_other_file_is_taken_for_the_config(bench, arguments):
    assert bench.paths(f"python -m axolotl.cli.train {arguments}", PathRole.CONFIG) == {}


def test_a_flag_outranks_the_config(bench):
    bench.write("a.yml", CONFIG)
    line = "axolotl train a.yml --base-model other --output-dir=runs"
    assert (bench.job(line).model.name, list(bench.paths(line, PathRole.OUTPUT))) == ("other", ["runs"])


@pytest.mark.parametrize(
    ("more", "certain"), [("", True), ("reinit_weights: true", False), ("model_type: MambaLMHeadModel", False)]
)
def test_the_model_is_in_doubt_where_it_may_be_loaded_in_another_way(bench, more, certain):
    bench.write("a.yml", CONFIG + more)
    assert bench.job("axolotl train a.yml").model.certain is certain


def test_its_other_commands_train_nothing_here(bench):
    assert not bench.job("axolotl preprocess a.yml").trains
    assert bench.job("axolotl train a.yml --cloud modal.yml").elsewhere
