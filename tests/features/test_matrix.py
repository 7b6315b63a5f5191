import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gpudep.features import spool
from gpudep.features.adapters import as_features
from gpudep.features.matrix import InMemory

anndata = pytest.importorskip("anndata")
pa = pytest.importorskip("pyarrow")
COUNTS = np.random.default_rng(0).poisson(0.4, size=(37, 23)).astype(np.float32)
LAYOUTS = {"dense": np.asarray, "csr": sparse.csr_matrix, "csc": sparse.csc_matrix}


def dense(block):
    if not sparse.issparse(block):
        return block
    assert block.format == "csc"
    block.check_format(full_check=True)
    assert block.data.all()
    return block.toarray()


def assert_holds(features, expected):
    assert (features.n_samples, features.n_features) == expected.shape
    starts = range(0, expected.shape[1], 5)
    with ThreadPoolExecutor(3) as pool:
        blocks = list(pool.map(lambda start: dense(features.block(start, start + 5)), starts))
    assert_array_equal(np.hstack(blocks), expected)
    columns = [expected.shape[1] - 1, 0, 2, 2]
    assert_array_equal(dense(features.take(columns)), expected[:, columns])
    assert features.take([]).shape == (len(expected), 0)
    rows = [5, 1, 3]
    assert_array_equal(dense(features.select_samples(rows).block(1, 3)), expected[rows, 1:3])


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(spool, "PIECE_BYTES", 300)
    monkeypatch.setattr(spool, "MEMORY_BYTES", 1000)


def annotated(layout):
    adata = anndata.AnnData(LAYOUTS[layout](COUNTS), layers={"twice": LAYOUTS[layout](2 * COUNTS)})
    adata.obs_names = [f"cell{i}" for i in range(37)]
    adata.var_names = [f"gene{i}" for i in range(23)]
    adata.raw = adata.copy()
    return adata[:, :20].copy()


@pytest.mark.parametrize(
    "make",
    [
        np.asarray,
        np.asfortranarray,
        np.ndarray.tolist,
        sparse.csr_matrix,
        sparse.csc_array,
        sparse.coo_array,
        pd.DataFrame,
        lambda x: x.astype(object),
        lambda x: x.astype(">f4"),
        lambda x: x.astype(np.float16),
        lambda x: pd.DataFrame(x).astype("Int64"),
        lambda x: pd.DataFrame(x).astype(pd.SparseDtype("float32", 0)),
    ],
)
def test_every_container_gives_the_same_blocks(make):
    assert_holds(as_features(make(COUNTS)), COUNTS)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("backed", [None, "r", "r+"])
def test_anndata_gives_x_a_layer_raw_and_views(tmp_path, small_pieces, layout, backed):
    annotated(layout).write_h5ad(tmp_path / "a.h5ad")
    adata = anndata.read_h5ad(tmp_path / "a.h5ad", backed=backed)
    assert_holds(as_features(adata), COUNTS[:, :20])
    assert_holds(as_features(adata, layer="twice"), 2 * COUNTS[:, :20])
    assert_holds(as_features(adata, use_raw=True), COUNTS)
    view = adata[3:30, [7, 2, 9, 11]] if backed is None else adata[3:30, [2, 7, 9, 11]]
    features = as_features(view)
    columns = [int(name[4:]) for name in features.names]
    assert_holds(features, COUNTS[3:30, columns])
    assert_holds(as_features(view, use_raw=True), COUNTS[3:30])
    assert features.sample_ids[0] == "cell3"


def test_a_backed_matrix_pickles_without_its_values(tmp_path):
    values = np.random.default_rng(0).normal(size=(200, 200))
    anndata.AnnData(values).write_h5ad(tmp_path / "a.h5ad")
    features = as_features(anndata.read_h5ad(tmp_path / "a.h5ad", backed="r"))
    features.block(0, 1)
    message = pickle.dumps(features)
    assert len(message) < values.nbytes / 20
    copy = pickle.loads(pickle.dumps(pickle.loads(message)))
    assert_holds(copy, values)
    assert copy.fingerprint() == features.fingerprint()


@pytest.mark.parametrize("make", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_the_fingerprint_notices_one_value_and_the_selection(make):
    changed = COUNTS.copy()
    changed[20, 11] += 1
    features = as_features(make(COUNTS))
    assert features.fingerprint() == as_features(make(COUNTS.copy())).fingerprint()
    others = [
        features,
        as_features(make(changed)),
        features.select_samples([0, 1]),
        features.select_samples([1, 0]),
    ]
    assert len({other.fingerprint() for other in others}) == 4


def test_an_untidy_sparse_matrix_is_tidied_in_a_copy():
    matrix = sparse.csc_array(([1.0, 0.0, 2.0, 3.0], [2, 1, 0, 0], [0, 4]), shape=(3, 1))
    block = as_features(matrix).block(0, 1)
    assert (block.indices.tolist(), block.data.tolist()) == ([0, 2], [5, 1])
    assert matrix.indices.tolist() == [2, 1, 0, 0]


def test_missing_values_become_nan():
    expected = [[1, np.nan], [2, 3]]
    frame = pd.DataFrame({"a": [1, 2], "b": pd.array([None, 3], dtype="Int8")})
    masked = np.ma.masked_equal([[1, -9], [2, 3]], -9)
    for data in (frame, masked, [[1, None], [2, 3]]):
        assert_array_equal(as_features(data).block(0, 2), expected)


def test_an_arrow_table_keeps_its_names():
    features = as_features(pa.table({"a": [1, 2], "b": [0.5, 3]}))
    assert (features.names.tolist(), features.sample_ids) == (["a", "b"], None)


def test_times_are_not_taken_for_labels():
    with pytest.raises(TypeError, match="times in 'day'"):
        as_features(pd.DataFrame({"day": pd.date_range("2020", periods=4)}))


def test_a_table_of_labels_is_coded():
    features = as_features(pd.DataFrame({"a": ["AA", "AB", None, "AA"], "b": list("xyzz")}))
    assert features.discrete
    assert_array_equal(features.block(0, 2).T, [[0, 1, np.nan, 0], [0, 1, 2, 2]])


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (pd.DataFrame({"a": [1, 2], "site": ["x", "y"]}), {}, "labels are in 'site'"),
        (pd.DataFrame({"a": np.arange(20).astype(str)}), {}, "'a' holds text that is different"),
        (pd.DataFrame({"a": [0, 1, "NA", 1]}), {}, "'a' mixes numbers and text"),
        (np.zeros((2, 2, 2)), {}, r"\(2, 2, 2\)"),
        (np.zeros((4, 0)), {}, "empty"),
        ([[1, 2], [3]], {}, "rows of one length"),
        (COUNTS, {"layer": "a"}, "need an AnnData"),
        (annotated("csr"), {"layer": "Twice"}, "Did you mean 'twice'"),
        (anndata.AnnData(COUNTS), {"use_raw": True}, "has none"),
    ],
)
def test_unusable_input_is_refused_with_its_cause(data, options, message):
    with pytest.raises(ValueError, match=message):
        as_features(data, **options)


def test_labels_keep_the_fingerprint_that_stored_checkpoints_have():
    as_they_appear = np.array([[0], [1], [0], [np.nan]], dtype=np.float32)
    stored = InMemory(as_they_appear, np.array(["a"]), np.arange(4), discrete=True)
    labels = as_features(pd.DataFrame({"a": ["z", "x", "z", None]}))
    assert labels.fingerprint() == stored.fingerprint()
