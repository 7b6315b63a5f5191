"""Compiles and launches the kernels in this folder's .cu files, through CuPy."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

OPTIONS = ("--std=c++17",)
DEFAULT_SHARED_BYTES = 48 << 10


@dataclass(frozen=True)
class Limits:
    """What the current GPU allows."""

    multiprocessors: int
    shared_bytes: int  # per block, when a kernel opts in


def source(file: str) -> str:
    """A file's text with its local includes pasted in, so that CuPy's disk cache sees them."""
    text = files(__package__).joinpath(file).read_text(encoding="utf-8")
    return re.sub(r'^#include "(.+)"$', lambda found: source(found[1]), text, flags=re.MULTILINE)


class Driver:
    """The only code that hands kernels to CuPy. Tests put a host emulator in its place."""

    def limits(self) -> Limits:
        import cupy

        return _limits(cupy.cuda.runtime.getDevice())

    def run(
        self, file: str, name: str, grid: tuple[int, ...], block: int, args: Any, shared: int
    ) -> None:
        kernel = _kernel(file, name)
        if shared > DEFAULT_SHARED_BYTES // 2:  # static shared memory counts toward the default
            kernel.max_dynamic_shared_size_bytes = (
                self.limits().shared_bytes - kernel.shared_size_bytes
            )
        kernel(grid, (block,), args, shared_mem=shared)


@cache
def _limits(device: int) -> Limits:
    import cupy

    found = cupy.cuda.Device(device).attributes
    return Limits(found["MultiProcessorCount"], found["MaxSharedMemoryPerBlockOptin"])


@cache
def _kernel(file: str, name: str) -> Any:
    import cupy

    return cupy.RawKernel(source(file), name, options=OPTIONS)


driver = Driver()


def limits() -> Limits:
    return driver.limits()


def blocks(items: int, per_block: int) -> int:
    return -(-items // per_block)


def launch(
    kernel: str, grid: int | tuple[int, ...], block: int, args: Sequence[Any], shared: int = 0
) -> None:
    """Run "file.cu:name" on the current stream, in one-dimensional blocks.

    An int arrives as `i64`, a float as `double`, None as a null pointer, and a C-contiguous
    array as a pointer. Only a grid's first axis may pass 65,535.
    """
    grid = (grid,) if isinstance(grid, int) else grid
    if 0 not in grid:
        file, _, name = kernel.partition(":")
        driver.run(file, name, grid, block, tuple(_argument(value) for value in args), shared)


def _argument(value: Any) -> Any:
    if value is None:
        return np.int64(0)
    if isinstance(value, int | np.integer):
        return np.int64(value)
    if isinstance(value, float | np.floating):
        return np.float64(value)
    if not value.flags.c_contiguous:
        raise ValueError("a CUDA kernel was handed an array that is not C-contiguous")
    return value
