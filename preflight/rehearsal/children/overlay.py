"""A copy-on-write view of the file system, for everything that Python code does to files.

What the job writes to /a/b goes to `order.upper`/a/b, and what it deletes is only marked as gone, so the job sees its
own changes and nobody else does. All processes of the attempt share the view. The kernel, where it can, refuses the
writes that come past this module.
"""

from __future__ import annotations

import builtins
import errno
import hashlib
import io
import os
import posix
import stat
import sys
from collections.abc import Callable, Iterator
from typing import Any

from . import events
from .events import order
from .lookalikes import BuiltinLookalike, DirEntryLookalike

_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_LARGEST_COPY = 256 * 2**20
_MOST_LINKS = 40
_real_open = io.open
_resolved_folders: dict[str, str] = {}

#: Real files that the job has read or looked for, and folders that it has listed.
inputs: set[str] = set()


def for_reading(path: Any, follow: bool = True) -> str:
    """Where this path really is."""
    return _located(_resolved(path, follow))


def for_writing(path: Any, keep: bool = False, follow: bool = True) -> str:
    """Where a write to this path must go. With `keep`, the file's present content is there."""
    resolved = _resolved(path, follow)
    if _is_direct(resolved):
        return resolved
    upper, present = f"{order.upper}{resolved}", _located(resolved)
    # Raises as the real write would, if there is no such folder.
    posix.stat(_located(os.path.dirname(resolved)) + "/")
    _make_folders(os.path.dirname(upper))
    if present != upper and _exists(present):
        mode = posix.lstat(present).st_mode
        if stat.S_ISDIR(mode):
            _make_folders(upper)
        elif stat.S_ISLNK(mode):
            posix.symlink(posix.readlink(present), upper)
        else:
            _copy(present, upper, keep)
    return upper


def is_written(path: Any) -> bool:
    """The rehearsal made this file or folder."""
    return for_reading(path).startswith(order.scratch)


def _is_direct(path: str) -> bool:
    is_special = path.startswith(("/dev/", "/proc/", "/sys/")) and not path.startswith("/dev/shm/")
    return is_special or f"{path}/".startswith(f"{order.scratch}/")


def _exists(path: str) -> bool:
    return posix.access(path, os.F_OK, follow_symlinks=False)


def _mark_of(path: str) -> str:
    return f"{order.gone}/{hashlib.sha256(os.fsencode(path)).hexdigest()}"


def _is_gone(path: str) -> bool:
    if not _exists(order.gone):
        return False
    while path != "/" and not _exists(_mark_of(path)):
        path = os.path.dirname(path)
    return path != "/"


def _located(resolved: str) -> str:
    if _is_direct(resolved):
        return resolved
    upper: str = order.upper + resolved
    if _is_gone(resolved):
        return upper
    if not _exists(upper):
        return resolved
    # A real folder has a twin as soon as something is written in it.
    return resolved if _is_folder(upper) and _is_folder(resolved) else upper


def _is_folder(path: str) -> bool:
    return _exists(path) and stat.S_ISDIR(posix.lstat(path).st_mode)


def _resolved(path: Any, follow: bool = True, links: int = 0) -> str:
    """The absolute path without links, as the job sees it."""
    text = os.fsdecode(path)
    if not text:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    if links > _MOST_LINKS:
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
    text = text if text.startswith("/") else f"{_getcwd()}/{text}"
    if text.startswith(f"{order.upper}/"):
        text = text[len(order.upper) :]
    if text.startswith(("/proc/", "/sys/", "/dev/fd/", "/dev/std")):
        return text
    folder, _, name = text.rstrip("/").rpartition("/")
    if folder and folder not in _resolved_folders:
        _resolved_folders[folder] = _resolved(folder, True, links)
    folder = _resolved_folders.get(folder, "/")
    if name in (".", ".."):
        posix.stat(f"{_located(folder)}/")
    resolved = os.path.normpath(os.path.join(folder, name))
    try:
        target = posix.readlink(_located(resolved)) if follow else None
    except OSError:
        target = None
    return _resolved(os.path.join(folder, target), True, links + 1) if target else resolved


def _getcwd() -> str:
    folder = posix.getcwd()
    return folder[len(order.upper) :] if folder.startswith(f"{order.upper}/") else folder


def _make_folders(path: str) -> None:
    if not _exists(path):
        _make_folders(os.path.dirname(path))
        try:  # noqa: SIM105
            posix.mkdir(path)
        except FileExistsError:  # Another rank was faster.
            pass


def _copy(source: str, target: str, with_content: bool) -> None:
    status = posix.stat(source)
    if not stat.S_ISREG(status.st_mode) or (with_content and status.st_size > _LARGEST_COPY):
        events.emit("refused", kind="write")
        raise OSError(errno.EROFS, os.strerror(errno.EROFS), source)
    with _real_open(target, "ab") as copy:
        if with_content and not copy.tell():
            with _real_open(source, "rb") as original:
                copy.write(original.read())
    posix.chmod(target, stat.S_IMODE(status.st_mode) | stat.S_IWUSR)


def _in_folder(path: Any, descriptor: int | None) -> Any:
    if descriptor is None:
        return path
    return os.path.join(posix.readlink(f"/proc/self/fd/{descriptor}"), os.fsdecode(path))


def _open_descriptor(path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
    path, follow = _in_folder(path, dir_fd), not flags & (os.O_NOFOLLOW | os.O_EXCL)
    if flags & _WRITES:
        return posix.open(for_writing(path, not flags & os.O_TRUNC, follow), flags, mode)
    return posix.open(_noted(for_reading(path, follow)), flags, mode)


def _noted(path: str) -> str:
    if not _is_direct(path) and not _is_folder(path):
        inputs.add(path)
    return path


def _open(file: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(file, int) or kwargs.get("opener") or len(args) > 6:
        return _real_open(file, *args, **kwargs)
    # Through an opener, the file object keeps the name that the job gave.
    kwargs["opener"] = lambda path, flags: _open_descriptor(path, flags, 0o666)
    return _real_open(file, *args, **kwargs)


def _looking(function: Callable[..., Any], follows: bool = True) -> Callable[..., Any]:
    def look(path: Any, *args: Any, dir_fd: int | None = None, **kwargs: Any) -> Any:
        if not isinstance(path, int):
            path = _noted(for_reading(_in_folder(path, dir_fd), follows and kwargs.get("follow_symlinks", True)))
        return function(path, *args, **kwargs)

    return look


def _access(path: Any, mode: int, **kwargs: Any) -> bool:
    # Under a read-only mount the kernel calls nothing writable, though here everything is.
    try:
        return bool(_looking(posix.access)(path, mode & ~os.W_OK, **kwargs))
    except OSError:
        return False


def _statvfs(path: Any) -> os.statvfs_result:
    # As in `_access`, the read-only mounts are the rehearsal's own.
    status = _looking(posix.statvfs)(path)
    return os.statvfs_result((*status[:8], status.f_flag & ~os.ST_RDONLY, *status[9:], status.f_fsid))


def _altering(function: Callable[..., Any]) -> Callable[..., Any]:
    def alter(path: Any, *args: Any, dir_fd: int | None = None, **kwargs: Any) -> Any:
        if not isinstance(path, int):
            path = for_writing(_in_folder(path, dir_fd), True, kwargs.get("follow_symlinks", True))
        return function(path, *args, **kwargs)

    return alter


def _new(path: Any) -> str:
    if _exists(for_reading(path, follow=False)):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), path)
    _resolved_folders.clear()
    return for_writing(path, follow=False)


def _mkdir(path: Any, mode: int = 0o777, *, dir_fd: int | None = None) -> None:
    posix.mkdir(_new(_in_folder(path, dir_fd)), mode)


def _symlink(src: Any, dst: Any, target_is_directory: bool = False, *, dir_fd: int | None = None) -> None:
    posix.symlink(src, _new(_in_folder(dst, dir_fd)))


def _link(src: Any, dst: Any, **options: Any) -> None:
    # A hard link to a real file would let the job write to it.
    posix.link(for_writing(src, keep=True), _new(dst))


def _hide(resolved: str) -> None:
    _resolved_folders.clear()
    if not _is_direct(resolved) and _exists(resolved):
        _make_folders(order.gone)
        _real_open(_mark_of(resolved), "ab").close()


def _remove(path: Any, *, dir_fd: int | None = None) -> None:
    resolved = _resolved(_in_folder(path, dir_fd), follow=False)
    present = _located(resolved)
    if stat.S_ISDIR(posix.lstat(present).st_mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if _is_direct(present):
        posix.unlink(present)
    _hide(resolved)


def _rmdir(path: Any, *, dir_fd: int | None = None) -> None:
    resolved = _resolved(_in_folder(path, dir_fd), follow=False)
    if _names(resolved):
        raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY), path)
    twin = resolved if _is_direct(resolved) else order.upper + resolved
    if _exists(twin):
        posix.rmdir(twin)
    _hide(resolved)


def _rename(src: Any, dst: Any, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None) -> None:
    source, target = _resolved(_in_folder(src, src_dir_fd), False), _resolved(_in_folder(dst, dst_dir_fd), False)
    present = _located(source)
    posix.lstat(present)
    if source == target:
        return
    if _is_folder(_located(target)) and _is_folder(present):
        _rmdir(target)
    if _is_direct(present):
        posix.rename(present, for_writing(target, follow=False))
    elif _is_folder(present):
        _mkdir(target)
        for name in _names(source):
            _rename(f"{source}/{name}", f"{target}/{name}")
        _rmdir(source)
    else:
        posix.rename(for_writing(source, keep=True, follow=False), for_writing(target, follow=False))
    _hide(source)


def _names(resolved: str) -> list[str]:
    present = _located(resolved)
    names = posix.listdir(present)
    if _is_direct(present):
        return names
    upper = order.upper + resolved
    kept = [name for name in names if not _is_gone(os.path.join(resolved, name))]
    return list(dict.fromkeys([*kept, *(posix.listdir(upper) if _exists(upper) else ())]))


def _listdir(path: Any = ".") -> Any:
    if isinstance(path, int):
        return _names(_resolved(posix.readlink(f"/proc/self/fd/{path}")))
    resolved = _resolved("." if path is None else path)
    inputs.add(resolved)
    return [os.fsencode(name) if isinstance(path, bytes) else name for name in _names(resolved)]


class _Entries:
    def __init__(self, path: Any = ".") -> None:
        folder = _in_folder("", path) if isinstance(path, int) else os.fspath("." if path is None else path)
        self._entries = iter([DirEntryLookalike(name, os.path.join(folder, name)) for name in _listdir(folder)])

    def __iter__(self) -> Iterator[DirEntryLookalike]:
        return self

    def __next__(self) -> DirEntryLookalike:
        return next(self._entries)

    def __enter__(self) -> _Entries:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def close(self) -> None:
        pass


def install() -> None:
    replacements: dict[str, Callable[..., Any]] = {
        **{name: _looking(getattr(posix, name)) for name in ("stat", "chdir", "listxattr", "getxattr")},
        **{name: _looking(getattr(posix, name), follows=False) for name in ("lstat", "readlink")},
        **{name: _altering(getattr(posix, name)) for name in ("chmod", "chown", "utime", "truncate", "setxattr")},
        **dict.fromkeys(("remove", "unlink"), _remove),
        **dict.fromkeys(("rename", "replace"), _rename),
        "access": _access,
        "getcwd": _getcwd,
        "link": _link,
        "listdir": _listdir,
        "mkdir": _mkdir,
        "open": _open_descriptor,
        "rmdir": _rmdir,
        "scandir": _Entries,
        "statvfs": _statvfs,
        "symlink": _symlink,
    }
    for name, function in replacements.items():
        replacement = BuiltinLookalike("os", name, function)
        if getattr(os, name) in os.supports_follow_symlinks:
            os.supports_follow_symlinks.add(replacement)
        setattr(os, name, replacement)
    for module in (builtins, io):
        setattr(module, "open", BuiltinLookalike("io", "open", _open))  # noqa: B010
    # A .pth file may have imported these already, and they keep the functions that they found.
    for name in list(sys.modules):
        if name.partition(".")[0] in ("bz2", "glob", "pathlib", "shutil", "tarfile", "tempfile"):
            del sys.modules[name]
