"""Looks at the files behind cache entries, and prints each entry's fingerprint on a line.

    stamp_files.py ENTRY CWD [ENTRY CWD]...

It runs in preflight's own interpreter. The cache imports it too, for the same arithmetic.
"""

import os
import sys


def stamp(path: "str | bytes") -> "tuple[int, ...]":
    """A file's size, modification time and change time. Empty where it is missing."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ()
    # An installer can restore the modification time, but not the change time.
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Stamps(dict):  # type: ignore[type-arg]  # Importing typing would double this script's start-up.
    """By path. Each file is looked at once, however many entries rest on it."""

    def __missing__(self, path: bytes) -> "tuple[int, ...]":
        found = self[path] = stamp(path)
        return found

    def of(self, paths: "list[bytes]", cwd: str) -> "tuple[tuple[int, ...], ...]":
        """Relative paths count from `cwd`."""
        start = os.fsencode(cwd or ".") + b"/"
        return tuple([self[path if path[:1] == b"/" else start + path] for path in paths])


def change_time(found: "tuple[int, ...]") -> int:
    return found[2] if found else 0


def fingerprint(files: int, folder_times: "list[int]") -> int:
    """`files` is the hash of the files' stamps. Python hashes numbers alike in every run, and quickly."""
    return hash((files, *folder_times))


def packed(files: "list[bytes]", folders: "list[bytes]") -> bytes:
    return b"\0".join([str(len(files)).encode(), *files, *folders])


def unpacked(data: bytes) -> "tuple[list[bytes], list[bytes]]":
    count, *paths = data.split(b"\0")
    return paths[: int(count)], paths[int(count) :]


def main() -> None:
    stamps = Stamps()
    for entry, cwd in zip(sys.argv[1::2], sys.argv[2::2]):
        with open(entry, "rb") as file:
            files, folders = unpacked(file.read(os.path.getsize(entry)).split(b"\n", 3)[-1])
        times = [change_time(found) for found in stamps.of(folders, cwd)]
        print(fingerprint(hash(stamps.of(files, cwd)), times), flush=True)


if __name__ == "__main__":
    main()
