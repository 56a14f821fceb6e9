import pytest

from compat_matrix import Matrix
from compat_matrix.rows import TABLES


def test_the_date_comes_first_and_each_table_follows(workspace):
    newest = max(row.date for kind in TABLES.values() for row in Matrix().rows(kind))
    lines = workspace.run("matrix").stdout.splitlines()
    assert lines[0].startswith(f"Compatibility matrix as of {newest}")
    assert [each[3:] for each in lines if each.startswith("== ")] == list(TABLES)


@pytest.mark.parametrize("words", [["PEFT"], ["--package", "peft"]])
def test_a_package_keeps_the_rows_about_it(workspace, words):
    found = workspace.json("matrix", *words)
    assert list(found) == ["runtime_needs", "bad_pairs", "releases"]
    assert all("peft" in row["versions"] for row in found["bad_pairs"])
    assert {row["package"] for row in found["releases"]} == {"peft"}


def test_a_table_and_a_package_narrow_each_other(workspace):
    assert list(workspace.json("matrix", "torch_npu")) == ["torch_npu"]
    assert {"torch_npu", "torch_npu_cann", "releases"} <= workspace.json("matrix", "torch-npu").keys()
    assert [row["fix"] for row in workspace.json("matrix", "bad-pairs", "pyarrow")["bad_pairs"]] == ["pyarrow<21"]
    assert workspace.run("matrix", "xid", "peft").stdout == "No row of these tables is about that.\n"


@pytest.mark.parametrize(("word", "meant"), [("transformer", "transformers"), ("bad_pair", "bad_pairs")])
def test_an_unknown_name_is_a_usage_error(workspace, word, meant):
    done = workspace.run("matrix", word)
    assert (done.returncode, done.stdout) == (2, "")
    assert f"Did you mean {meant}?" in done.stderr


def test_a_sites_rows_are_shown_first_and_stay_text(workspace):
    workspace.write("preflight.toml", '[[matrix.xid]]\nxid = 13\nmeaning = "a\\u001b[2Jb"\n')
    assert workspace.json("matrix", "xid")["xid"][0]["source"] == "site"
    assert "a\\x1b[2Jb" in workspace.run("matrix", "xid").stdout
