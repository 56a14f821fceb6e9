"""The software that the job will run on."""

from collections.abc import Mapping
from enum import Enum
from typing import NamedTuple, Optional

from preflight.facts import catalogue
from preflight.facts.failures import Ending
from preflight.facts.installed_parser import InstalledParser
from preflight.facts.job import Import
from preflight.facts.place import Place


class Interpreter(NamedTuple):
    path: str = ""
    version: str = ""
    #: Where it could not be asked about itself: the system's error, or the last line that it printed.
    error: Optional[str] = None
    #: How it ended then. None where it did not even start.
    ending: Optional[Ending] = None
    timed_out: bool = False
    #: It sees other files than we do, as when it wraps a container.
    apart: bool = False
    search_path: tuple[str, ...] = ()
    #: PEP 508 marker values.
    markers: Mapping[str, str] = {}
    builtins: tuple[str, ...] = ()
    has_headers: bool = True


class Package(NamedTuple):
    version: str
    #: Its metadata folder.
    location: str = ""
    #: Read only for the training stack and the job's own imports.
    requires: tuple[str, ...] = ()
    #: "editable", "git" or "folder", where it did not come from an index.
    source: Optional[str] = None
    #: Other versions whose metadata lies in the same folder.
    twins: tuple[str, ...] = ()


class TorchBuild(NamedTuple):
    version: str
    cuda: Optional[str] = None
    hip: Optional[str] = None
    xpu: Optional[str] = None
    architectures: tuple[str, ...] = ()


class MindSporeBuild(NamedTuple):
    #: CANN's inner major.minor versions that this wheel lists.
    accepted_cann: tuple[str, ...] = ()
    operators_built_with: Optional[str] = None


class Extension(NamedTuple):
    """A compiled package that does not fit the installed torch."""

    package: str
    missing_symbols: int = 0
    example: Optional[str] = None
    #: The CUDA that it was built with, where its own files say.
    cuda: Optional[str] = None


class Shadow(NamedTuple):
    """A file or folder that Python finds before the installed package."""

    module: str
    path: str
    #: It holds compiled modules, or is a checkout that needs none.
    usable: bool


class Overlap(NamedTuple):
    """Two distributions that install the same files."""

    first: str
    second: str
    #: The one whose files are on disk, where their sizes tell.
    winner: Optional[str] = None


class ShadowedLibrary(NamedTuple):
    name: str
    path: str
    #: "LD_LIBRARY_PATH" or "LD_PRELOAD".
    variable: str
    version: Optional[str]
    wheel: str


class Toolchain(NamedTuple):
    c_compiler: Optional[str] = None
    cxx_compiler: Optional[str] = None
    ninja: bool = False
    #: The compiler is pointed at a Python.h outside the interpreter's own folder.
    borrowed_headers: bool = False
    cuda_home: Optional[str] = None
    #: None where that folder holds no nvcc, or its version could not be read.
    nvcc_version: Optional[str] = None
    has_nvcc: bool = False
    prebuilt_deepspeed_ops: tuple[str, ...] = ()
    #: The CUDA version of the assembler, ptxas, that Triton ships.
    triton_cuda: Optional[str] = None
    #: The driver version of the cuda-compat package.
    compat_driver: Optional[str] = None
    #: That of the second assembler, which Triton uses from sm_100, where it ships one.
    triton_blackwell_cuda: Optional[str] = None


class CannUnreadable(str, Enum):
    """Why CANN's version is unknown."""

    DENIED = "denied"
    #: Its install record holds no version that we can parse.
    NO_VERSION = "no-version"
    NO_RECORD = "no-record"


class Cann(NamedTuple):
    home: str
    version: Optional[str] = None
    inner_version: Optional[str] = None
    unreadable: Optional[CannUnreadable] = None
    set_env: Optional[str] = None
    #: The job's loader finds CANN's libraries.
    on_path: bool = False
    #: The job's Python finds CANN's operator compiler.
    python_on_path: bool = False
    #: What the job's variables name and the disk lacks.
    missing_folders: tuple[str, ...] = ()
    #: Chips that kernels are installed for, as CANN names them. None where that cannot be seen.
    kernel_chips: Optional[tuple[str, ...]] = None
    has_kernels: Optional[bool] = None
    kernels_version: Optional[str] = None
    nnal_set_env: Optional[str] = None
    nnal_on_path: bool = False
    #: The file or folder that `unreadable` is about.
    unreadable_path: Optional[str] = None


class Outcome(str, Enum):
    OK = "ok"
    RAISED = "raised"
    #: The interpreter itself ended.
    DIED = "died"
    TIMED_OUT = "timed-out"
    #: In an image: it raised for lack of the host's driver.
    NEEDS_DRIVER = "needs-driver"
    #: A package went on to use a module of the user's, which is never run.
    NEEDS_USER_CODE = "needs-user-code"


class Attempt(NamedTuple):
    wanted: Import
    outcome: Outcome = Outcome.OK
    #: The exception; or, where the interpreter ended, the last line that it printed.
    error: str = ""
    #: The top-level packages that were being imported, outermost first.
    through: tuple[str, ...] = ()
    #: The module that could not be found.
    missing: Optional[str] = None
    #: The user's module that lacks what a package takes from it, or that would have had to run.
    user_module: Optional[str] = None
    #: A file of the user's that the job loads before this fails, and that may prevent the failure.
    after: Optional[str] = None
    #: A variable, or "sys.argv", that the failing module reads and that may differ in the job.
    depends_on: Optional[str] = None
    ending: Optional[Ending] = None
    #: What was evaluated, where that was no import statement: a dotted name, or the start of a reporter.
    expression: Optional[str] = None
    #: One of these packages had tried to reach the network, which the job may have and the import has not.
    wanted_network: bool = False

    @property
    def top_modules(self) -> tuple[str, ...]:
        """The top-level module that was asked for, and then those of `through`."""
        return (self.wanted.module.partition(".")[0], *self.through)

    @property
    def found_no_entry_point(self) -> bool:
        """We expected a module or a name in a package, and a fork or a later release keeps it elsewhere."""
        within = bool(self.wanted.names) or "." in self.wanted.module
        return self.outcome is Outcome.RAISED and within and not self.through and not self.wanted.place


class UserModule(NamedTuple):
    """A module of the user's that Python or an installed package imports."""

    name: str
    path: str
    #: It is found in place of a module of the standard library, or of an installed one.
    hides: bool = False


class NotImported(str, Enum):
    QUICK = "quick"
    NOTHING_TO_IMPORT = "nothing-to-import"
    LITTLE_MEMORY = "little-memory"
    SILENT_DRIVER = "silent-driver"
    #: The collector failed, and `Snapshot.gaps` says how.
    NOT_COLLECTED = "not-collected"


class MethodCall(NamedTuple):
    """A call that an installed class makes to one of its own methods while it trains."""

    method: str
    #: How many arguments it passes by position, and which by name.
    positions: int
    keywords: tuple[str, ...]
    #: Every training gets there.
    certain: bool


class Imports(NamedTuple):
    #: Why nothing was imported.
    left_out: Optional[NotImported] = None
    attempts: tuple[Attempt, ...] = ()
    #: Top-level modules that ended up loaded.
    loaded: tuple[str, ...] = ()
    remembered: bool = False
    #: The host's free memory, where that was too little.
    free_memory: Optional[int] = None
    user_modules: tuple[UserModule, ...] = ()
    parser: Optional[InstalledParser] = None
    #: For each installed function or class that the user's code calls, the keywords that it takes, if not any.
    keywords: Mapping[str, tuple[str, ...]] = {}
    #: What transformers raises for any chat template, as when Jinja is too old for it. None where it was not asked.
    chat_template_error: Optional[str] = None
    #: By `Subclass.question`.
    method_calls: Mapping[str, tuple[MethodCall, ...]] = {}


class LibraryCall(NamedTuple):
    """A name of an installed package that the user's code is sure to call or use."""

    name: str
    keywords: tuple[str, ...] = ()
    place: Optional[Place] = None


class Signature(NamedTuple):
    """That of a function in the user's file. A method's has no `self`."""

    line: int
    #: The parameters that can be filled by position, in order.
    positional: tuple[str, ...]
    #: Those that have no default.
    required: tuple[str, ...]
    #: Those that can be filled by name. None with **kwargs.
    keywords: Optional[tuple[str, ...]]
    #: It has *args.
    takes_more_positions: bool = False


class Subclass(NamedTuple):
    """A class of the user's with one installed base, whose `train` the script calls."""

    name: str
    file: str
    base: str
    #: Each name in its body, with the signature of those that are plain methods.
    methods: Mapping[str, Optional[Signature]]
    #: False where `train` is called in a branch.
    surely_trains: bool

    @property
    def question(self) -> str:
        """What the installed base is asked: which of these methods its `train` calls, and how."""
        return " ".join([self.base, *sorted(self.methods)])


class Reward(NamedTuple):
    """A reward function that the launch names, as far as the text of the user's files tells."""

    name: str
    #: Where it is defined; or, for one that is absent, the file that should supply it.
    place: Optional[Place] = None
    #: False where the files that could supply it were all read, and none does. ms-swift may have it itself.
    supplied: bool = True
    #: The parameters that the trainer must fill by name.
    required: tuple[str, ...] = ()
    #: All that it takes by name. None where that is any, or is unknown.
    keywords: Optional[tuple[str, ...]] = None


class Uncompiled(NamedTuple):
    """A file of the user's that the job is sure to load, and that its Python does not compile."""

    place: Place
    error: str


class Stack(NamedTuple):
    python: Interpreter = Interpreter()
    #: By normalised name.
    packages: Mapping[str, Package] = {}
    #: Distributions that the job stops without, and those that it only may load.
    needs: tuple[str, ...] = ()
    may_use: tuple[str, ...] = ()
    #: The launch's program, and what its script imports, where they are nowhere to be found.
    absent_program: Optional[str] = None
    absent: tuple[Import, ...] = ()
    #: Trainers that run from a source tree, each with its git branch.
    checkouts: Mapping[str, Optional[str]] = {}
    shadows: tuple[Shadow, ...] = ()
    torch: Optional[TorchBuild] = None
    mindspore: Optional[MindSporeBuild] = None
    extensions: tuple[Extension, ...] = ()
    overlaps: tuple[Overlap, ...] = ()
    shadowed_libraries: tuple[ShadowedLibrary, ...] = ()
    toolchain: Toolchain = Toolchain()
    #: The chip family that vllm-ascend is built for, in its own words, such as "A2".
    vllm_ascend_chip: Optional[str] = None
    imports: Imports = Imports()
    #: Only those with keywords.
    calls: tuple[LibraryCall, ...] = ()
    subclasses: tuple[Subclass, ...] = ()
    rewards: tuple[Reward, ...] = ()
    #: None where the job has no Python file of its own that we read.
    uncompiled: Optional[tuple[Uncompiled, ...]] = None

    def uses(self, package: str) -> bool:
        """The job may load this distribution."""
        return package in self.needs or package in self.may_use or catalogue.module_of(package) in self.imports.loaded
