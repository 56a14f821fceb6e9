"""Which names a library's function may replace when it is called. ask_installed.py loads this."""

import dis
import types
from typing import Any

ASSIGNING = ("STORE_GLOBAL", "STORE_ATTR")
MOST_FUNCTIONS = 50


def assigned_by(callee: Any) -> "set[str]":
    """The globals and attributes that it assigns to, also through the functions of its module that it names."""
    first = callee.__func__ if isinstance(callee, types.MethodType) else callee
    functions = [first] if isinstance(first, types.FunctionType) else []
    assigned = set()
    for function in functions:  # The list grows as it is read.
        code = function.__code__
        assigned |= {step.argval for step in dis.get_instructions(code) if step.opname in ASSIGNING}
        if {"setattr", "globals", "vars", "__dict__"} & set(code.co_names):
            assigned |= {constant for constant in code.co_consts if isinstance(constant, str)}
        for other in (vars(function).get("__wrapped__"), *map(function.__globals__.get, code.co_names)):
            if type(other) is types.FunctionType and other not in functions and len(functions) < MOST_FUNCTIONS:
                functions.append(other)
    return assigned
