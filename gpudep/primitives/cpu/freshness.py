"""What a compiled loop takes from other files, which numba's disk cache does not watch."""

import hashlib
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

INLINED_MARK = "inlined_by_loops"  # an attribute of plain functions that loops may call


def imports_digest(names: Mapping[str, Any]) -> str:
    """A digest of all that compiling can copy from a module's globals into machine code."""
    return hashlib.sha256(repr(list(_copied(names))).encode()).hexdigest()[:12]


def _copied(names: Mapping[str, Any]) -> Iterator[object]:
    """Constants, the fields of named tuples, and the package's other files that hold loops."""
    own = names["__name__"]
    package = own.partition(".")[0]
    for name, value in names.items():
        if isinstance(value, int | float | tuple | np.generic | np.ndarray):
            yield name, value.tobytes() if isinstance(value, np.ndarray) else value
        elif isinstance(value, type) and issubclass(value, tuple):
            yield name, getattr(value, "_fields", ())
        else:
            home = _inlined_from(value)
            if home != own and home.partition(".")[0] == package:
                yield _module_digest(home)


def _inlined_from(value: object) -> str:
    """The module behind a value that a loop may use, or "" for ordinary Python."""
    if isinstance(value, ModuleType):
        return value.__name__
    home = getattr(value, "__module__", None) or ""
    compiled = type(value).__module__.startswith("numba.") or home.startswith(f"{__package__}.")
    return home if compiled or INLINED_MARK in getattr(value, "__dict__", ()) else ""


@cache
def _module_digest(name: str) -> str:
    module = sys.modules[name]
    source = Path(module.__file__ or "").read_bytes()
    # A package's globals grow as its modules are imported.
    further = "" if hasattr(module, "__path__") else imports_digest(vars(module))
    return hashlib.sha256(source).hexdigest() + further
