"""Optional dependencies."""

from importlib import import_module
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import an optional module, or say which extra brings it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"this feature needs {module.partition('.')[0]}, which comes with gpudep's "
            f'{extra!r} extra: run pip install ".[{extra}]" in a clone of gpudep',
            name=error.name,
        ) from error
