import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from gpudep.primitives import dispatch
from gpudep.primitives.cuda import launcher
from gpudep.runtime.devices import cuda_problem
from tests.emulation.driver import EmulatedDriver

CUDA = pytest.param("cuda", marks=pytest.mark.cuda)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and (problem := cuda_problem()):
        pytest.skip(problem)


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the shared data sets are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def emulator(pytestconfig):
    if shutil.which("g++") is None:
        pytest.skip("emulating CUDA needs g++")
    return EmulatedDriver(pytestconfig.cache.mkdir("emulated-kernels"))


@contextmanager
def forcing(body):
    token = dispatch.forced.set(body)
    try:
        yield
    finally:
        dispatch.forced.reset(token)


@pytest.fixture(params=["numba", "numpy", "strict", "emulated", CUDA])
def backend(request, monkeypatch):
    """A function that puts an array where one of the five ways to run will pick it up.

    Its `name` says which: numba loops, the definitions in NumPy or in array-api-strict, or the
    CUDA kernels under host emulation or on a GPU.
    """
    name, library = request.param, np
    if name in ("strict", "cuda"):
        library = pytest.importorskip("array_api_strict" if name == "strict" else "cupy")
    if name == "emulated":
        monkeypatch.setattr(launcher, "driver", request.getfixturevalue("emulator"))

    def put(values):
        return library.asarray(np.asarray(values))

    put.name = name
    with forcing({"numpy": "definition", "emulated": "cuda"}.get(name)):
        yield put


@pytest.fixture(params=["cpu", CUDA])
def device(request):
    return request.param


@pytest.fixture
def xy():
    """Fifty linearly related samples, whose reference values the tests quote."""
    g = np.random.default_rng(0)
    x = g.normal(size=50)
    return x, x + g.normal(size=50)
