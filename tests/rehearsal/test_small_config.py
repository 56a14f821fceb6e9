"""The small config keeps each kind of layer, and sizes that fit one another."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from preflight.rehearsal.children.small_config import main_depths, narrowed, with_fewer_layers


class NoModules:
    def modules(self):
        return []


def shallow(config, only_main=False, deeper=False):
    return with_fewer_layers(config, NoModules(), only_main, deeper)


@given(st.lists(st.sampled_from(["full", "sliding", "linear"]), min_size=6, max_size=60))
def test_the_first_layers_with_every_kind_are_kept(kinds):
    small = shallow({"num_hidden_layers": len(kinds), "hidden_size": 64, "layer_types": kinds})
    kept = small["layer_types"]
    assert (kept, set(kept)) == (kinds[: small["num_hidden_layers"]], set(kinds))
    assert len(kept) == 2 or set(kept[:-1]) != set(kinds)


@given(st.integers(1, 64), st.sampled_from([32, 64, 80, 128, 256]), st.booleans(), st.sampled_from([1, 2]))
def test_a_narrow_model_keeps_its_vocabulary_and_the_size_of_a_head(heads, head, grouped, scale):
    config = {"vocab_size": heads * head, "hidden_size": heads * head, "num_attention_heads": heads}
    small = next(narrowed({**config, "num_key_value_heads": 1 if grouped else heads}, scale))
    assert small["vocab_size"] == config["vocab_size"]
    assert small["hidden_size"] == head * small["num_attention_heads"] <= max(160, head) * scale
    assert small["num_attention_heads"] % small["num_key_value_heads"] == 0


def test_a_narrow_model_has_a_small_mamba_scan():
    sizes = {"mamba_chunk_size": 256, "ssm_state_size": 128, "attention_chunk_size": 8192}
    small = next(narrowed({"hidden_size": 4096, **sizes}, 1))
    assert [small[name] for name in sizes] == [16, 16, 8192]


VISION_LANGUAGE = {
    "text_config": {"num_hidden_layers": 28, "hidden_size": 3584, "num_attention_heads": 28},
    "vision_config": {
        "depth": 32,
        "hidden_size": 1280,
        "num_heads": 16,
        "out_hidden_size": 3584,
        "fullatt_block_indexes": [7, 15, 23, 31],
    },
}


def test_a_vision_tower_keeps_a_layer_of_full_attention_and_still_fits_the_language_model():
    small = next(narrowed(shallow(VISION_LANGUAGE), 1))
    tower = small["vision_config"]
    assert (tower["depth"], tower["fullatt_block_indexes"]) == (8, [7])
    assert tower["out_hidden_size"] == small["text_config"]["hidden_size"] == 128
    assert main_depths(VISION_LANGUAGE, small) == (28, 2)


@pytest.mark.parametrize(("deeper", "layers"), [(False, 2), (True, 3)])
def test_for_a_measurement_only_the_language_model_is_cut(deeper, layers):
    small = shallow(VISION_LANGUAGE, only_main=True, deeper=deeper)
    assert (small["text_config"]["num_hidden_layers"], small["vision_config"]["depth"]) == (layers, 32)
