"""Every public function on a GPU, or without one on the stand-in for CuPy."""

import gc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gpudep
from gpudep.cli import main
from gpudep.runtime.arrays import to_numpy
from gpudep.runtime.devices import KEPT_POOL_BYTES, DeviceError
from tests.emulation.strict_cupy import card, traffic
from tests.screening.genotypes import families, sibling_kinship, write_bed

TESTS = ["mgc", "dcor", "hsic"]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # of too few samples


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def sample(n, kind="normal"):
    return getattr(np.random.default_rng(n), kind)(size=(2, n, 3))


def numbers(result):
    """A result's statistics, and what must not differ at all, such as counted p-values."""
    if hasattr(result, "pvalues"):
        return [], result.pvalues
    if hasattr(result, "columns"):
        return result.select_dtypes(float).to_numpy(), result.select_dtypes([int, bool]).to_numpy()
    if hasattr(result, "pvalue"):
        interval = result.confidence_interval() if getattr(result, "_kept", None) else ()
        return [result.statistic, result.pvalue, *interval], []
    return to_numpy(result), []


N = 60
X, Y = sample(N)
Y[:, 0] += X[:, 0] ** 2
BATCHES, DONORS = np.arange(N) % 3, np.arange(N) // 4
KINDS = np.array(list("abc"))[BATCHES]
GENES = np.column_stack([np.random.default_rng(0).poisson([0.2, 1, 3], (N, 3)), BATCHES + X[:, 0]])
GAPPY = np.where(np.random.default_rng(1).random(GENES.shape) < 0.1, np.nan, GENES)
DISTANCES = np.abs(X[:, :1] - X[:, 0])
DRAWS = {"n_resamples": 19, "rng": 0}
SCREENS = [
    (GENES, KINDS, {}),
    (GENES, Y[:, 0], {"null": None}),
    (GENES, Y, {"test": "hsic"}),
    (sparse.csc_array(GENES), Y[:, 0], {"strata": BATCHES}),
    (GAPPY, Y[:, 0], {"test": "hsic", "strata": BATCHES}),
    (GAPPY, KINDS, {"null": "permutation", "fdr": 0.5}),
    (GAPPY, Y[:, 0], {"covariates": X[:, 1:]}),
    (GAPPY, Y[:, 0], {"covariates": X[:, 1:], "null": "permutation", "fdr": 0.5}),
    (GAPPY, DONORS % 2, {"units": DONORS}),
    (GENES[:, :3], Y[:, 0], {"metric": ("discrete", "euclidean")}),
    (GENES, Y[:, 0], {"kinship": sibling_kinship(N)}),
    (pd.DataFrame(GENES, columns=list("abcd")), Y[:, 0], {"groups": {"set": ["a", "d"]}}),
    (GENES[:, 2:], Y[:, 0], {"test": "mgc", "fdr": 0.5}),
]
CALLS = [
    ("dcor", (X, Y), {"strata": BATCHES, "method": "embedding", **DRAWS}),
    ("hsic", (X, Y), {"null": "permutation", "method": "embedding", **DRAWS}),
    *((name, (X, Y), DRAWS) for name in TESTS),
    *((name, (X[:, 0], GENES[:, 1]), DRAWS) for name in TESTS),
    *((name, (X, DONORS % 2), {"units": DONORS, **DRAWS}) for name in TESTS),
    *((name, (X, Y), {"strata": BATCHES, **DRAWS}) for name in TESTS),
    ("mgc", (X, Y), {"null": "subsample", "scales": 8, "subsample_size": 32, **DRAWS}),
    ("mgc", (X, Y), {"method": "blocks", "strata": BATCHES, **DRAWS}),
    ("dcor", (X, Y), {"null": "chi2"}),
    ("dcor", (X[:, 0], GAPPY[:, 3]), {"nan_policy": "omit", **DRAWS}),
    *((name, (X, Y), {"covariates": GENES, **DRAWS}) for name in ("dcor", "hsic")),
    ("joint", (X, Y, BATCHES), DRAWS),
    ("partial_dcor", (X, Y, X * Y), {"null": "permutation", **DRAWS}),
    *(("ksample", (X, Y), {"test": test, **DRAWS}) for test in ("energy", "mmd", "mgc")),
    *(("lagged", (X, Y), {"max_lag": 1, "test": test, **DRAWS}) for test in TESTS),
    *(("screen", (x, y), {"rng": 0, **options}) for x, y, options in SCREENS),
    ("shuffled_control", (GENES, Y[:, 0]), {"rng": 0}),
    ("markers", (sparse.csr_array(GENES), KINDS), {"rng": 0}),
    ("markers", (GENES, KINDS), {"reference": "a", "covariates": X[:, 1], "rng": 0}),
    ("energy_distances", (X, KINDS), {"rng": 0}),
    ("energy_distances", (X, KINDS), {"reference": "a", "strata": DONORS % 2, "rng": 0}),
    ("energy_distances", (X, KINDS), {"reference": "a", "covariates": Y, "rng": 0}),
    ("energy_distances", (X, DONORS % 2), {"reference": 0, "units": DONORS, "rng": 0}),
    ("feature_scores", (GENES, Y[:, 0]), {}),
    *(("pairwise", (GAPPY[:, 1:],), {"test": test}) for test in TESTS),
    ("pairwise", (GAPPY,), {"fdr": 0.5, "rng": 0}),
    ("screen_many", (GAPPY, Y), {"covariates": X[:, 1], "fdr": 0.5, "rng": 0}),
    ("screen_many", (sparse.csc_array(GENES), Y), {"test": "hsic", "rng": 0}),
    ("power", (), {"name": "quadratic", "n": 30, "n_replicates": 3, **DRAWS}),
    ("spectral_clustering", (X + 9 * BATCHES[:, None],), {"n_clusters": 3, "rng": 0}),
    ("induced_kernel", (DISTANCES,), {"fixed_point": 2}),
    ("induced_metric", (np.exp(-DISTANCES),), {"scaled": True}),
]
EVERY_CALL = pytest.mark.parametrize(("name", "data", "options"), CALLS, ids=[c[0] for c in CALLS])


def moved(data, cupy):
    """With its arrays of numbers on the current GPU."""
    numeric = [isinstance(part, np.ndarray) and part.dtype.kind != "U" for part in data]
    return [cupy.asarray(part) if move else part for part, move in zip(data, numeric, strict=True)]


def on_gpu(name, data, options, device):
    """The bijection has no `device`, and runs where its matrix is."""
    if name.startswith("induced"):
        import cupy

        return getattr(gpudep, name)(*map(cupy.asarray, data), **options)
    return getattr(gpudep, name)(*data, **options, device=device)


def assert_same(found, expected, name=None):
    slack = 1e-4 if name in ("screen_many", "pairwise") else 1e-9  # their tests are in float32
    np.testing.assert_allclose(found[0], expected[0], rtol=slack, atol=slack)
    np.testing.assert_array_equal(found[1], expected[1])


def budget(name, options):
    """Uploads and waits, each of which costs about 20 µs on a GPU."""
    if name in (*TESTS, "ksample", "partial_dcor", "joint"):
        return 350 if "covariates" in options else 180 if "strata" in options else 90
    if name == "screen" and not {"units", "null"} & set(options):
        return 220
    return 500  # these run several tests or rounds


def test_no_public_function_is_left_out():
    functions = {name for name in gpudep.__all__ if name.islower()}
    assert functions - {name for name, _, _ in CALLS} == {"array_api_only", "simulate"}


@EVERY_CALL
def test_a_function_gives_the_cpus_result_on_the_stand_in(name, data, options, stand_in):
    expected = numbers(getattr(gpudep, name)(*data, **options))
    assert_same(numbers(on_gpu(name, data, options, "cuda")), expected, name)
    assert 0 < traffic["uploads"] + traffic["waits"] <= budget(name, options)


@pytest.mark.parametrize("name", sorted({name for name, _, _ in CALLS}))
def test_input_may_already_be_on_the_stand_in(name, stand_in):
    function = getattr(gpudep, name)
    _, data, options = next(call for call in CALLS if call[0] == name)
    found = function(*moved(data, stand_in), **options)
    assert_same(numbers(found), numbers(function(*data, **options)), name)


def traffic_of(function, *data, **options):
    """Of a call on the stand-in, which must give the CPU's result."""
    expected = numbers(function(*data, **options, rng=0))
    traffic.clear()
    assert_same(numbers(function(*data, **options, rng=0, device="cuda")), expected)
    return traffic.copy()


@pytest.mark.parametrize("name", TESTS)
def test_more_permutations_take_no_more_waits(name, stand_in):
    test, x = getattr(gpudep, name), X[:20]
    few, many = (traffic_of(test, x, x**3, n_resamples=count) for count in (9, 199))
    assert many["waits"] <= few["waits"] + 2 and many["uploads"] <= few["uploads"] + 2


@pytest.mark.parametrize("options", [{"null": None}, {"null": None, "test": "hsic"}, {}])
def test_more_features_take_no_more_launches(options, stand_in):
    g = np.random.default_rng(0)
    x, y, z = g.normal(size=(3, 200, 1))
    options = options or {"covariates": z}
    few, many = (traffic_of(gpudep.screen, np.tile(x, count), y, **options) for count in (2, 20))
    assert [many[kind] for kind in ("waits", "operations")] == [few["waits"], few["operations"]]


@pytest.mark.parametrize("stored", ["bed", "sparse"])
def test_genotypes_cross_packed_and_counts_sparse(stored, stand_in, tmp_path):
    g = np.random.default_rng(0)
    values, y = families(g, 2000, np.full(12, 0.01)), g.integers(2, size=2000)
    sent = []
    for count in (2, 12):
        features = sparse.csc_array(values[:, :count])
        if stored == "bed":
            path = write_bed(tmp_path / f"snps{count}", values[:, :count], "1")
            features = gpudep.io.read_features(path)
        sent.append(traffic_of(gpudep.screen, features, y, null=None)["uploaded bytes"])
    assert (sent[1] - sent[0]) / values[:, 2:].size < 0.3


def test_cuda_13_sends_an_old_card_to_cuda_12(stand_in, monkeypatch, capsys, xy):
    monkeypatch.setitem(card, "minor", 0)
    with pytest.raises(DeviceError, match=r"capability 7\.0.*\[cuda12\]"):
        gpudep.mgc(*xy, device="cuda")
    main(["info"])
    assert "[cuda12]" in capsys.readouterr().out
    monkeypatch.setattr(stand_in.cuda.nvrtc, "getVersion", lambda: (12, 9))
    main(["info"])
    assert "compute capability 7.0" in capsys.readouterr().out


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
    assert_same(first, expected, name)
    np.testing.assert_equal(second, first)


@pytest.mark.cuda
@pytest.mark.parametrize("device", [None, "cuda:0"])
@EVERY_CALL
def test_input_may_be_on_a_gpu_that_is_not_current(name, data, options, device, cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("this needs two GPUs")
    with cupy.cuda.Device(1):
        placed = moved(data, cupy)
    with cupy.cuda.Device(0):
        where = {} if name.startswith("induced") else {"device": device}
        result = getattr(gpudep, name)(*placed, **options, **where)
        assert cupy.cuda.runtime.getDevice() == 0
    assert_same(numbers(result), numbers(getattr(gpudep, name)(*data, **options)), name)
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
