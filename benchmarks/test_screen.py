"""Screens and pairwise matrices, beside dcor. Each large row runs in a new process.

    pytest benchmarks/test_screen.py -k "not large"      # about 5 minutes
    pytest benchmarks/test_screen.py -k "large and labels"
    pytest benchmarks/test_screen.py -k "large and numbers"

The pbmc4k rows need the shared data sets beside this checkout.
"""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import gpudep
from benchmarks.conftest import best_seconds, in_new_process

PBMC = Path(__file__).parents[2] / "shared" / "data" / "pbmc4k_10x"
CELLS, GENES, PEOPLE, SNPS, PLANTED = 100_000, 20_000, 5_000, 500_000, 100
WARM_UP = """
import numpy as np, pandas as pd, gpudep, gpudep.io
_y = np.arange(300) % 3
_x = np.random.default_rng(0).poisson(0.05 + 0.2 * (_y[:, None] == 0), (300, 30))
gpudep.screen(_x, _y.astype(str)), gpudep.screen(_x, _y), gpudep.screen(_x[:, :2], _y, test="mgc")
"""


def measured(setup, call, folder):
    """(seconds, peak megabytes, hits) of a call that gives a table."""
    found = folder / "hits"
    call = f"open({str(found)!r}, 'w').write(str(({call})['significant'].sum()))"
    seconds, megabytes = in_new_process(f"{WARM_UP}\n{setup}", call)
    return seconds, round(megabytes), int(found.read_text())


PHENOTYPES = {
    "6 labels": "cells['Annotation']",
    "a continuous y": "cells['RD1']",
    "a y of 2 columns": "cells[['RD1', 'RD2']]",
    "6 labels in 3 strata": "cells['Annotation'], strata=thirds",
    "a continuous y in 3 strata": "cells['RD1'], strata=thirds",
    "6 labels of 30 units": "cells['Annotation'], units=donors",
}


@pytest.mark.parametrize(
    ("values", "against", "test", "target"),
    [
        ("raw", "6 labels", "dcor", "2 s, 1 GB"),
        ("log-normalised", "6 labels", "dcor", "2 s, 1 GB"),
        *(("raw", against, "dcor", "") for against in list(PHENOTYPES)[1:]),
        ("log-normalised", "a continuous y", "dcor", ""),
        ("raw", "6 labels", "hsic", ""),
        ("raw", "a continuous y", "hsic", ""),
        ("log-normalised", "6 labels", "hsic", ""),
        ("raw", "6 labels", "mgc", "20 s"),
    ],
)
def test_pbmc4k(row, tmp_path, values, against, test, target):
    if not PBMC.is_dir():
        pytest.skip("the shared data sets are not beside this checkout")
    arguments = f"{PHENOTYPES[against]}, test={test!r}, rng=0"
    setup = f"""
genes = gpudep.io.read_features({str(PBMC)!r})
cells = pd.read_csv({str(PBMC / "cell_metadata.csv")!r}, index_col=0).loc[genes.sample_ids]
thirds = pd.qcut(cells["RD2"], 3, labels=False)
donors = cells["Annotation"] + (np.arange(len(cells)) % 5).astype(str)
x = genes.block(0, genes.n_features)
if {values != "raw"}:
    x = x.astype(float)
    x.data = np.log1p(1e4 * x.data / np.bincount(x.indices, x.data)[x.indices])
gpudep.screen(x[:, ::100], {arguments})
"""
    seconds, megabytes, hits = measured(setup, f"gpudep.screen(x, {arguments})", tmp_path)
    work = f"screen, {test}, pbmc4k {values}, 33,694 genes against {against}"
    row(work, seconds, target=target, megabytes=megabytes, hits=hits)


def test_mgc_of_snps(row, tmp_path):
    setup = """
g = np.random.default_rng(0)
x = g.binomial(2, g.uniform(0.05, 0.5, 10_000), (2000, 10_000)).astype(np.int8)
y = g.normal(size=2000)
gpudep.screen(x[:, :20], y, test="mgc")
"""
    seconds, megabytes, hits = measured(setup, 'gpudep.screen(x, y, test="mgc", rng=0)', tmp_path)
    work = "screen, mgc, 10,000 SNPs x 2,000 samples, a continuous y"
    row(work, seconds, target="60 s", megabytes=megabytes, hits=hits)


def test_dense_statistics(row):
    dcor, g = pytest.importorskip("dcor"), np.random.default_rng(0)
    x, y = g.normal(size=(2000, 1000)), g.normal(size=2000)
    rows, ys = x.T.copy(), np.tile(y, (1000, 1))
    dcor.rowwise(dcor.u_distance_correlation_sqr, rows[:2], ys[:2])
    row(
        "screen, statistics alone, 1,000 dense features, n = 2,000",
        lambda: gpudep.screen(x, y, null=None),
        peers={"dcor.rowwise": lambda: dcor.rowwise(dcor.u_distance_correlation_sqr, rows, ys)},
        target="20x dcor.rowwise",
    )


def test_all_pairs(row):
    dcor = pytest.importorskip("dcor")
    x = gpudep.datasets.pbmc68k().frame().to_numpy(dtype=float)
    genes, pairs = x.T.copy(), x.shape[1] * (x.shape[1] - 1) / 2
    dcor.u_distance_correlation_sqr(genes[0], genes[1])
    loop = best_seconds(lambda: [dcor.u_distance_correlation_sqr(genes[0], b) for b in genes])
    row(
        "pairwise, the 765 genes of pbmc68k_reduced",
        lambda: gpudep.pairwise(x),
        peers={"a loop over dcor, scaled from 765 pairs": loop * pairs / len(genes)},
        target="50x a loop over dcor",
    )


def phenotypes(n, classes):
    """For 0, 1 and 100 hits, the class that drives no gene, gene 0, or genes 1 to 100."""
    g = np.random.default_rng(1)
    return {hits: g.integers(classes, size=n) for hits in (0, 1, PLANTED)}


def phenotype(codes, kind):
    noise = np.random.default_rng(2).normal(size=len(codes))
    return codes.astype(str) if kind == "labels" else (codes == 0) + noise / 2


@cache
def counts():
    """Cells by genes, with 5% of the counts above zero."""
    g, each, drivers = np.random.default_rng(0), CELLS // 20, phenotypes(CELLS, 10)
    cells = g.integers(20, size=(GENES, each), dtype=np.int32)
    cells += 20 * np.arange(each, dtype=np.int32)
    values = np.ceil(g.standard_exponential((GENES, each), dtype=np.float32) + np.float32(1e-6))
    values[0] += 3 * (drivers[1][cells[0]] == 0)
    values[1 : PLANTED + 1] += 3 * (drivers[PLANTED][cells[1 : PLANTED + 1]] == 0)
    starts = each * np.arange(GENES + 1, dtype=np.int32)
    return sparse.csc_array((values.ravel(), cells.ravel(), starts), shape=(CELLS, GENES))


@pytest.fixture(scope="module")
def h5ad(tmp_path_factory):
    path = tmp_path_factory.mktemp("cells") / "cells.h5ad"
    pytest.importorskip("anndata").AnnData(counts().tocsr()).write_h5ad(path)
    counts.cache_clear()
    yield path
    path.unlink()


@pytest.fixture(scope="module")
def bed(tmp_path_factory):
    """Minor allele frequencies from 5% to 50%, with 2% of the calls missing."""
    path, g = tmp_path_factory.mktemp("people") / "people.bed", np.random.default_rng(0)
    drivers, bits = phenotypes(PEOPLE, 2), np.array([3, 2, 0, 1], dtype=np.uint8)
    with path.open("wb") as file:
        file.write(bytes([0x6C, 0x1B, 1]))
        for start in range(0, SNPS, 2000):
            frequency = g.integers(13, 128, (2000, 1), dtype=np.uint8)
            if start == 0:
                frequency = np.repeat(frequency, PEOPLE, axis=1)
                frequency[0] += np.uint8(25) * (drivers[1] == 0)
                frequency[1 : PLANTED + 1] += np.uint8(25) * (drivers[PLANTED] == 0)
            draws = g.integers(256, size=(3, 2000, PEOPLE), dtype=np.uint8)
            calls = (draws[:2] < frequency).sum(axis=0, dtype=np.uint8)
            calls = bits[calls | np.uint8(3) * (draws[2] < 5)]
            file.write(sum(calls[:, i::4] << 2 * i for i in range(4)).tobytes())
    path.with_suffix(".fam").write_text("".join(f"p{i} p{i} 0 0 0 -9\n" for i in range(PEOPLE)))
    path.with_suffix(".bim").write_text("".join(f"1\trs{i}\t0\t{i}\tA\tC\n" for i in range(SNPS)))
    yield path
    path.unlink()


def large_row(row, folder, work, opening, y, planted):
    np.save(folder / "y.npy", y)
    setup = f"import anndata; y = np.load({str(folder / 'y.npy')!r})"
    seconds, megabytes, hits = measured(setup, f"gpudep.screen({opening}, y, rng=0)", folder)
    row(f"{work}, {planted} planted", seconds, target="300 s, 3 GB", megabytes=megabytes, hits=hits)
    assert planted <= hits <= 1.15 * planted + 2


@pytest.mark.parametrize("planted", [0, 1, PLANTED])
@pytest.mark.parametrize("kind", ["labels", "numbers"])
def test_large_h5ad(row, tmp_path, h5ad, kind, planted):
    against = "10 labels" if kind == "labels" else "a continuous y"
    work = f"screen, 20,000 genes x 100,000 cells from a backed h5ad, {against}"
    y = phenotype(phenotypes(CELLS, 10)[planted], kind)
    large_row(row, tmp_path, work, f"anndata.read_h5ad({str(h5ad)!r}, backed='r')", y, planted)


@pytest.mark.parametrize("planted", [0, 1, PLANTED])
@pytest.mark.parametrize("kind", ["labels", "numbers"])
def test_large_plink(row, tmp_path, bed, kind, planted):
    against = "case/control" if kind == "labels" else "a continuous y"
    work = f"screen, 500,000 SNPs x 5,000 samples from PLINK, {against}"
    y = phenotype(phenotypes(PEOPLE, 2)[planted], kind)
    large_row(row, tmp_path, work, f"gpudep.io.read_features({str(bed)!r})", y, planted)
