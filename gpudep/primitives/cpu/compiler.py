"""numba's settings, in one place."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from gpudep.primitives.cpu.freshness import imports_digest

Function = TypeVar("Function", bound=Callable[..., Any])


def _compile(function: Function, **options: Any) -> Function:
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    # numba files a loop under its qualified name, and checks only the loop's own source. Its hook
    # for other checks, the cache locator, is one setting for every library in the process.
    function.__qualname__ += f"_{imports_digest(function.__globals__)}"
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # no writable cache folder: compile in every process
        return cast(Function, numba.njit(**options)(function))


def loop(function: Function) -> Function:
    """Compile on first use, releasing the GIL, with IEEE arithmetic in the order written."""
    return _compile(function)


def summing_loop(function: Function) -> Function:
    """As `loop`, but sums may be reordered and fused so that they vectorise."""
    return _compile(function, fastmath={"reassoc", "contract", "nsz"})


def tight_loop(function: Function) -> Function:
    """As `loop`, for code that allocates nothing. Arrays it passes on are not reference-counted."""
    return _compile(function, _nrt=False)


def inline(function: Function) -> Function:
    """A small function for loops to call, which LLVM always inlines."""
    return cast(Function, numba.njit(error_model="numpy", forceinline=True)(function))
