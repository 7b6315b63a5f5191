import shutil
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from gpudep.primitives import dispatch
from gpudep.primitives.cuda import launcher
from gpudep.runtime.devices import cuda_problem
from tests.emulation import strict_cupy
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


@pytest.fixture
def local_cluster(tmp_path):
    """A function that starts a Dask cluster on 127.0.0.1 alone, and returns its client."""
    distributed = pytest.importorskip("distributed")
    with ExitStack() as stack:

        def start(n_workers, processes=False):
            cluster = distributed.LocalCluster(
                n_workers=n_workers,
                threads_per_worker=1,
                processes=processes,
                host="127.0.0.1",
                protocol="tcp://",  # the default for threads looks up the machine's public address
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                local_directory=tmp_path,
            )
            return stack.enter_context(distributed.Client(stack.enter_context(cluster)))

        yield start


@pytest.fixture(scope="session")
def emulator(pytestconfig):
    if shutil.which("g++") is None:
        pytest.skip("emulating CUDA needs g++")
    return EmulatedDriver(pytestconfig.cache.mkdir("emulated-kernels"))


@pytest.fixture
def stand_in(emulator, monkeypatch):
    """`cupy`, while `device="cuda"` runs on its strict stand-in and the emulated kernels."""
    if find_spec("cupy"):
        pytest.skip("array_api_compat can serve only one CuPy, and the real one is installed")
    monkeypatch.setattr(launcher, "driver", emulator)
    with strict_cupy.installed() as cupy:
        yield cupy


@contextmanager
def forcing(body):
    token = dispatch.forced.set(body)
    try:
        yield
    finally:
        dispatch.forced.reset(token)


@pytest.fixture(params=["numba", "numpy", "strict", "emulated", CUDA])
def backend(request):
    """A function that puts an array where one of the five ways to run will pick it up.

    Its `name` says which: numba loops, the definitions in NumPy or in array-api-strict, or the
    CUDA kernels under host emulation or on a GPU.
    """
    name, library = request.param, np
    if name in ("strict", "cuda"):
        library = pytest.importorskip("array_api_strict" if name == "strict" else "cupy")
    if name == "emulated":
        library = request.getfixturevalue("stand_in")

    def put(values):
        return library.asarray(np.asarray(values))

    put.name = name
    with forcing("definition" if name == "numpy" else None):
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
