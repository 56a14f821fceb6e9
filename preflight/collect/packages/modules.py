"""Where the job's Python would find a module, and whose code that is."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping, Sequence
from enum import Enum
from functools import cached_property
from typing import NamedTuple

from preflight.collect import reading
from preflight.facts import catalogue
from preflight.facts.stack import Interpreter, Package, Shadow


class Owner(Enum):
    PYTHON = "python"
    INSTALLED = "installed"
    #: A source tree of a trainer or a library that we know, used in place.
    CHECKOUT = "checkout"
    USER = "user"


class Found(NamedTuple):
    owner: Owner
    #: The top-level file or folder.
    path: str


class Modules:
    def __init__(
        self, python: Interpreter, packages: Mapping[str, Package], first: Sequence[str] = (), cwd: str | None = None
    ) -> None:
        """`first` is what comes before the interpreter's own search path, such as the script's folder."""
        self.python, self._packages, self.first = python, packages, first
        self.roots = [*first, *python.search_path]
        sites = {os.path.dirname(p.location) for p in packages.values() if p.location.endswith(".dist-info")}
        #: Folders that pip has installed into. The project's own is none, whatever metadata lies there.
        self.sites = sites - {*first, cwd}
        self._hooked: dict[str, Found] = {}
        self._listings: dict[str, dict[str, str]] = {}

    def find(self, module: str, roots: Sequence[str] | None = None) -> Found | None:
        top, _, rest = module.partition(".")
        if top in self.python.builtins:
            return Found(Owner.PYTHON, "")
        namespaces = []
        for root in self.roots if roots is None else roots:
            if entry := self._entries(root).get(top):
                path = f"{root}/{entry}"
                if entry != top or os.path.isfile(f"{path}/__init__.py"):
                    return Found(self._owner(root, path), path)
                if os.path.isdir(path):
                    namespaces.append(Found(self._owner(root, path), path))
        # A folder without __init__.py counts only when nothing else does, and shares its name with others.
        below = rest.partition(".")[0]
        fallback = namespaces[0] if namespaces else self._hooked.get(top) if roots is None else None
        return next((found for found in namespaces if below in self._entries(found.path)), fallback)

    def add_hooked(self, origins: Mapping[str, str | None]) -> None:
        """Top-level modules that only an import hook finds, as that of an editable install does."""
        for top, origin in origins.items():
            # An editable install of a package that we know is installed; any other is the user's own code.
            owner = Owner.INSTALLED if catalogue.distribution_of(top) in catalogue.STACK else Owner.USER
            self._hooked[top] = Found(owner, (origin or "").removesuffix("/__init__.py"))

    @cached_property
    def user_folders(self) -> list[str]:
        return [root for root in self.roots if self._owner_of_folder(root) is Owner.USER]

    def user_entries(self, modules: Collection[str]) -> list[str]:
        """What the user's folders hold of these top-level modules, and of packages' metadata."""
        wanted = set(modules)
        return [
            f"{folder}/{name}"
            for folder in self.user_folders
            for name in reading.names(folder)
            if name.endswith("-info") or (name.partition(".")[0] in wanted and name in self._entries(folder).values())
        ]

    def is_installed(self, path: str) -> bool:
        return any(path.startswith(f"{root}/") for root in self.roots if self._owner_of_folder(root) is Owner.INSTALLED)

    def is_hidden(self, module: str) -> bool:
        """The standard library or an installed package has it too, and what is found first is no checkout of that."""
        found, other = self.find(module), self.find(module, [r for r in self.roots if r not in self.user_folders])
        return bool(other and found and found.owner is Owner.USER) and module != "sitecustomize"

    def editable(self) -> list[str]:
        """The top-level modules of the stack's editable installs."""
        modules = set()
        for name in catalogue.STACK & self._packages.keys():
            if (package := self._packages[name]).source == "editable":
                modules |= {
                    catalogue.module_of(name),
                    *(reading.text(f"{package.location}/top_level.txt") or "").split(),
                }
        return sorted(modules)

    def files(self, module: str, found: Found) -> list[str]:
        """The source files that importing it runs, outermost first."""
        if found.path.endswith(".py"):
            return [found.path]
        steps = module.split(".")[1:]
        stems = [os.path.join(found.path, *steps[:depth]) for depth in range(len(steps) + 1)]
        return list(filter(None, (reading.first_existing([f"{stem}/__init__.py", f"{stem}.py"]) for stem in stems)))

    def installed_folder(self, distribution: str) -> str | None:
        found = self.find(catalogue.module_of(distribution), self.python.search_path)
        return found.path if found and found.owner is Owner.INSTALLED else None

    def is_vendored(self, distribution: str) -> bool:
        """A copy of it lies beside the script."""
        found = self.find(catalogue.module_of(distribution))
        beside = found and found.owner is Owner.CHECKOUT and os.path.dirname(found.path) not in self.python.search_path
        return bool(beside) and distribution not in catalogue.COMPILED

    def is_release(self, distribution: str) -> bool:
        """What will run is what an index published under its version, not a clone that kept the number."""
        found = self.find(catalogue.module_of(distribution))
        return not self._packages[distribution].source and not (found and found.owner is Owner.CHECKOUT)

    def shadow(self, distribution: str) -> Shadow | None:
        """What hides this installed distribution."""
        module = catalogue.module_of(distribution)
        found, hidden = self.find(module), self.find(module, [root for root in self.roots if root in self.sites])
        if not found or not hidden or found.owner not in (Owner.CHECKOUT, Owner.USER) or found.path == hidden.path:
            return None
        if distribution not in catalogue.COMPILED:
            return Shadow(module, found.path, usable=found.owner is Owner.CHECKOUT)
        near = (found.path, f"{found.path}/lib", f"{found.path}/_C", os.path.dirname(found.path))
        return Shadow(module, found.path, any(name.endswith(".so") for each in near for name in reading.names(each)))

    def _owner_of_folder(self, root: str) -> Owner:
        # CANN puts folders of its own on PYTHONPATH.
        if root in self.sites or re.search(r"/(site|dist)-packages(/|$)|\.egg$|/op_impl/ai_core/tbe$", root):
            return Owner.INSTALLED
        if re.search(r"/lib-dynload$|/python\d+t?\.zip$", root) or {"os", "encodings"} <= self._entries(root).keys():
            return Owner.PYTHON
        return Owner.USER

    def _owner(self, root: str, path: str) -> Owner:
        if (owner := self._owner_of_folder(root)) is not Owner.USER:
            return owner
        name = catalogue.distribution_of(os.path.basename(path))
        if name not in catalogue.STACK or name in catalogue.COMMON_FOLDER_NAMES or not os.path.isdir(path):
            return Owner.USER
        package = self._packages.get(name)
        editable = package and package.source == "editable" and root in self.python.search_path
        return Owner.INSTALLED if editable else Owner.CHECKOUT

    def _entries(self, folder: str) -> dict[str, str]:
        if folder not in self._listings:
            names = reading.names(folder)
            entries = {name: name for name in names if name.isidentifier()}
            for name in names:
                if name.endswith((".py", ".pyc", ".so")):
                    stem = name.partition(".")[0]
                    is_package = entries.get(stem) == stem and os.path.isfile(f"{folder}/{stem}/__init__.py")
                    entries[stem] = stem if is_package else name
            self._listings[folder] = entries
        return self._listings[folder]
