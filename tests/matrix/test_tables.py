"""Every table against its schema, its sources and the other tables."""

import datetime
import re
from collections import Counter
from pathlib import Path

import pytest

from compat_matrix import Matrix, schema
from compat_matrix.loader import parse_toml, path_of
from compat_matrix.rows import (
    TABLES,
    BadPair,
    CannDriver,
    Companion,
    CudaDriver,
    CudaToolkit,
    MindFormers,
    MindSpore,
    Release,
    TorchNpu,
    TorchNpuCann,
    TorchWheel,
)
from compat_matrix.subjects import subjects
from compat_matrix.versions import ascend_older, ascend_order, declared, line, numbers, satisfies
from preflight.probes.stack.conditions import CONDITIONS

#: An address, a repository, or a numbered release of something that was read or run.
CHECKABLE = r"https://|[\w.-]+/[\w.-]+|\d+\.\d+|METADATA"
rows = Matrix().rows
each_table = pytest.mark.parametrize("name", TABLES)


def written(name):
    return Path(path_of(name)).read_text(encoding="utf-8")


def releases(package):
    return {version: row for row in rows(Release) if row.package == package for version in row.versions}


def test_each_file_is_a_table_and_is_documented():
    files = Path(path_of("releases")).parent.glob("*.toml")
    assert {path.stem for path in files} == {*TABLES, "packages"}
    manual = (Path(__file__).parents[2] / "docs/matrix.md").read_text()
    assert [name for name in TABLES if f"`{name}`" not in manual] == []


@each_table
def test_rows_fit_the_schema(name):
    table = rows(TABLES[name])
    assert written(name).startswith("# ")
    assert table
    assert [schema.checked(TABLES[name], row._asdict()) for row in table] == list(table)
    assert [key for key, count in Counter(map(schema.key, table)).items() if count > 1] == []
    assert all(map(subjects, table))


@each_table
def test_rows_have_a_source_and_a_date(name):
    table = rows(TABLES[name])
    assert [row for row in table if not re.search(CHECKABLE, row.source)] == []
    assert all(row.date >= datetime.date(2027, 1, 1) for row in table)
    assert set(parse_toml(written(name)).get("sources", {}).values()) <= {row.source for row in table}


def test_the_schema_knows_each_condition():
    assert set(schema.CONDITIONS) == set(CONDITIONS)


@pytest.mark.parametrize("row", rows(BadPair), ids=lambda row: row.fix)
def test_a_fix_leaves_its_bad_pair(row):
    fix = declared(row.fix)
    within = [version for version in releases(fix.name) if satisfies(version, fix.wanted)]
    assert within or not releases(fix.name)
    assert not any(satisfies(version, row.versions[fix.name]) for version in within)


def test_no_cuda_was_released_with_a_driver_below_its_floor():
    floors = {row.cuda: numbers(row.driver) for row in rows(CudaDriver)}
    drivers = [numbers(row.driver) for row in rows(CudaToolkit)]
    assert drivers == sorted(drivers)
    assert all(numbers(row.driver) >= floors[numbers(row.cuda)[0]] for row in rows(CudaToolkit))
    assert {row.cuda for row in rows(TorchWheel)} <= {row.cuda for row in rows(CudaToolkit)}


def test_each_torch_was_published_and_has_one_default_build():
    wheels = rows(TorchWheel)
    assert {row.torch for row in wheels} <= releases("torch").keys()
    assert Counter(row.torch for row in wheels if row.pypi) == dict.fromkeys((row.torch for row in wheels), 1)
    # The allocator's probe takes the last row for the newest torch that we know.
    assert line(wheels[-1].torch) == max(line(row.torch) for row in wheels)


@pytest.mark.parametrize("package", ["torchvision", "torchaudio"])
def test_companions_agree_with_their_metadata(package):
    for version, release in releases(package).items():
        (row,) = (row for row in rows(Companion) if row.package == package and satisfies(version, row.versions))
        pins = [each.wanted.lstrip(">=") for each in map(declared, release.requires) if each.name == "torch"]
        assert all(satisfies(pin, row.torch) for pin in pins)


def test_mindformers_agrees_with_its_metadata_and_the_other_tables():
    for row in rows(MindFormers):
        release = releases("mindformers").get(row.mindformers)
        pins = [each for each in map(declared, release.requires if release else ()) if each.name == "mindspore"]
        assert all(each.is_met_by(row.mindspore, {}) for each in pins)
        assert pins or row.level == "advised"
        assert (row.mindspore, row.cann) in {(each.mindspore, each.cann) for each in rows(MindSpore)}
        assert (row.cann, row.driver) in {(each.cann, each.driver) for each in rows(CannDriver)}


def test_each_torch_npu_works_with_the_cann_that_it_shipped_with():
    spans = {line(row.release): row for row in rows(TorchNpuCann)}
    for row in rows(TorchNpu):
        assert numbers(row.torch_npu) == numbers(row.torch)
        if row.cann and (span := spans.get(line(row.release))):
            assert not ascend_older(row.cann, span.oldest)
            assert line(row.cann) <= line(span.newest)


def test_a_later_cann_shipped_with_a_later_driver():
    for column in ("cann", "driver"):
        order = [ascend_order(getattr(row, column)) for row in rows(CannDriver)]
        assert order == sorted(order)
