"""What only a GPU can show."""

import gc

import numpy as np
import pytest

import gpudep
from gpudep.runtime.arrays import to_numpy
from gpudep.runtime.devices import KEPT_POOL_BYTES, DeviceError

TESTS = ["mgc", "dcor", "hsic"]


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def sample(n, kind="normal"):
    return getattr(np.random.default_rng(n), kind)(size=(2, n, 3))


def numbers(result):
    """A result's statistics, and what must not differ at all, such as its p-values."""
    if hasattr(result, "pvalues"):
        return [], result.pvalues
    if hasattr(result, "columns"):
        exact = result.filter(["pvalue_bound", "significant", "n_resamples"])
        return result.get("statistic", result).to_numpy(), exact.to_numpy(dtype=float)
    return (
        ([result.statistic], result.pvalue) if hasattr(result, "pvalue") else (to_numpy(result), [])
    )


X, Y = sample(151)
Y[:, 0] += X[:, 0] ** 2 / 4
BATCHES, DONORS = np.arange(151) % 3, np.arange(151) // 8
GENES = np.column_stack([np.random.default_rng(0).poisson(1, (151, 5)), 2 * BATCHES + X[:, 0]])
DISTANCES = np.abs(X[:, :1] - X[:, 0])
DRAWS = {"n_resamples": 99, "rng": 0}
CALLS = [
    *((name, (X, Y), DRAWS) for name in TESTS),
    *((name, (X, DONORS % 2), {"units": DONORS, **DRAWS}) for name in TESTS),
    *((name, (X, Y), {"strata": BATCHES, "method": "blocks", **DRAWS}) for name in TESTS),
    ("mgc", (X, Y), {"null": "subsample", "scales": 8, "subsample_size": 64, **DRAWS}),
    ("dcor", (X[:, 0], np.where(X[:, 1] > 2, np.nan, Y[:, 0])), {"nan_policy": "omit", **DRAWS}),
    *((name, (X, Y), {"covariates": GENES, **DRAWS}) for name in ("dcor", "hsic")),
    ("joint", (X, Y, BATCHES), DRAWS),
    ("partial_dcor", (X, Y, X * Y), {"null": "permutation", **DRAWS}),
    *(("ksample", (X, Y), {"test": test, **DRAWS}) for test in ("energy", "mmd", "mgc")),
    *(("lagged", (X, Y), {"max_lag": 1, "test": test, **DRAWS}) for test in TESTS),
    ("screen", (GENES, BATCHES), {"metric": ("euclidean", "discrete"), "rng": 0}),
    *(("screen", (GENES[:, :3], Y[:, 1]), {"test": test, "rng": 0}) for test in TESTS),
    ("shuffled_control", (GENES, Y[:, 0]), {"rng": 0}),
    *(("pairwise", (GENES,), {"test": test}) for test in TESTS),
    ("screen_many", (GENES, Y), {"covariates": X, "rng": 0}),
    ("power", (), {"name": "quadratic", "n": 30, "n_replicates": 5, **DRAWS}),
    ("spectral_clustering", (X + 9 * BATCHES[:, None],), {"n_clusters": 3, "rng": 0}),
    ("induced_kernel", (DISTANCES,), {"fixed_point": 2}),
    ("induced_metric", (np.exp(-DISTANCES),), {"scaled": True}),
]
EVERY_CALL = pytest.mark.parametrize(("name", "data", "options"), CALLS, ids=[c[0] for c in CALLS])


def on_gpu(name, data, options, device):
    """The bijection has no `device`, and runs where its matrix is."""
    if name.startswith("induced"):
        import cupy

        return getattr(gpudep, name)(*map(cupy.asarray, data), **options)
    return getattr(gpudep, name)(*data, **options, device=device)


def assert_same(found, expected):
    np.testing.assert_allclose(found[0], expected[0], rtol=0, atol=1e-9)
    np.testing.assert_array_equal(found[1], expected[1])


def test_no_public_function_is_left_out():
    functions = {name for name in gpudep.__all__ if name.islower()}
    assert functions - {name for name, _, _ in CALLS} == {"array_api_only", "simulate"}


@pytest.mark.cuda
@EVERY_CALL
def test_a_function_gives_the_cpus_result_twice_and_its_memory_back(name, data, options, cupy):
    expected, pool = (
        numbers(getattr(gpudep, name)(*data, **options)),
        cupy.get_default_memory_pool(),
    )
    gc.collect()
    used, held = pool.used_bytes(), pool.total_bytes()
    gc.disable()  # memory must come back at once, so no cycle may hold it
    try:
        first, second = (numbers(on_gpu(name, data, options, "cuda")) for _ in range(2))
        assert pool.used_bytes() == used and pool.total_bytes() <= held + 2 * KEPT_POOL_BYTES
    finally:
        gc.enable()
    assert_same(first, expected)
    np.testing.assert_equal(second, first)


@pytest.mark.cuda
@pytest.mark.parametrize("device", [None, "cuda:0"])
@EVERY_CALL
def test_input_may_be_on_a_gpu_that_is_not_current(name, data, options, device, cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("this needs two GPUs")
    with cupy.cuda.Device(1):
        placed = [cupy.asarray(array) for array in data]
    with cupy.cuda.Device(0):
        where = {} if name.startswith("induced") else {"device": device}
        result = getattr(gpudep, name)(*placed, **options, **where)
        assert cupy.cuda.runtime.getDevice() == 0
    assert_same(numbers(result), numbers(getattr(gpudep, name)(*data, **options)))
    if isinstance(array := getattr(result, "null_distribution", result), cupy.ndarray):
        assert array.device.id == 1


@pytest.mark.cuda
@pytest.mark.parametrize("kind", ["normal", "lognormal", "standard_cauchy"])
@pytest.mark.parametrize("name", TESTS)
def test_cuda_gives_the_cpus_result_twice_in_a_row(name, kind):
    test, (x, y) = getattr(gpudep, name), sample(1237, kind)
    expected, first, second = (test(x, y, rng=0, device=on) for on in ("cpu", "cuda", "cuda:0"))
    assert tuple(first) == tuple(second) and first.pvalue == expected.pvalue
    assert first.statistic == pytest.approx(expected.statistic, abs=1e-9)
    assert isinstance(first.null_distribution, np.ndarray)
    np.testing.assert_allclose(first.null_distribution, expected.null_distribution, atol=1e-9)


@pytest.mark.cuda
@pytest.mark.parametrize("strata", [None, 20])
@pytest.mark.parametrize("name", TESTS)
def test_a_large_sample_gets_the_cpus_method_null_and_result(name, strata):
    test, (x, y) = getattr(gpudep, name), sample(4500)
    options = {"strata": strata and np.arange(len(x)) % strata, **DRAWS}
    expected, found = (test(x, y, **options, device=on) for on in ("cpu", "cuda"))
    assert (found.method, found.null) == (expected.method, expected.null)
    assert_same(numbers(found), numbers(expected))


@pytest.mark.cuda
@pytest.mark.parametrize("name", TESTS)
def test_cupy_and_cupyx_input_work_on_another_stream(name, cupy):
    from cupyx.scipy.sparse import csr_matrix

    test, (x, y) = getattr(gpudep, name), sample(500)
    x[x < 0.5] = 0
    with cupy.cuda.Stream(non_blocking=True):
        result = test(csr_matrix(cupy.asarray(x)), cupy.asfortranarray(cupy.asarray(y)), rng=0)
    assert isinstance(result.null_distribution, cupy.ndarray)
    assert result.pvalue == test(x, y, rng=0).pvalue


@pytest.mark.cuda
@pytest.mark.parametrize("name", TESTS)
def test_a_capped_pool_shrinks_batches_and_memory_comes_back(name, cupy):
    test, (x, y), pool = getattr(gpudep, name), sample(3500), cupy.get_default_memory_pool()
    options = {"null": "permutation", "method": "exact", "n_resamples": 199, "rng": 0}
    expected = test(x, y, device="cuda", **options)
    pool.free_all_blocks()
    used, held = pool.used_bytes(), pool.total_bytes()
    pool.set_limit(size=2 << 30)
    try:
        assert test(x, y, device="cuda", **options).pvalue == expected.pvalue
    finally:
        pool.set_limit(size=0)
    assert pool.used_bytes() == used and pool.total_bytes() <= held + KEPT_POOL_BYTES


@pytest.mark.cuda
def test_a_gpu_that_does_not_exist_is_named(xy):
    with pytest.raises(DeviceError, match="cuda:99"):
        gpudep.mgc(*xy, device="cuda:99")
