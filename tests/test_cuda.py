"""What only a GPU can show."""

import numpy as np
import pytest

import gpudep
from gpudep.runtime.devices import DeviceError

pytestmark = pytest.mark.cuda
TESTS = ["mgc", "dcor", "hsic"]


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def sample(n, kind="normal"):
    return getattr(np.random.default_rng(n), kind)(size=(2, n, 3))


@pytest.mark.parametrize("kind", ["normal", "lognormal", "standard_cauchy"])
@pytest.mark.parametrize("name", TESTS)
def test_cuda_gives_the_cpus_result_twice_in_a_row(name, kind):
    test, (x, y) = getattr(gpudep, name), sample(1237, kind)
    expected, first, second = (test(x, y, rng=0, device=on) for on in ("cpu", "cuda", "cuda:0"))
    assert tuple(first) == tuple(second) and first.pvalue == expected.pvalue
    assert first.statistic == pytest.approx(expected.statistic, abs=1e-9)
    assert isinstance(first.null_distribution, np.ndarray)
    np.testing.assert_allclose(first.null_distribution, expected.null_distribution, atol=1e-9)


@pytest.mark.parametrize("name", TESTS)
def test_cupy_and_cupyx_input_work_on_another_stream(name, cupy):
    from cupyx.scipy.sparse import csr_matrix

    test, (x, y) = getattr(gpudep, name), sample(500)
    x[x < 0.5] = 0
    with cupy.cuda.Stream(non_blocking=True):
        result = test(csr_matrix(cupy.asarray(x)), cupy.asfortranarray(cupy.asarray(y)), rng=0)
    assert isinstance(result.null_distribution, cupy.ndarray)
    assert result.pvalue == test(x, y, rng=0).pvalue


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
    assert pool.used_bytes() == used and pool.total_bytes() <= held + (256 << 20)


def test_a_gpu_that_does_not_exist_is_named(xy):
    with pytest.raises(DeviceError, match="cuda:99"):
        gpudep.mgc(*xy, device="cuda:99")
