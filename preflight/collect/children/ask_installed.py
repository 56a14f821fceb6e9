"""Asks installed packages about themselves, in the process of import_stack.py and after its imports.

A trainer is asked for its parser by calling its own entry point, which is stopped at the moment that it would parse.
Where a release is laid out otherwise than we expect, that part of the answer is left out.
"""

import argparse
import ast
import contextlib
import enum
import importlib
import importlib.util
import os
import re
import sys
import types
from typing import Any, Callable

#: Runs a function as one more import of the job, says how that ended, and returns its value or None.
Attempt = Callable[..., Any]

#: By setting, the dictionary in which the trainer looks its value up, stopping at one that is not there.
REGISTRIES = {
    "swift": {
        "template": "TEMPLATE_MAPPING",
        "model_type": "MODEL_MAPPING",
        "optimizer": "optimizers_map",
        "callbacks": "callbacks_map",
        "eval_metric": "eval_metrics_map",
        "tuner_type": "get_supported_tuners",
        "train_type": "get_supported_tuners",
        "reward_funcs": "orms",
    },
    "llamafactory": {"template": "TEMPLATES"},
}
#: TrainingArguments turns each of these into a member of an enum, whether a flag or a config gave it.
CONVERTED = ("lr_scheduler_type", "optim", "eval_strategy", "logging_strategy", "save_strategy", "hub_strategy")
#: The constructors of their callbacks import the reporter's package, and open no connection.
REPORTERS = ("tensorboard", "wandb", "swanlab", "mlflow", "trackio")
#: inspect.CO_VARKEYWORDS: the function takes **kwargs.
VARIABLE_KEYWORDS = 0x08


class ParserFoundError(BaseException):
    pass


def parser_used_by(entry_point: Callable[[], object], wanted: Callable[[Any], object]) -> Any:
    parse = argparse.ArgumentParser.parse_known_args

    def stop(parser: Any, *arguments: Any, **options: Any) -> Any:
        if wanted(parser):
            raise ParserFoundError(parser)
        return parse(parser, *arguments, **options)

    argparse.ArgumentParser.parse_known_args = stop  # type: ignore[method-assign,assignment]
    try:
        entry_point()
    except ParserFoundError as found:
        return found.args[0]
    finally:
        argparse.ArgumentParser.parse_known_args = parse  # type: ignore[method-assign]
    raise LookupError


def is_for_training(parser: Any) -> bool:
    return "--learning_rate" in parser._option_string_actions


def subcommands_of(parser: Any) -> "list[str]":
    return [name for each in parser._actions if isinstance(each, argparse._SubParsersAction) for name in each.choices]


def plain(value: Any) -> str:
    if isinstance(value, (list, tuple)):
        return " ".join(map(plain, value))
    return str(value.value if isinstance(value, enum.Enum) else value)


def confuses_spellings() -> bool:
    """Whether this Python's argparse calls --a ambiguous, although --a_b and --a-b are one option."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--a_b", "--a-b")
    try:
        parser.parse_args(["--a", "1"])
    except SystemExit:
        return True
    return False


def described(parser: Any) -> "dict[str, Any]":
    names = {int: "int", float: "float"}
    actions = [each for each in parser._actions if each.option_strings and each.dest != "help"]
    first = {each.dest: each for each in reversed(actions)}  # --no_x comes after --x.
    defaults = {
        name: each.default for name, each in first.items() if not re.search("token$|key$|secret|password", name)
    }
    return {
        "flags": [flag for each in actions for flag in each.option_strings],
        "aliases": {
            flag: each.dest if each.nargs != 0 else ""
            for each in actions
            for flag in each.option_strings
            if flag[2:].replace("-", "_") != each.dest
        },
        "types": {
            name: "bool" if getattr(each.type, "__name__", "") == "string_to_bool" else names.get(each.type, "text")
            for name, each in first.items()
        },
        "lists": [name for name, each in first.items() if each.nargs not in (None, "?", 0)],
        "switches": [name for name, each in first.items() if each.nargs in ("?", "*", 0)],
        "required": [name for name, each in first.items() if each.required],
        "choices": {
            name: [plain(choice) for choice in each.choices]
            for name, each in first.items()
            # A converter of the trainer's own may turn other words into a choice.
            if each.choices
            and (each.type in (None, str) or "make_choice_type" in getattr(each.type, "__qualname__", ""))
        },
        "enforced": [name for name in CONVERTED if name in first],
        "defaults": {
            name: plain(value)
            for name, value in defaults.items()
            # A long one is left out and not cut, since half a secret would not be masked.
            if isinstance(value, (str, int, float, list, enum.Enum)) and len(plain(value)) <= 200
        },
        "abbreviates": parser.allow_abbrev,
        "confuses_spellings": confuses_spellings(),
    }


def loaded(package: str, name: str) -> Any:
    """What any loaded module of the package has under this name. Releases move things, and seldom rename them."""
    modules = (module for key, module in list(sys.modules.items()) if key.partition(".")[0] == package and module)
    return next((vars(module)[name] for module in modules if name in vars(module)), None)


def registries(package: str) -> "dict[str, list[str]]":
    found = {setting: loaded(package, name) for setting, name in REGISTRIES.get(package, {}).items()}
    found.update(lr_scheduler_type=loaded("transformers", "SchedulerType"))  # ms-swift takes any text.
    listed = {setting: each() if isinstance(each, types.FunctionType) else each for setting, each in found.items()}
    known = {setting: sorted(map(plain, each)) for setting, each in listed.items() if each}
    reporters = loaded("transformers", "INTEGRATION_TO_CALLBACK")
    if reporters:
        # Trainers add SwanLab's callback themselves where transformers lacks it.
        known["report_to"] = sorted({*reporters, "all", "none", "swanlab"})
    return known


def swift_models() -> "dict[str, Any]":
    """What ms-swift goes by where a launch gives no --model_type or no --template, and where that leaves a choice."""
    metas, types_for = loaded("swift", "MODEL_MAPPING"), loaded("swift", "get_matched_model_types")
    # A release that picks one of several types by itself has no such error.
    if "Multiple possible types" not in str(loaded("swift", "_get_model_info").__code__.co_consts):
        return {}
    models = [model for meta in metas.values() for group in meta.model_groups for model in group.models]
    ids = (getattr(model, key) for model in models for key in ("ms_model_id", "hf_model_id", "model_path"))
    architectures = {name for meta in metas.values() for name in meta.architectures}
    templates = {}
    for name, meta in metas.items():
        try:
            loaded("swift", "get_template_meta")(types.SimpleNamespace(model_dir=os.devnull), meta)
        except ValueError:
            templates[name] = list(meta.candidate_templates)
        except Exception:
            continue
    return {
        "names": " ".join(sorted({each.rpartition("/")[2].lower() for each in ids if isinstance(each, str)})),
        "types": {name: list(types_for([name])) for name in architectures},
        "templates": templates,
    }


def chat_template_error() -> "str | None":
    """transformers says which Jinja it needs only once it is given a template. None where it cannot be asked."""
    try:
        compile_template = importlib.import_module("transformers.utils.chat_template_utils")._compile_jinja_template
    except Exception:
        return None
    try:
        compile_template("")
    except ImportError as error:
        return str(error)[:300]
    except Exception:
        return None
    return ""


def imported(module: str, *names: str) -> "list[Any]":
    found: dict[str, Any] = {}
    exec(f"from {module} import {', '.join(names)}", found)
    return [found[name] for name in names]


def import_as_script(module: str, attempt: Attempt) -> "dict[str, Any]":
    """Makes the imports that a trainer's script makes once it runs: in its main block, `main` and `make_parser`."""
    spec: Any = importlib.util.find_spec(module)
    with open(spec.origin, "rb") as file:
        body = ast.parse(file.read()).body
    blocks = [each for each in body if getattr(each, "name", "") in ("main", "make_parser")]
    blocks += [each for each in body if isinstance(each, ast.If) and "__main__" in ast.dump(each.test)]
    found: dict[str, Any] = {}
    for statement in (*body, *(each for block in blocks for each in getattr(block, "body", ()))):
        if isinstance(statement, ast.ImportFrom) and statement.module and not statement.level:
            names = [alias.name for alias in statement.names if alias.name not in ("*", "annotations")]
            if names:
                found.update(zip(names, attempt(statement.module, names, imported, statement.module, *names) or ()))
    return found


def ask_swift(question: "dict[str, Any]", attempt: Attempt, answer: "dict[str, Any]") -> Any:
    routes = importlib.import_module("swift.cli.main").ROUTE_MAPPING
    answer["subcommands"] = sorted(routes)
    if not question["trains"]:
        return None
    names = import_as_script(routes[question["subcommand"]], attempt)
    (entry_point,) = (value for name, value in names.items() if name.endswith("_main"))
    parser = parser_used_by(entry_point, is_for_training)
    factory = loaded("swift", "TrainerFactory")
    for table in ("TRAINING_ARGS_MAPPING", "TRAINER_MAPPING"):
        module, _, name = getattr(factory, table, {}).get(question["stage"], "").rpartition(".")
        if module:
            attempt(module, [name], imported, module, name)
    with contextlib.suppress(Exception):
        answer["models"] = swift_models()
    return parser


def ask_llamafactory(question: "dict[str, Any]", attempt: Attempt, answer: "dict[str, Any]") -> Any:
    return parser_used_by(importlib.import_module("llamafactory.hparams").get_train_args, is_for_training)


def ask_trl(question: "dict[str, Any]", attempt: Attempt, answer: "dict[str, Any]") -> Any:
    main = importlib.import_module("trl.cli").main
    answer["subcommands"] = sorted(subcommands_of(parser_used_by(main, subcommands_of)))
    if not question["trains"]:
        return None
    script = "trl.scripts." + question["subcommand"]
    import_as_script(script, attempt)
    # What the script does not know goes to the launcher.
    launchers = (("accelerate.commands.launch", "launch_command_parser"), ("torch.distributed.run", "get_args_parser"))
    parsers = [imported(module, name)[0]() for module, name in launchers]
    answer["passed_on"] = sorted(
        {"--accelerate_config", *(flag for each in parsers for flag in each._option_string_actions)}
    )
    return importlib.import_module(script).make_parser()


def ask_script(question: "dict[str, Any]", attempt: Attempt, answer: "dict[str, Any]") -> Any:
    """The part of a script's HfArgumentParser that comes from installed classes."""
    kind, *classes = (resolved(name) for name in question["parser"])
    return kind(classes)


def resolved(name: str) -> Any:
    """What a dotted name stands for; None where it leads past modules and classes, whose attributes may be computed."""
    top, *rest = name.split(".")
    value: Any = importlib.import_module(top)
    for number, part in enumerate(rest, 1):
        if isinstance(value, type):
            value = getattr(value, part, None)
        elif not isinstance(value, types.ModuleType) or value.__name__ not in sys.modules:
            return None
        else:
            submodule = ".".join([top, *rest[:number]])
            if not hasattr(value, part) and hasattr(value, "__path__") and importlib.util.find_spec(submodule):
                # A package that swaps itself for a lazy module may have no attribute for one that it has imported.
                value = importlib.import_module(submodule)
            else:
                value = getattr(value, part)
    return value


def keywords_of(callee: Any) -> "list[str] | None":
    """None where it may take any. A decorator's own signature counts, since it may take the old name of a keyword."""
    if isinstance(callee, type):
        kind: Any = callee
        is_plain = type(kind).__call__ is type.__call__ and kind.__new__ is object.__new__
        callee = kind.__init__ if is_plain else None
    function = callee.__func__ if isinstance(callee, types.MethodType) else callee
    if not isinstance(function, types.FunctionType) or function.__code__.co_flags & VARIABLE_KEYWORDS:
        return None
    code = function.__code__
    return list(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])


def start_reporters(trainer: str, names: "list[str]", attempt: Attempt) -> None:
    callbacks = loaded("transformers", "INTEGRATION_TO_CALLBACK") or {}
    for name in names:
        if name in REPORTERS and name in callbacks:
            attempt(name, [], callbacks[name], expression=callbacks[name].__name__ + "()")
    # ms-swift ends a run by plotting TensorBoard's logs.
    plot = loaded("swift", "plot_images") if trainer == "swift" and "tensorboard" in names else None
    if plot and "matplotlib.pyplot" in plot.__code__.co_names:
        attempt("matplotlib", [], __import__, "matplotlib")


def ask(question: "dict[str, Any]", attempt: Attempt, sibling: Callable[[str], "dict[str, Any]"]) -> "dict[str, Any]":
    """`sibling` loads another script of this folder."""
    keywords = {}
    for name in question["imports"]:
        module, _, wanted = name.partition(":")
        if wanted:
            attempt(module, [wanted], imported, module, wanted, use=name)
        else:
            attempt(module, [], __import__, module, use=name)
    assigned_by, replaced = sibling("assignments")["assigned_by"], set()
    for name in question["also_called"]:
        with contextlib.suppress(BaseException):
            replaced |= assigned_by(resolved(name))
    for name in question["names"]:
        if replaced.intersection(name.split(".")[1:]):  # An earlier call may add it, or swap it for another.
            continue
        callee = attempt(name.partition(".")[0], [], resolved, name, expression=name, use=name)
        with contextlib.suppress(BaseException):  # A module of the user's may hide `dis`.
            replaced |= assigned_by(callee)
        accepted = keywords_of(callee) if name in question["called"] else None
        if accepted is not None:
            keywords[name] = accepted
    method_calls = {}
    for subclass in question["subclasses"]:
        base, *overridden = subclass.split()
        with contextlib.suppress(Exception):
            method_calls[subclass] = sibling("method_calls")["calls_while_training"](resolved(base), overridden)
    askers = {"swift": ask_swift, "llamafactory": ask_llamafactory, "trl": ask_trl, "script": ask_script}
    answer: dict[str, Any] = {}
    with contextlib.suppress(BaseException):
        parser = askers[question["trainer"]](question, attempt, answer) if question["trainer"] else None
        if parser:
            answer.update(described(parser), registries=registries(question["trainer"]))
            reporters = question["reporters"]
            if reporters is None:
                reporters = answer["defaults"].get("report_to", "").split()
            start_reporters(question["trainer"], reporters, attempt)
    uses_chat_templates = question["trainer"] == "trl" and question["trains"]
    return {
        "keywords": keywords,
        "parser": answer,
        "method_calls": method_calls,
        "chat_template_error": chat_template_error() if uses_chat_templates else None,
    }
