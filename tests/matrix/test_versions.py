import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement

from compat_matrix.versions import (
    Comparisons,
    ascend_older,
    ascend_order,
    declared,
    is_final,
    line,
    numbers,
    public,
    satisfies,
)

#: Oldest first, from Ascend/pytorch COMPATIBILITY.en.md, Ascend/cann-container-image and hicann/release-management.
IN_ORDER = {
    "cann": "7.0.RC1 7.0.0 8.0.RC1 8.0.RC2.alpha001 8.0.RC2 8.0.RC3.alpha003 8.0.RC3 8.0.0 8.1.RC1.alpha002 8.1.RC1 "
    "8.2.RC1.alpha003 8.2.RC1 8.2.RC2 8.3.RC1.alpha003 8.3.RC1 8.3.RC2 8.5.0.alpha002 8.5.0 8.5.1 8.5.2 9.0.0-beta.1 "
    "9.0.0-beta.2 9.0.0 9.0.1 9.1.0-beta.1 9.1.0-beta.3 9.1.0 9.1.1 9.2.0-beta.1 9.2.0-beta.2 9.2.0",
    "driver": "23.0.rc3 23.0.0 23.0.2.1 23.0.7 24.1.rc1 24.1.rc2 24.1.rc2.2 24.1.rc3 24.1.rc3.7 24.1.0 24.1.0.3 "
    "25.0.rc1 25.0.rc1.1 25.2.0 25.2.3 25.3.rc1 25.5.0 25.5.2 26.0.rc1 26.1.0 26.1.1 26.2.rc1",
    "release": "5.0.rc3 5.0.0 6.0.rc1 6.0.rc2 6.0.rc3 6.0.0 7.0.0 7.1.0 7.2.0 7.3.0 7.3.1 26.0.0 26.0.1 26.1.0 26.2.0",
}
small = st.integers(0, 30)
ascend = st.builds(
    "{}.{}.{}{}{}".format,
    small,
    small,
    st.sampled_from(["", "RC", "T"]),
    small,
    st.sampled_from(["", ".2", "-beta.1", ".alpha003"]),
)
dotted = st.lists(small, min_size=1, max_size=3).map(lambda parts: ".".join(map(str, parts)))
bounds = st.lists(st.builds("{}{}".format, st.sampled_from(["<", "<=", "==", "!=", ">=", ">"]), dotted), max_size=3)


@pytest.mark.parametrize("kind", IN_ORDER)
def test_ascend_versions_sort_as_they_were_released(kind):
    for earlier, later in itertools.combinations(IN_ORDER[kind].split(), 2):
        assert ascend_order(earlier) < ascend_order(later)
        assert not ascend_older(later, earlier)


@pytest.mark.parametrize(
    ("version", "than", "older"),
    [
        ("8.0.RC3", "8.0.0", True),
        ("8.0.RC3.beta1", "8.0.RC3", False),
        ("8.2.RC1.alpha003", "8.2.RC1", False),
        ("24.1.rc3", "24.1.rc3.7", False),
        ("8.0.T63", "8.0.0", False),
        ("7.0.T10", "8.0.RC1", True),
        ("V100R001C21", "8.5.0", False),
        (None, "8.5.0", False),
    ],
)
def test_only_an_earlier_release_is_older(version, than, older):
    assert ascend_older(version, than) is older


@given(ascend)
def test_case_and_space_make_no_other_ascend_version(version):
    assert ascend_order(f" {version.lower()}\r\n") == ascend_order(version.upper()) is not None
    assert ascend_order(version)[:2] == line(version)


@given(ascend, ascend, ascend)
def test_older_is_a_strict_order(one, two, three):
    assert not (ascend_older(one, two) and ascend_older(two, one))
    assert ascend_older(one, three) or not (ascend_older(one, two) and ascend_older(two, three))


@given(st.none() | st.text() | st.text("0123456789.+-rcaTdev", max_size=30))
def test_no_text_raises(text):
    assert len(numbers(text)) <= 3
    assert ascend_older(text, text) is False
    assert satisfies(text, "") is not False
    assert "+" not in public(text)


@given(st.lists(st.integers(0, 999), min_size=1, max_size=3), st.sampled_from(["", "+cu128", "rc1", "-open"]))
def test_numbers_are_read_as_integers(parts, tail):
    assert numbers(".".join(f"{part:02}" for part in parts) + tail) == tuple(parts)


@pytest.mark.parametrize("version", ["2.6.0a0+ecf3bae40a.nv25.1", "2.6.0.dev20241112+cu124", "2.6.0rc1"])
def test_a_pre_release_counts_as_its_release_unless_strictly(version):
    assert (satisfies(version, ">=2.6"), satisfies(version, ">=2.6", strictly=True)) == (True, False)
    assert not is_final(version)


def test_a_build_or_a_post_release_is_final_and_nonsense_is_unknown():
    assert is_final("2.7.1.post2")
    assert is_final("2.8.0+cu128")
    assert satisfies("main", ">=1") is None


@given(
    st.sampled_from(["torch_npu", "Pillow[a,b]", "ruamel.yaml"]),
    bounds,
    st.sampled_from(["{}", " ({})", " {} "]),
    dotted,
)
def test_a_declared_range_is_read_as_packaging_reads_it(name, bounds, form, version):
    text = name + form.format(", ".join(bounds))
    assert declared(text).is_met_by(version, {}) == Requirement(text).specifier.contains(version)
    assert declared(text).name in ("torch-npu", "pillow", "ruamel-yaml")


@pytest.mark.parametrize(
    ("text", "met"),
    [
        ("numpy<2; python_version < '3.12'", False),
        ("numpy<2; python_version >= '3.12'", True),
        ("numpy<2; nonsense", True),
        ("numpy>=3.*", True),
    ],
)
def test_a_range_that_does_not_apply_or_is_invalid_is_met(text, met):
    assert declared(text).is_met_by("2.1.0", {"python_version": "3.11"}) is met


@pytest.mark.parametrize("text", ["--upgrade", "torch @ https://example.com/torch.whl", ""])
def test_an_option_or_an_address_is_no_range(text):
    assert declared(text) is None


def test_an_earlier_answer_is_not_asked_for_again():
    first, second = Comparisons(), Comparisons()
    assert [first.result(("2.8", wanted), lambda wanted=wanted: wanted == ">2") for wanted in (">2", "<2")] == [
        True,
        False,
    ]
    second.remembered = first.used
    assert second.result(("2.8", "<2"), lambda: pytest.fail("It was asked again.")) is False
    assert list(second.used.values()) == [False]
