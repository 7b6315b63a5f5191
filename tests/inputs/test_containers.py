import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gpudep
from gpudep.inputs.containers import familiar

# Small whole numbers, which every float type holds exactly.
X = np.random.default_rng(0).integers(9, size=(40, 2)).astype(float)
Y = X[:, 0] + np.random.default_rng(1).integers(5, size=40)
LABELS = np.array(list("abc"))[X[:, 0].astype(int) % 3]
IDS = [f"s{i}" for i in range(40)]
MATRICES = {
    "torch": {
        "with a gradient": lambda torch: torch.tensor(X, requires_grad=True) * 1,
        "bfloat16": lambda torch: torch.tensor(X).bfloat16(),
        "integers": lambda torch: torch.tensor(X).long(),
        "sparse": lambda torch: torch.tensor(X).to_sparse(),
        "CSR": lambda torch: torch.tensor(X).to_sparse_csr(),
    },
    "jax.numpy": {
        "float32": lambda jnp: jnp.asarray(X),
        "bfloat16": lambda jnp: jnp.asarray(X, jnp.bfloat16),
        "float8": lambda jnp: jnp.asarray(X, jnp.float8_e4m3fn),
    },
    "polars": {
        "frame": lambda pl: pl.DataFrame(X),
        "decimals": lambda pl: pl.DataFrame(X).cast(pl.Decimal(10, 2)),
        "vectors": lambda pl: pl.DataFrame({"embedding": X}),
    },
    "pyarrow": {
        "table": lambda pa: pa.table({"a": X[:, 0], "b": X[:, 1]}),
        "vectors": lambda pa: pa.FixedSizeListArray.from_arrays(X.ravel(), 2),
    },
    "xarray": {
        "array": lambda xr: xr.DataArray(X),
        "dataset with another coordinate": lambda xr: xr.Dataset(
            {"a": ("s", X[:, 0]), "b": ("s", X[:, 1])}, {"age": ("s", Y)}
        ),
    },
    "pandas": {"lists": lambda pd: pd.Series(X.tolist())},
}


@pytest.mark.filterwarnings("ignore:Sparse CSR tensor support")
@pytest.mark.parametrize(("library", "kind"), [(a, b) for a in MATRICES for b in MATRICES[a]])
def test_a_matrix_of_any_library_gives_the_result_of_numpys(library, kind):
    x = MATRICES[library][kind](pytest.importorskip(library))
    found, expected = (gpudep.dcor(given, Y, rng=0) for given in (x, X))
    assert tuple(found) == tuple(expected)
    assert isinstance(found.null_distribution, np.ndarray)
    assert tuple(gpudep.ksample(x, X + 1, rng=0)) == tuple(gpudep.ksample(X, X + 1, rng=0))
    np.testing.assert_array_equal(gpudep.pairwise(x), gpudep.pairwise(X))


@pytest.mark.parametrize(
    ("library", "make"),
    [
        ("polars", lambda pl, labels: pl.Series(labels)),
        ("polars", lambda pl, labels: pl.Series(labels, dtype=pl.Enum(list("cba")))),
        ("pyarrow", lambda pa, labels: pa.chunked_array([labels[:7], labels[7:]])),
        ("pyarrow", lambda pa, labels: pa.array(labels).dictionary_encode()),
    ],
)
def test_labels_with_a_null_give_the_result_of_the_other_samples(library, make):
    y = make(pytest.importorskip(library), [None, *LABELS[1:].tolist()])
    found = gpudep.dcor(X, y, nan_policy="omit", rng=0)
    assert tuple(found) == tuple(gpudep.dcor(X[1:], LABELS[1:], rng=0))


def test_a_sparse_tensor_stays_sparse():
    tensor = pytest.importorskip("torch").tensor(X).to_sparse()
    assert sparse.issparse(familiar(tensor, "x"))


def test_a_missing_vector_is_a_missing_sample_and_a_short_one_is_refused():
    found = gpudep.dcor(pd.Series([None, *X[1:]]), Y, nan_policy="omit", rng=0)
    assert tuple(found) == tuple(gpudep.dcor(X[1:], Y[1:], rng=0))
    with pytest.raises(ValueError, match="x must hold vectors of one length"):
        gpudep.dcor(pd.Series([[1.0], *X[1:]]), Y, nan_policy="omit")


def test_xarray_is_matched_on_its_coordinate_and_without_one_by_position():
    xr, expected = pytest.importorskip("xarray"), tuple(gpudep.dcor(X, Y, rng=0))
    x, y = xr.DataArray(X, {"s": IDS}, ["s", "gene"]), xr.DataArray(Y, {"s": IDS})[::-1]
    for pair in ((x, y), (x.to_pandas(), y), (x, y.to_pandas()), (x, xr.DataArray(Y))):
        assert tuple(gpudep.dcor(*pair, rng=0)) == expected
    found, plain = (gpudep.screen(*pair, test="hsic", null=None) for pair in ((x, y), (X, Y)))
    pd.testing.assert_frame_equal(found, plain)
    with pytest.raises(ValueError, match="indexes differ"):
        gpudep.dcor(x, y.assign_coords(s=range(40)))


def test_the_columns_of_polars_samples_are_matched_by_name():
    frame = pytest.importorskip("polars").DataFrame({"a": X[:, 0], "b": 5 * X[:, 1]})
    assert gpudep.ksample(frame, frame.select("b", "a"), null=None).statistic == pytest.approx(0)


def test_what_is_not_an_array_is_named():
    with pytest.raises(ValueError, match="x must be an array of samples, not a dict"):
        gpudep.dcor({"a": Y}, Y)
