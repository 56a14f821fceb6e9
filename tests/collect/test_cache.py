import os
import threading
import time

import pytest

from preflight.collect.cache import Cache
from preflight.collect.last_check import prepared_cache


@pytest.fixture
def remembered(tmp_path):
    """A cache, and the file of its one entry."""
    cache = Cache(str(tmp_path))
    cache.through("key", int, lambda: (1, []))
    (entry,) = tmp_path.iterdir()
    return cache, entry


@pytest.mark.parametrize(
    "replace",
    [os.mkfifo, os.mkdir, lambda path: path.symlink_to("none"), lambda path: path.symlink_to("/dev/zero")],
    ids=["fifo", "folder", "dangling link", "endless device"],
)
def test_anything_in_the_place_of_an_entry_is_a_miss_and_leaves_no_temporary_file(tmp_path, remembered, replace):
    cache, entry = remembered
    assert cache.recall("key", int) == 1
    entry.unlink()
    replace(entry)
    assert cache.through("key", int, lambda: (2, [])) == 2
    assert list(tmp_path.iterdir()) == [entry]


def test_the_temporary_files_of_killed_checks_are_removed_and_those_of_running_ones_kept(tmp_path, remembered):
    cache, entry = remembered
    entry.rename(f"{entry}.killed")
    for name in ("entry-old.killed", "entry-new.running", "notes.txt"):
        (tmp_path / name).touch()
    for name in ("entry-old.killed", "notes.txt"):
        os.utime(tmp_path / name, (time.time() - 3600,) * 2)
    cache.through("key", int, lambda: (2, []))
    assert sorted(os.listdir(tmp_path)) == sorted([entry.name, "entry-new.running", "notes.txt"])


def test_the_oldest_entries_make_room(tmp_path, remembered):
    cache, _ = remembered
    for number in range(1100):
        (tmp_path / f"entry-{number}").touch()
        os.utime(tmp_path / f"entry-{number}", (number, number))
    cache.through("other", int, lambda: (2, []))
    assert (len(os.listdir(tmp_path)), cache.recall("key", int), cache.recall("other", int)) == (500, 1, 2)


def test_a_passing_result_is_not_remembered(tmp_path):
    cache = Cache(str(tmp_path))
    assert [cache.through("key", int, lambda n=n: (n, None)) for n in (1, 2)] == [1, 2]


def test_the_size_is_bounded_and_what_was_used_last_stays(tmp_path, remembered):
    cache, entry = remembered
    os.utime(entry, (0, 0))
    for number in range(1, 11):
        with open(tmp_path / f"entry-{number}", "wb") as file:
            file.truncate(10 * 2**20)
        os.utime(tmp_path / f"entry-{number}", (number, number))
    assert cache.recall("key", int) == 1
    cache.through("large", str, lambda: ("x" * 2**15, []))
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 32 * 2**20
    assert cache.recall("key", int) == 1


@pytest.mark.parametrize(
    ("change", "recalled"),
    [
        (lambda root: (root / "package/__pycache__").mkdir(), 1),
        (lambda root: (root / "log").write_text("longer"), 1),
        (lambda root: (root / "package/new.py").touch(), None),
        (lambda root: (root / "log").unlink(), None),
        (lambda root: (root / "absent").mkdir(), None),
    ],
)
def test_of_a_folder_the_names_count_and_of_a_path_looked_for_its_presence(tmp_path, change, recalled):
    cache, root = Cache(str(tmp_path / "cache")), str(tmp_path)
    (tmp_path / "package").mkdir()
    (tmp_path / "log").touch()
    cache.remember("key", 1, [], time.time_ns(), folders=["package"], looked_for=["log", "absent"], cwd=root)
    change(tmp_path)
    assert [cache.recall("key", int, root) for _ in range(2)] == [recalled] * 2


@pytest.fixture
def large(tmp_path):
    """Recalls an entry that rests on a thousand files, once the child has looked at them. Says who looked."""
    package, folder = tmp_path / "package", str(tmp_path / "cache")
    package.mkdir()
    files = [f"package/{number}.py" for number in range(1000)]
    for name in files:
        (tmp_path / name).touch()
    time.sleep(0.05)
    with prepared_cache(folder, "kind") as first:
        first.remember("key", 1, files, time.time_ns(), folders=["package"], cwd=str(tmp_path))

    def recall(cwd=tmp_path):
        with prepared_cache(folder, "kind") as cache:
            if cache._early._process:
                cache._early._process.wait()
            return cache.recall("key", int, str(cwd)), "the cache" if cache._stamps else "the child"

    return recall


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="There is no processor to spare.")
def test_the_child_spares_a_check_its_own_look_at_unchanged_files(tmp_path, large):
    assert large() == (1, "the child")
    (tmp_path / "package/__pycache__").mkdir()
    time.sleep(0.05)
    assert [large(), large()] == [(1, "the cache"), (1, "the child")]


@pytest.mark.parametrize(
    "change",
    [
        lambda package: (package / "999.py").write_text("edited in place"),
        lambda package: (package / "0.py").unlink(),
        lambda package: (package / "new.py").touch(),
    ],
)
def test_the_child_hides_no_change(tmp_path, large, change):
    change(tmp_path / "package")
    assert large()[0] is None


def test_the_child_does_not_answer_for_another_working_folder(tmp_path, large):
    assert large(tmp_path / "package")[0] is None


@pytest.mark.parametrize("share", [0.001, 0.1, 0.5, 0.999])
def test_an_entry_that_was_cut_short_is_a_miss(tmp_path, large, share):
    entry = Cache(str(tmp_path / "cache"))._path("key")
    os.truncate(entry, int(os.path.getsize(entry) * share))
    assert large()[0] is None


def test_a_stalled_cache_does_not_hold_up_the_start_of_a_check(tmp_path, monkeypatch):
    resumed = threading.Event()
    monkeypatch.setattr(Cache, "recall", lambda *_: resumed.wait())
    with prepared_cache(str(tmp_path), "kind") as cache:
        assert cache.large_entries == {}
    resumed.set()
