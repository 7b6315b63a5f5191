"""Checks of keyword values."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any


def check_choice(name: str, value: object, allowed: Collection[str | None]) -> None:
    if not (value is None or isinstance(value, str)) or value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}")


def check_count(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")
    return int(value)


def check_share(name: str, value: object) -> float:
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise ValueError(f"{name} must lie between 0 and 1, as 0.05 does, not {value!r}")
    return float(value)


def check_flag(name: str, value: object) -> bool:
    if not isinstance(value, Integral) and type(value).__name__ != "bool":  # NumPy's too
        raise ValueError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def for_each_variable(name: str, value: Any, count: int = 2) -> tuple[Any, ...]:
    """One value for all variables, or one for each, as one for each."""
    if not isinstance(value, tuple | list):
        return (value,) * count
    if len(value) != count:
        raise ValueError(f"{name} must be one value or {count}, one per variable, not {value!r}")
    return tuple(value)
