"""The one place that picks a primitive's fast body or its array-API definition."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Literal, ParamSpec, TypeVar

import numpy as np

from gpudep.runtime.arrays import Array, on_cuda

Arguments = ParamSpec("Arguments")
Outcome = TypeVar("Outcome")
Body = Literal["definition", "cpu", "cuda"]

forced: ContextVar[Body | None] = ContextVar("forced", default=None)
registered: dict[str, Callable[..., Any]] = {}


@contextmanager
def array_api_only() -> Iterator[None]:
    """Run the plain array-API code inside this block, with no numba or CUDA loops.

    The environment variable ``GPUDEP_ARRAY_API_ONLY=1`` does the same for a whole process.
    Results agree up to rounding, and a seed gives the same permutations.
    """
    token = forced.set("definition")
    try:
        yield
    finally:
        forced.reset(token)


def body_for(array: Array) -> Body:
    """Which bodies primitives run on `array`."""
    body = forced.get()
    if body is not None:
        return body
    if os.environ.get("GPUDEP_ARRAY_API_ONLY") == "1":
        return "definition"
    if isinstance(array, np.ndarray):
        return "cpu"
    return "cuda" if on_cuda(array) else "definition"


@cache
def find_body(definition: Callable[..., Any], body: Body) -> Callable[..., Any]:
    """The function of the same name in the same-named module under `cpu` or `cuda`, if any."""
    package, _, module = definition.__module__.rpartition(".")
    path = f"{package}.{body}.{module}"
    if body == "definition" or find_spec(path) is None:
        return definition
    return getattr(import_module(path), definition.__name__, definition)


def primitive(definition: Callable[Arguments, Outcome]) -> Callable[Arguments, Outcome]:
    """Dispatch on the first argument, which is an array or a tuple that starts with one."""
    registered[definition.__name__] = definition

    @wraps(definition)
    def dispatch(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Outcome:
        first = args[0]
        if isinstance(first, tuple):
            first = first[0]
        outcome: Outcome = find_body(definition, body_for(first))(*args, **kwargs)
        return outcome

    return dispatch
