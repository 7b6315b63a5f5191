"""QTL maps and networks. They need the shared data sets beside this checkout.

    pytest benchmarks/test_all_pairs.py

TENSORQTL_PYTHON names a Python that has tensorqtl, which then adds about 4 minutes.
"""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import gpudep
from benchmarks.many_calibration import GEUVADIS, read_geuvadis
from gpudep.io import read_features

pytestmark = pytest.mark.skipif(not GEUVADIS.is_dir(), reason="the shared data sets are absent")


def tensorqtl_seconds(out):
    python = os.environ.get("TENSORQTL_PYTHON")
    if python is None:
        return None
    command = [python, Path(__file__).with_name("tensorqtl_cis.py"), GEUVADIS, out]
    return float(subprocess.check_output(command, text=True).split()[-2])


def test_cis(row, tmp_path):
    snps, genes, z = read_geuvadis()
    row(
        "screen_many, geuvadis_chr22 in 1 Mb windows",
        lambda: gpudep.screen_many(snps, genes, window=1e6, covariates=z, rng=0),
        peers={"tensorQTL, 10,000 permutations": tensorqtl_seconds(tmp_path / "genes.csv")},
        target="10x tensorQTL",
        rounds=2,
    )


def test_trans(row):
    snps, genes, z = read_geuvadis()
    row(
        "screen_many, geuvadis_chr22, all 26 million pairs",
        lambda: gpudep.screen_many(snps, genes, covariates=z, rng=0),
        target="15 s",
        rounds=2,
    )


@pytest.mark.parametrize(("missing", "target"), [(0, "5 s"), (0.01, "3 times the complete data's")])
def test_network(row, missing, target):
    cells = read_features(GEUVADIS.with_name("pbmc4k_10x"))
    counts = cells.block(0, cells.n_features)
    x = counts[:, np.argsort(-np.diff(counts.indptr))[:2000]].toarray().astype(float)
    x[np.random.default_rng(0).random(x.shape) < missing] = np.nan
    row(
        f"pairwise with fdr, the 2,000 most detected genes of pbmc4k_10x, {missing:.0%} missing",
        lambda: gpudep.pairwise(x, fdr=0.05, rng=0),
        target=target,
        rounds=2,
    )
