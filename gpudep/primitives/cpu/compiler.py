"""numba's settings. They use its private parts, so pyproject.toml caps its version."""

import gc
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.types import unliteral
from numba.extending import register_jitable

from gpudep.primitives.cpu.freshness import INLINED_MARK, imports_digest

Function = TypeVar("Function", bound=Callable[..., Any])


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
    """A function that becomes part of each loop that calls it. From Python it runs as Python."""
    vars(function)[INLINED_MARK] = True
    return cast(Function, register_jitable(**INLINED)(function))


def _compile(function: Function, **options: Any) -> Function:
    options |= {**OPTIONS, "nogil": True}
    # numba files a loop under its qualified name, and checks only the loop's own source. Its hook
    # for other checks, the cache locator, is one setting for every library in the process.
    function.__qualname__ += f"_{imports_digest(function.__globals__)}"
    try:
        dispatcher = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no writable cache folder: compile in every process
        dispatcher = numba.njit(**options)(function)
    _ignore_constants(dispatcher)
    return cast(Function, dispatcher)


def _ignore_constants(dispatcher: Any) -> None:
    """Compile a loop once for its types, and not again for each constant that a loop passes it."""
    template = dispatcher.get_call_template

    def template_by_type(arguments: Any, keywords: Any) -> Any:
        return template(tuple(map(unliteral, arguments)), keywords)

    dispatcher.get_call_template = template_by_type


class _Library(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        """Skip these passes, since those over the whole module include them."""
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        """Give a loop its own copy of each loop that it calls.

        Otherwise a process that compiled them both runs another copy than one that read the cache,
        and the two may add in different orders.
        """
        for function in self._final_module.functions:
            if function.linkage.name == "linkonce_odr" and function.name.startswith("_ZN6gpudep"):
                function.linkage = "internal"
        super()._optimize_final_module()


class _Compiler(Compiler):  # type: ignore[misc]
    """numba's compiler, a quarter faster."""

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        # Compiling makes millions of objects, which the collector would walk again and again.
        collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()


OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "pipeline_class": _Compiler}
INLINED = {**OPTIONS, "forceinline": True}
