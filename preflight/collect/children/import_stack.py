"""Imports what the job will import, and says what that read: files, folders, libraries and variables.

    import_stack.py AHEAD QUESTION MODULE[:NAME,NAME]...

After AHEAD imports it waits for its standard input to close, so that preflight reads the devices before any package
can take memory on them. QUESTION, unless empty, goes to ask_installed.py after the last.
"""

import contextlib
import ctypes
import errno
import importlib
import importlib.util
import os
import sys
import traceback
from typing import Any

ANSWERS = os.fdopen(os.dup(1), "w")
NETWORK = "(network)"
#: Each variable that was read, "sys.argv" and NETWORK, with the modules whose top level was running then.
READERS: "dict[str, set[str]]" = {}
OPENED: "set[str]" = set()
WRITTEN: "set[str]" = set()
LOOKED_FOR: "set[str]" = set()
LISTED: "set[str]" = set()
#: Top-level modules that were asked for, found or not.
SOUGHT: "set[str]" = set()
#: Each package whose own import failed half-way, with that failure.
HALF_IMPORTED: "dict[str, dict[str, Any]]" = {}


def say(**facts: object) -> None:
    print("\n@preflight", ascii(facts), file=ANSWERS, flush=True)


def note_reader(name: object) -> None:
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    if isinstance(name, str):
        READERS.setdefault(name, set()).add(str(frame and frame.f_globals.get("__name__")))


def noting(method: Any, name: "str | None" = None) -> Any:
    """The method, which first notes that `name` was read, or else the key that it is given."""

    def noted(self: object, *arguments: object) -> Any:
        if arguments != (0,):  # argparse reads the program's name from sys.argv[0].
            note_reader(name or arguments[0])
        return method(self, *arguments)

    return noted


def watch_variables() -> None:
    """Patches os.environ, its copies and sys.argv, so that every read of them is noted in READERS."""
    kind: Any = type(os.environ)
    get, walk = kind.__getitem__, kind.__iter__
    walked = {}

    def note_walk(self: object) -> Any:
        for key in walk(self):
            walked[id(key)] = key
            yield key

    def note_get(self: object, key: str) -> Any:
        # Copying the environment reads every variable, and depends on none.
        if id(key) not in walked:
            note_reader(key)
        return get(self, key)

    copy = type("dict", (dict,), {name: noting(getattr(dict, name)) for name in ("__getitem__", "__contains__", "get")})
    kind.__getitem__, kind.__iter__, kind.copy = note_get, note_walk, lambda self: copy(self)
    methods = ("__getitem__", "__contains__", "__iter__", "__len__")
    sys.argv = type("list", (list,), {name: noting(getattr(list, name), "sys.argv") for name in methods})(sys.argv[:1])


def note_path(paths: "set[str]", path: Any) -> None:
    if isinstance(path, (str, bytes, os.PathLike)):
        paths.add(os.fsdecode(path))


def audit(event: str, arguments: Any) -> None:
    if event == "open":
        note_path(WRITTEN if arguments[2] & (os.O_WRONLY | os.O_RDWR) else OPENED, arguments[0])
    elif event in ("os.listdir", "os.scandir"):
        note_path(LISTED, arguments[0] or ".")
    elif event in ("os.mkdir", "ctypes.dlopen"):
        note_path(WRITTEN if event == "os.mkdir" else LOOKED_FOR, arguments[0])
    elif event == "os.rename":
        note_path(WRITTEN, arguments[1])
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        if arguments[0] not in (None, "", "localhost", "127.0.0.1", "::1", "0.0.0.0", os.uname().nodename):
            refuse_network()
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        refuse_network()  # On the loopback too, where a proxy may listen.


def refuse_network() -> None:
    """Some packages download a kernel or send telemetry as they are imported, and preflight is offline."""
    note_reader(NETWORK)
    raise OSError(errno.ENETUNREACH, os.strerror(errno.ENETUNREACH))


class NotedStat:
    """os.stat raises no audit event. This is no function, since pathlib would bind one as a method."""

    stat = os.stat

    def __call__(self, path: Any, **options: Any) -> os.stat_result:
        if options.get("dir_fd") is None:
            note_path(LOOKED_FOR, path)
        return NotedStat.stat(path, **options)


class NotingFinder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        SOUGHT.add(name.partition(".")[0])


def watch_files() -> None:
    os.stat = NotedStat()
    for functions in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
        functions.add(os.stat)
    sys.meta_path.insert(0, NotingFinder())
    if hasattr(sys, "addaudithook"):  # From Python 3.8. Before, only modules, libraries and their folders are seen.
        sys.addaudithook(audit)


def load(argument: str) -> None:
    module, _, names = argument.partition(":")
    importlib.import_module(module)
    if names:
        exec(f"from {module} import {names}", {})


def attempt(module: str, names: "list[str]", work: Any, *arguments: object, **details: str) -> Any:
    """One more import that the job will make, which only the installed packages could name."""
    say(trying=dict(details, module=module, names=tuple(names)))
    try:
        value = work(*arguments)
    except BaseException as error:
        say(tried=True, **describe(error))
        return None
    say(tried=True)
    return value


def sibling(name: str) -> "dict[str, Any]":
    """Loads another script of this folder, which is not on the job's search path."""
    path = os.path.join(os.path.dirname(__file__), f"{name}.py")
    script: dict[str, Any] = {"__name__": __name__}
    with open(path, "rb") as file:
        exec(compile(file.read(), path, "exec"), script)
    return script


def ask_installed(question: str) -> "dict[str, object]":
    try:
        script = sibling("ask_installed")
    except BaseException:  # A module of the user's hides one of the standard library that it needs.
        return {}
    return {"answer": script["ask"](eval(question, {}), attempt, sibling)}


def describe(error: BaseException) -> "dict[str, object]":
    chain = [error]
    while len(chain) < 20:
        # A lazy module reports its own failure, and hides the real one behind it.
        cause = chain[-1].__cause__ or (chain[-1].__context__ if isinstance(chain[-1], ImportError) else None)
        if cause is None or not (chain[-1].__cause__ or isinstance(cause, (ImportError, OSError))):
            break
        chain.append(cause)
    frames = [frame for link in chain for frame, _ in traceback.walk_tb(link.__traceback__)]
    names = [str(frame.f_globals.get("__name__")) for frame in frames]
    failing = [name for name, frame in zip(names, frames) if frame.f_code.co_name == "<module>"][-1:]
    packages = dict.fromkeys(name.partition(".")[0] for name in names)
    root = chain[-1]
    if type(root).__name__ == "UserCodeNeededError":
        return {"needs_user_module": str(root)}
    through = tuple(name for name in packages if name not in ("__main__", __name__, "importlib", "None"))
    for position, name in enumerate(through):
        # Importing it again fails in other ways, such as on an operator that is already registered.
        if name in HALF_IMPORTED and name not in sys.modules:
            first = HALF_IMPORTED[name]
            return {**first, "through": through[:position] + first["through"][first["through"].index(name) :]}
    text = f"{type(root).__name__}: {root}"
    failure = {
        "error": text if len(text) <= 2000 else text[:2000].rpartition(" ")[0],  # Half a secret would not be masked.
        "through": through,
        "missing": root.name if isinstance(root, ModuleNotFoundError) else None,
        "lacking": root.name if isinstance(root, ImportError) else getattr(root, "user_module", None),
        "read": sorted(name for name, readers in READERS.items() if readers.intersection(failing)),
        # A package whose download was refused may fail later, in another of its modules.
        "wanted_network": not isinstance(root, ModuleNotFoundError)
        and any(reader.partition(".")[0] in through for reader in READERS.get(NETWORK, ())),
    }
    HALF_IMPORTED.update((name, failure) for name in through if name not in sys.modules)
    return failure


class LoadedObject(ctypes.Structure):
    """The start of the loader's dl_phdr_info."""

    _fields_ = (("address", ctypes.c_void_p), ("name", ctypes.c_char_p))


def loaded_libraries() -> "set[str]":
    """By the names that the loader opened, which may be symbolic links."""
    names = set()

    def note(library: Any, size: int, data: object) -> int:
        names.add(os.fsdecode(library.contents.name or b""))
        return 0

    callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(LoadedObject), ctypes.c_size_t, ctypes.c_void_p)
    ctypes.PyDLL(None).dl_iterate_phdr(callback(note), None)
    return {name for name in names if "/" in name}


def source_of(path: str) -> str:
    """Compiled modules come and go as Python runs, and follow their source."""
    try:
        return importlib.util.source_from_cache(path) if path.endswith(".pyc") else path
    except ValueError:
        return path


def what_was_read() -> "dict[str, object]":
    files = {*map(source_of, list(OPENED)), *loaded_libraries()}
    looked_for, folders = LOOKED_FOR - WRITTEN, {*LISTED, *sys.path_importer_cache}
    for module in list(sys.modules.values()):
        # Not getattr, which would wake a lazy module.
        with contextlib.suppress(Exception):
            file = object.__getattribute__(module, "__dict__")["__file__"]
            if isinstance(file, str):
                files.add(file)
    files -= WRITTEN
    # Opening a folder, as shutil.rmtree does, reads nothing of it.
    looked_for |= set(filter(os.path.isdir, files))
    files = {path for path in files if not os.path.isdir(path)}

    def joined(paths: "set[str]") -> str:
        """One string: a long list is slow to parse."""
        passing = ("/proc/", "/sys/", "/dev/", os.path.dirname(__file__))
        lasting = (path for path in paths if path.startswith("/dev/shm/") or not path.startswith(passing))
        return "\0".join(sorted(filter(None, lasting)))

    return {
        "files": joined(files),
        "looked_for": joined(looked_for - files - folders),
        "made": joined(set(WRITTEN)),
        "folders": joined(folders),
        "variables": sorted(READERS),
        "sought": " ".join(sorted(SOUGHT)),
    }


def main() -> None:
    ctypes.CDLL(None).prctl(1, 9)  # PR_SET_PDEATHSIG: end with preflight, however that ends.
    os.dup2(2, 1)
    ahead, question, arguments = int(sys.argv[1]), sys.argv[2], sys.argv[3:]
    watch_variables()
    watch_files()
    for number, argument in enumerate(arguments):
        if number == ahead:
            os.read(0, 1)
        try:
            load(argument)
        except BaseException as error:
            say(ended=number, **describe(error))
        else:
            say(ended=number)
    if question:
        os.read(0, 1)
        say(**ask_installed(question))
    top_level = sorted(name for name, module in list(sys.modules.items()) if "." not in name and module is not None)
    say(loaded=" ".join(top_level), **what_was_read())
    os._exit(0)  # Unloading a framework takes most of a second.
