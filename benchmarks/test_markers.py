"""Marker genes beside scanpy's Wilcoxon test and illico, if installed, and energy distances.

    pip install scanpy illico
    pytest benchmarks/test_markers.py

The pbmc4k row needs the shared data sets beside this checkout.
"""

from importlib.util import find_spec

import numpy as np
import pytest
from scipy import sparse

import gpudep
from benchmarks.conftest import best_seconds, in_new_process
from benchmarks.markers_calibration import DATA, pbmc


def wilcoxon_seconds(cells, labels):
    """Of each peer's second call, on log-normalised counts."""
    logged = cells.copy()
    logged.X = sparse.csr_matrix(cells.X.multiply(1e4 / cells.X.sum(axis=1)).log1p())
    calls = {}
    if find_spec("scanpy"):
        from scanpy.tl import rank_genes_groups

        calls["scanpy"] = lambda: rank_genes_groups(logged, labels, method="wilcoxon", pts=True)
    if find_spec("illico"):
        from illico import asymptotic_wilcoxon

        calls["illico"] = lambda: asymptotic_wilcoxon(logged, True, labels, n_threads=2)
    return {name: min(best_seconds(call), best_seconds(call)) for name, call in calls.items()}


@pytest.mark.skipif(not DATA.is_dir(), reason="no shared data")
def test_markers_of_pbmc4k(row):
    cells = pbmc()
    row(
        "markers of 6 cell types, 33,694 genes x 2,170 cells",
        lambda: gpudep.markers(cells, "Annotation", rng=0),
        peers=wilcoxon_seconds(cells, "Annotation"),
        target="3x scanpy",
    )


def test_markers_of_many_cells(row):
    import anndata

    g = np.random.default_rng(0)
    counts = sparse.random(100_000, 2_000, 0.05, format="csr", dtype=np.float32, random_state=g)
    counts.data[:] = 1 + g.poisson(0.7, counts.nnz)
    cells = anndata.AnnData(counts)
    cells.obs["cluster"] = g.integers(30, size=100_000).astype(str)
    row(
        "markers of 30 groups, 2,000 genes x 100,000 cells",
        lambda: gpudep.markers(cells, "cluster", rng=0),
        peers=wilcoxon_seconds(cells, "cluster"),
        rounds=2,
    )


@pytest.mark.parametrize("reference", [None, 0])
def test_energy_distances(row, reference):
    setup = f"""
        import numpy as np, gpudep
        g = np.random.default_rng(0)
        x, labels = g.normal(size=(20_000, 50)), g.integers(1000, size=20_000)
        if {reference} is not None:
            labels[:2000] = 0
        gpudep.energy_distances(x[-900:], np.arange(900) // 10, reference={reference})
    """
    call = f"gpudep.energy_distances(x, labels, reference={reference})"
    seconds, megabytes = in_new_process(setup, call)
    work = "energy distances of 1,000 groups, 20,000 cells x 50"
    if reference is None:
        row(work, seconds, target="3 s, 1 GB", megabytes=round(megabytes))
    else:
        row(f"{work}, tested against 2,000 controls", seconds, megabytes=round(megabytes))
