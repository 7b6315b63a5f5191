"""Tells one metric function from another, so that a checkpoint resumes only its own screen.

Stored checkpoints hold the digest, so it must not change.
"""

import hashlib
import inspect
from collections.abc import Sequence
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from gpudep.geometry.measure import Measure


def function_digest(measures: Sequence[Measure]) -> str:
    """Of the metrics that are functions."""
    functions = [measure.metric for measure in measures if callable(measure.metric)]
    return hashlib.sha256(repr([_identity(f, set()) for f in functions]).encode()).hexdigest()


def _identity(value: Any, seen: set[int]) -> Any:
    """What a function computes: its code, and the constants and functions that it refers to."""
    if isinstance(value, str | bytes | int | float | complex | np.generic | None):
        return value
    if isinstance(value, tuple | list):
        return [_identity(item, seen) for item in value]
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, ModuleType | np.ufunc):
        return value.__name__
    named = inspect.isroutine(value) or inspect.isclass(value)
    if named and not inspect.ismethod(value) and "<" not in value.__qualname__:
        name = value.__module__, value.__qualname__
        if not isinstance(value, FunctionType) or id(value) in seen or _is_installed(value):
            return name
        seen.add(id(value))
        used = [value.__globals__[n] for n in _names(value.__code__) if n in value.__globals__]
        defaults = [value.__defaults__, sorted((value.__kwdefaults__ or {}).items())]
        return name, _code(value.__code__), _identity([used, defaults], seen)
    raise ValueError(
        f"a checkpoint cannot tell {getattr(value, '__qualname__', type(value).__name__)} from "
        "another like it. As a metric, pass a name or a function defined with def at the top of "
        "a module, which refers only to numbers, arrays, modules and other such functions"
    )


def _is_installed(function: FunctionType) -> bool:
    return bool({"site-packages", "dist-packages"} & set(Path(function.__code__.co_filename).parts))


def _names(code: CodeType) -> list[str]:
    inner = [name for c in code.co_consts if isinstance(c, CodeType) for name in _names(c)]
    return [*code.co_names, *inner]


def _code(code: CodeType) -> Any:
    constants = [_code(c) if isinstance(c, CodeType) else c for c in code.co_consts]
    return code.co_code, code.co_names, constants
