"""The `device`, `workers` and `progress` keywords: where a call runs, and how."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import array_api_compat
import numpy as np

from gpudep.runtime import progress, threads
from gpudep.runtime.arrays import (
    Array,
    Namespace,
    device_of,
    namespace,
    on_cuda,
    stays_in_its_library,
    stored_values,
    to_numpy,
)

# Work that takes less than this on the CPU gains nothing from a GPU's launches and transfers.
CROSSOVER_SECONDS = 0.01
# CuPy's pool keeps freed blocks for the next call. Growth beyond this goes back to the driver.
KEPT_POOL_BYTES = 256 << 20
DEVICE_NAME = re.compile(r"cpu|auto|cuda(:\d+)?")

# For each GPU that the outermost call has used: a place on it, and its pool's size at first.
_pools: ContextVar[dict[int, tuple["Place", int]] | None] = ContextVar("pools", default=None)


class DeviceError(RuntimeError):
    """CUDA was asked for and cannot be used."""


def cuda_problem(number: int | None = None) -> str | None:
    """Why a GPU, by default the current one, cannot be used and what to do, or None if it can."""
    extras = (
        'pip install ".[cuda13]" in a clone of gpudep (".[cuda12]" for a driver before 580, or a '
        "card below compute capability 7.5, such as a V100, P100 or GTX 1080)"
    )
    libraries = "CuPy cannot load the CUDA libraries ({}). They come with the extra: run " + extras
    try:
        import cupy
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            return f"CuPy is not installed: run {extras}"
        return libraries.format(" ".join(str(error.__cause__ or error).split())[:200])
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        return (
            f"no NVIDIA GPU with a working driver was found ({error}). Install or update the "
            "driver until nvidia-smi lists the GPU, and check CUDA_VISIBLE_DEVICES"
        )
    try:
        cuda_version = cupy.cuda.nvrtc.getVersion()[0]
    except (ImportError, OSError, RuntimeError) as error:
        return libraries.format(" ".join(str(error).split())[:200])
    if number is not None and number >= count:
        return f"cuda:{number} does not exist, since this machine has {count} GPU(s)"
    capability = int(cupy.cuda.Device(number).compute_capability) / 10
    if cuda_version >= 13 and capability < 7.5:
        return (
            f"CUDA {cuda_version} has dropped cards of compute capability {capability}. In a new "
            'environment, run pip install ".[cuda12]" in a clone of gpudep'
        )
    return None


@dataclass(frozen=True)
class Place:
    """An array library and one of its devices."""

    xp: Namespace = np
    device: Any = "cpu"

    @property
    def is_cuda(self) -> bool:
        return bool(array_api_compat.is_cupy_namespace(self.xp))

    def put(self, array: Array) -> Array:
        """`array` here, without a copy if it already is."""
        if namespace(array) is self.xp and device_of(array) == self.device:
            return array
        if self.xp is np:
            return to_numpy(array)
        # Between GPUs too this goes through the host, which needs no peer access.
        copy = None if self.is_cuda else True
        return self.xp.asarray(to_numpy(array), device=self.device, copy=copy)


def home(inputs: Sequence[object]) -> Place:
    """Where the inputs live: with the first one that is not host data, if any."""
    for array in inputs:
        if on_cuda(array):
            stored = stored_values(array)
            return Place(namespace(stored), stored.device)
    for array in inputs:
        if stays_in_its_library(array):
            return Place(namespace(array), device_of(array))
    return Place()


def _cuda_place(number: int | None) -> Place:
    problem = cuda_problem(number)
    if problem:
        raise DeviceError(f'device="cuda" cannot be used: {problem}. Or pass device="cpu".')
    import array_api_compat.cupy as xp

    return Place(xp, xp.cuda.Device(number))


def _trim(pools: dict[int, tuple[Place, int]]) -> None:
    for number, (place, before) in pools.items():
        with place.xp.cuda.Device(number):
            pool = place.xp.get_default_memory_pool()
            if pool.total_bytes() > before + KEPT_POOL_BYTES:
                pool.free_all_blocks()


@dataclass(frozen=True)
class Execution:
    """The keywords that say how a call runs. None of them changes its result."""

    device: str | None = None
    workers: int | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        if self.device is not None and not (
            isinstance(self.device, str) and DEVICE_NAME.fullmatch(self.device)
        ):
            raise ValueError(
                f'device must be None, "cpu", "cuda", "cuda:N" or "auto", not {self.device!r}'
            )
        count: object = self.workers
        if count not in (None, -1) and not (isinstance(count, Integral) and int(count) > 0):
            raise ValueError(f"workers must be a positive integer or None, not {count!r}")
        if self.progress not in (None, True, False):
            raise ValueError(f"progress must be True, False or None, not {self.progress!r}")

    @property
    def names_a_gpu(self) -> bool:
        return (self.device or "").startswith("cuda")

    def _place(self, given: Place, cpu_seconds: float) -> Place:
        if self.device is None or (given.is_cuda and self.device in ("auto", "cuda")):
            return given
        if self.device == "auto":
            worthwhile = cpu_seconds > CROSSOVER_SECONDS and cuda_problem() is None
            return _cuda_place(None) if worthwhile else Place()
        if self.device == "cpu":
            return Place()
        number = self.device.partition(":")[2]
        return _cuda_place(int(number) if number else None)

    @contextmanager
    def running(self, inputs: Sequence[object], cpu_seconds: float) -> Iterator[Place]:
        """Set up a call on `inputs` that would take about `cpu_seconds` on one core."""
        every_core = self.workers is None or self.workers == -1
        count = threads.usable_cores() if every_core else int(self.workers or 1)
        place = self._place(home(inputs), cpu_seconds / count)
        with ExitStack() as stack:
            pools = _pools.get()
            if pools is None:  # calls within this one reuse each other's blocks
                pools = {}
                stack.callback(_pools.reset, _pools.set(pools))
                stack.callback(_trim, pools)
            if place.is_cuda:
                stack.callback(threads.idle_cores.reset, threads.idle_cores.set(count))
                count = 1  # CuPy's current device and stream belong to the calling thread
                stack.enter_context(place.xp.cuda.Device(place.device.id))
                held = place.xp.get_default_memory_pool().total_bytes()
                pools.setdefault(place.device.id, (place, held))
            stack.callback(threads.workers.reset, threads.workers.set(count))
            stack.callback(progress.wanted.reset, progress.wanted.set(self.progress))
            yield place

    def on_host(self) -> AbstractContextManager[Place]:
        """For the steps of a call that never use a GPU."""
        return replace(self, device="cpu").running((), 0.0)

    def settled(self, inputs: Sequence[object], cpu_seconds: float) -> "Execution":
        """With the device named outright, so that every thread finds the same one."""
        with self.running(inputs, cpu_seconds) as place:
            return replace(self, device=f"cuda:{place.device.id}" if place.is_cuda else "cpu")

    @contextmanager
    def in_task(self) -> Iterator[Place]:
        """For one of many tasks that run side by side. On a cluster, "auto" takes any GPU."""
        with replace(self, progress=False).running((), math.inf) as place, threads.serial_blas():
            yield place
