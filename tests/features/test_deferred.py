"""Features that are opened or computed only when they are used."""

import pickle
import threading

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gpudep
from gpudep.features import spool, stored
from gpudep.features.adapters import as_features
from gpudep.io import read_features
from gpudep.io.tables.matrix import TableMatrix

anndata = pytest.importorskip("anndata")
COUNTS = np.random.default_rng(0).poisson(0.5, size=(40, 30)).astype(np.float32)


def first_block(features):
    return features.block(0, 2)


def test_a_worker_parses_a_file_in_the_thread_of_a_task(tmp_path, monkeypatch, local_cluster):
    pd.DataFrame(COUNTS).add_prefix("g").to_csv(tmp_path / "a.csv")
    features = read_features(tmp_path / "a.csv", features_in="columns").select_samples([3, 1])
    parsers = []

    def recording(self, *arguments, parse=TableMatrix.__init__):
        parsers.append(threading.current_thread().name)
        parse(self, *arguments)

    monkeypatch.setattr(TableMatrix, "__init__", recording)
    stored._open_once.cache_clear()
    client = local_cluster(2)
    first, second = client.nthreads()
    # The second worker gets the features from the first, and unpickles them on its loop.
    shared = client.submit(pickle.loads, pickle.dumps(features), workers=[first])
    block = client.submit(first_block, shared, workers=[second]).result()
    assert_array_equal(block, COUNTS[[3, 1], :2])
    assert len(parsers) == 1
    assert "Dask-Default-Threads" in parsers[0]


@pytest.mark.skipif(not hasattr(anndata.experimental, "read_lazy"), reason="needs anndata 0.12")
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_a_lazily_read_anndata_gives_the_loaded_ones_screen(tmp_path, monkeypatch, layout):
    monkeypatch.setattr(spool, "PIECE_BYTES", 1500)
    adata = anndata.AnnData(layout(COUNTS))
    adata.obs["kind"] = pd.Categorical(["a", "b"] * 20)
    adata.write_h5ad(tmp_path / "a.h5ad")
    lazy = anndata.experimental.read_lazy(tmp_path / "a.h5ad")
    block = as_features(lazy[5:, 3:]).block(0, 27)
    assert_array_equal(block.toarray() if sparse.issparse(block) else block, COUNTS[5:, 3:])
    expected = gpudep.screen(adata, "kind", null=None)["statistic"]
    assert_allclose(gpudep.screen(lazy, "kind", null=None)["statistic"], expected)
