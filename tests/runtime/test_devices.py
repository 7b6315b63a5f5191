import os
import subprocess
import sys
from contextlib import nullcontext
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

import gpudep
from gpudep.runtime import devices, memory, progress
from gpudep.runtime.devices import DeviceError
from gpudep.runtime.extras import require


class DriverError(RuntimeError):
    pass


def cupy_that_fails(at):
    def fail_or_answer(name, error):
        def call():
            if name == at:
                raise error
            return 1

        return call

    runtime = SimpleNamespace(
        CUDARuntimeError=DriverError,
        getDeviceCount=fail_or_answer("driver", DriverError("cudaErrorInsufficientDriver")),
    )
    nvrtc = SimpleNamespace(getVersion=fail_or_answer("libraries", RuntimeError("libnvrtc.so")))
    return SimpleNamespace(cuda=SimpleNamespace(runtime=runtime, nvrtc=nvrtc), ndarray=type(None))


@pytest.mark.parametrize(
    ("cupy", "message"),
    [
        (None, r"CuPy is not installed: run pip install"),
        (cupy_that_fails("driver"), "no NVIDIA GPU with a working driver.*nvidia-smi"),
        (cupy_that_fails("libraries"), r"cannot load the CUDA libraries \(libnvrtc.so\).*pip"),
    ],
)
def test_each_missing_piece_of_cuda_has_its_own_error(monkeypatch, cupy, message):
    x, y = np.random.default_rng(0).random((2, 400))
    expected = gpudep.mgc(x, y, n_resamples=199, rng=0).pvalue
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    with pytest.raises(DeviceError, match=message):
        gpudep.mgc(x, y, device="cuda")
    assert gpudep.mgc(x, y, n_resamples=199, rng=0, device="auto").pvalue == expected


def test_work_that_cannot_fit_is_refused_with_the_amount_and_the_way_out(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda like: 10**9)
    x, y = np.random.default_rng(0).random((2, 30_000))
    with pytest.raises(
        MemoryError, match=r"needs about \d+\.\d GB of host .* 1.0 GB is free.*grid"
    ):
        gpudep.mgc(x, y, method="exact")


def test_a_missing_extra_names_its_install_command():
    with pytest.raises(ImportError, match=r'pip install "\.\[plot\]"'):
        require("no_such_package.pyplot", "plot")


@pytest.mark.parametrize(
    ("call", "switch"), [("gpudep.mgc", "0"), ("gpudep.mgc(*[range(9)] * 2)", "1")]
)
def test_importing_and_the_array_api_path_leave_numba_unloaded(call, switch):
    program = f"import sys, gpudep; {call}; assert not {{'numba', 'pandas'}} & set(sys.modules)"
    environment = os.environ | {"GPUDEP_ARRAY_API_ONLY": switch}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)


def test_only_the_outermost_call_gives_a_pools_growth_back(monkeypatch):
    held = [100]
    pool = SimpleNamespace(
        total_bytes=lambda: held[-1], free_all_blocks=lambda: held.append(held[0])
    )
    cuda = SimpleNamespace(Device=nullcontext)
    xp = ModuleType("cupy")
    vars(xp).update(cuda=cuda, get_default_memory_pool=lambda: pool)
    monkeypatch.setattr(devices, "_cuda_place", lambda _: devices.Place(xp, SimpleNamespace(id=0)))
    with devices.Execution("cpu").running((), 0):
        for _ in range(2):
            with devices.Execution("cuda").running((), 0):
                held.append(held[-1] + devices.KEPT_POOL_BYTES)
        assert held[-1] == 100 + 2 * devices.KEPT_POOL_BYTES
    assert held[-1] == 100


def test_one_of_many_tasks_draws_no_progress_bar_of_its_own():
    with devices.Execution("cpu", progress=True).in_task():
        assert progress.wanted.get() is False
