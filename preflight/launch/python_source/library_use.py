"""What a Python file surely does with the modules that it imports: the names that it takes, and the keywords it passes.

Only code that runs whatever happens counts. A branch may test a version and a `try` may expect the error, so neither
is entered, nor is a function that only they call.
"""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Iterator

from preflight.facts.place import Place
from preflight.facts.python_file import LibraryUse, ScriptParser
from preflight.facts.stack import LibraryCall, Subclass
from preflight.launch.python_source.syntax import bound_by, imports_of, is_main_block, meanings, signature_of
from preflight.launch.python_source.text import PythonSource

_MOST_DEPTH = 20
_PARSERS = (".HfArgumentParser", ".TrlParser")
#: They call the function that they are given.
_RUNNERS = ("fire.Fire", "typer.run", "absl.app.run")
_CHANGES_LIBRARIES = (
    r"\bsys\.(path|modules|meta_path)\b|from sys import|addsitedir|rootutils|chdir\(|\bpip\b|\bexec\(|\bmock\b|"
    r"(?i:(?<![a-z])patch\w*[.(])|import_module|__import__|TRAINER_MAPPING|"
    # A class that is patched under another name, as in a loop or a helper.
    r"\.__(init|post_init|new|call)__ *=[^=]|setattr\(\w+, *.__init__"
)
_EDITS_ARGUMENTS = r"sys\.argv *(\[.*\])? *\+?=[^=]|sys\.argv\.|del sys\.argv|set_defaults\(|parse_dict\("
_PARSES = r"\.parse_(?:args_into_dataclasses|args_and_config|args|known_args)\(([^)]*)\)"
_CONDITIONAL = (ast.IfExp, ast.BoolOp, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def library_use(source: PythonSource, path: str, *, is_script: bool) -> LibraryUse:
    if source.tree is None:
        return LibraryUse()
    reader = _Reader(source.tree, path)
    reader.block([each for each in source.tree.body if is_script or not is_main_block(each)])
    at_top, sure = set(source.tree.body), set(reader.imports)
    late = (each for each in reader.imports if each not in at_top)
    others = (each for each in reader.all_imports if each not in sure and each not in at_top)
    return LibraryUse(
        late_imports=tuple(wanted for each in late for wanted in imports_of(each, path)),
        calls=tuple(
            each for each in dict.fromkeys(reader.calls) if each.name.rpartition(".")[2] not in reader.replaced
        ),
        parser=_script_parser(reader, source),
        subclasses=tuple(_trained_subclasses(reader, source.tree)),
        may_import=tuple(sorted({wanted.module for each in others for wanted in imports_of(each, path)})),
        changes_libraries=reader.assigns_to_a_library or source.mentions(_CHANGES_LIBRARIES),
        registers=source.mentions(r"(?i)regist|TEMPLATE|MAPPING"),
        handles_arguments=source.mentions(r"argparse|sys\.argv|run_exp\([^)]"),
        sets_reporters=source.mentions("report_to"),
    )


class _Reader:
    def __init__(self, tree: ast.Module, path: str) -> None:
        self.path = path
        self.calls: list[LibraryCall] = []
        self.imports: list[ast.Import | ast.ImportFrom] = []
        self.parsers: list[ast.Call] = []
        #: Every call that is sure to be made.
        self.made: set[ast.Call] = set()
        self._entered: set[ast.FunctionDef] = set()
        self._depth = 0
        self._may_have_exited = False
        nodes = list(ast.walk(tree))
        self.all_imports = [node for node in nodes if isinstance(node, (ast.Import, ast.ImportFrom))]
        bound = meanings(nodes)
        #: What each name stands for, where that is one thing in the whole file: a dotted name, or a definition.
        self.names = {} if "*" in bound else bound
        roots = {name for node in self.all_imports for name in bound_by(node)}
        targets = [node for node in nodes if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load)]
        changed = [node.value for node in targets if not (self.dotted(node) or "").startswith("torch.backends.")]
        calls = [node for node in nodes if isinstance(node, ast.Call)]
        changed += [call.args[0] for call in calls if _is_call_of(call, "setattr") or _is_call_of(call, "vars")]
        changed += [node.value for node in nodes if isinstance(node, ast.Attribute) and node.attr == "__dict__"]
        self.assigns_to_a_library = any(_root(node) in roots for node in changed)
        #: Attributes that the file sets on anything but `self`, which may be a library under another name.
        self.replaced = {node.attr for node in targets if _root(node) != "self"}
        names = (name for call in calls if _is_call_of(call, "setattr") for name in call.args[1:2])
        self.replaced |= {str(name.value) for name in names if isinstance(name, ast.Constant)}

    def dotted(self, node: ast.AST) -> str | None:
        parts = []
        while isinstance(node, ast.Attribute):
            parts.append(node.attr)
            node = node.value
        root = self.names.get(node.id) if isinstance(node, ast.Name) else None
        return ".".join([root, *reversed(parts)]) if isinstance(root, str) and not root.startswith(".") else None

    def block(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            if isinstance(statement, (ast.Import, ast.ImportFrom)):
                self.imports.append(statement)
            elif isinstance(statement, ast.If) and is_main_block(statement):
                self.block(statement.body)
            elif isinstance(statement, (ast.Expr, ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Return)):
                if statement.value:
                    self.expression(statement.value)
            elif isinstance(statement, ast.With) and "suppress" not in ast.dump(statement.items[0]):
                for item in statement.items:
                    self.expression(item.context_expr)
                self.block(statement.body)
            is_definition = isinstance(statement, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef))
            if not is_definition and self.may_leave(statement):
                return

    def may_leave(self, statement: ast.stmt) -> bool:
        nodes = list(ast.walk(statement))
        called = (getattr(node.func, "attr", None) or _root(node.func) for node in nodes if isinstance(node, ast.Call))
        self._may_have_exited |= any(re.fullmatch("_?exit|quit|execv.*|SystemExit", name or "") for name in called)
        return self._may_have_exited or any(isinstance(node, ast.Return) for node in nodes)

    def expression(self, start: ast.expr) -> None:
        waiting: list[ast.AST] = [start]
        while waiting:
            node = waiting.pop()
            if isinstance(node, _CONDITIONAL):
                continue
            callee = node.func if isinstance(node, ast.Call) else node
            name = self.dotted(callee)
            if name and (isinstance(node, ast.Call) or isinstance(callee, ast.Attribute)):
                keywords = tuple(each.arg for each in getattr(node, "keywords", ()) if each.arg)
                self.calls.append(LibraryCall(name, keywords, Place(self.path, getattr(node, "lineno", None))))
            if isinstance(node, ast.Call):
                self.made.add(node)
                self.enter(node.args[0] if name in _RUNNERS and node.args else callee)
                if name and name.endswith(_PARSERS):
                    self.parsers.append(node)
            if not name or isinstance(node, ast.Call):
                waiting += (each for each in ast.iter_child_nodes(node) if not (name and each is callee))

    def enter(self, callee: ast.AST) -> None:
        function = self.names.get(callee.id) if isinstance(callee, ast.Name) else None
        if not isinstance(function, ast.FunctionDef) or function in self._entered or self._depth > _MOST_DEPTH:
            return
        self._entered.add(function)
        # A generator does not run when it is called, and most decorators could catch its errors.
        decorators = (self.dotted(getattr(each, "func", each)) or "" for each in function.decorator_list)
        runs = all(name.startswith(("hydra.", "torch.", "click.", "draccus.")) for name in decorators)
        if runs and not any(isinstance(node, (ast.Yield, ast.YieldFrom)) for node in ast.walk(function)):
            self._depth += 1
            self.block(function.body)
            self._depth -= 1


def _root(node: ast.AST) -> str | None:
    while isinstance(node, (ast.Attribute, ast.Subscript)):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def _is_call_of(call: ast.Call, builtin: str) -> bool:
    return isinstance(call.func, ast.Name) and call.func.id == builtin and bool(call.args)


def _trained_subclasses(reader: _Reader, tree: ast.Module) -> Iterator[Subclass]:
    """The file's own classes of which it surely makes an instance, and calls its `train`."""
    nodes = list(ast.walk(tree))
    stored = [node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)]
    stores = Counter(node.id for node in stored if isinstance(node, ast.Name))
    replaced = {node.attr for node in stored if isinstance(node, ast.Attribute)}
    values = {getattr(node.targets[0], "id", ""): node.value for node in nodes if isinstance(node, ast.Assign)}
    for call in nodes:
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute) and call.func.attr == "train"):
            continue
        instance = call.func.value
        if isinstance(instance, ast.Name) and stores[instance.id] == 1:
            instance = values.get(instance.id, instance)
        is_made = isinstance(instance, ast.Call) and instance in reader.made
        kind = (
            reader.names.get(getattr(instance.func, "id", "")) if isinstance(instance, ast.Call) and is_made else None
        )
        if not isinstance(kind, ast.ClassDef) or kind.decorator_list or len(kind.bases) != 1:
            continue
        methods = {name: signature_of(each, is_method=True) for name, each in meanings(kind.body).items()}
        has_only_methods = all(isinstance(each, (ast.FunctionDef, ast.Expr, ast.Pass)) for each in kind.body)
        if (base := reader.dotted(kind.bases[0])) and has_only_methods and not replaced & methods.keys():
            yield Subclass(kind.name, reader.path, base, methods, call in reader.made)


def _script_parser(reader: _Reader, source: PythonSource) -> ScriptParser | None:
    calls = re.findall(_PARSES, source.text)
    from_elsewhere = any(
        not re.fullmatch(r"\s*((return_remaining_strings|fail_with\w+) *= *\w+,?\s*)*", each) for each in calls
    )
    if len(reader.parsers) != 1 or not calls or from_elsewhere or source.mentions(_EDITS_ARGUMENTS):
        return None
    (call,) = reader.parsers
    given = [*call.args[:1], *(each.value for each in call.keywords if each.arg == "dataclass_types")]
    waiting = [kind for each in given for kind in getattr(each, "elts", [each])]
    classes, fields, seen = [reader.dotted(call.func) or ""], [], set()
    strict = len(call.args) + len(call.keywords) == 1 and not any(map(str.strip, calls))
    while waiting:
        kind = waiting.pop(0)
        own = reader.names.get(kind.id) if isinstance(kind, ast.Name) else None
        if name := reader.dotted(kind):
            classes.append(name)
        elif isinstance(own, ast.ClassDef) and own not in seen:
            seen.add(own)
            fields += [
                each.target.id
                for each in own.body
                if isinstance(each, ast.AnnAssign) and isinstance(each.target, ast.Name)
            ]
            waiting += own.bases
        else:
            strict = False
    strict &= not source.mentions(r"add_argument|aliases|parse_known_args|allow_extra_keys")
    return ScriptParser(tuple(classes), tuple(fields), strict)
