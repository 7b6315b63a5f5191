import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from gpudep import Filters
from gpudep.features.adapters import as_features
from gpudep.features.filters import apply_filters
from gpudep.io import read_features
from gpudep.runtime import blocks

bed_reader = pytest.importorskip("bed_reader")
g = np.random.default_rng(0)
CALLS = g.binomial(2, g.random(120) ** 2, size=(101, 120)).astype(np.float32)
CALLS[g.random(CALLS.shape) < g.random(120) / 4] = np.nan
CALLS[:, 7] = np.nan


def bed(folder, calls=CALLS, **properties):
    bed_reader.to_bed(folder / "a.bed", calls, {"chromosome": ["1"] * 120, **properties})
    return read_features(folder / "a.bed")


@pytest.mark.parametrize("rows", [np.arange(101), np.arange(100, 20, -2), np.arange(80) // 2])
@pytest.mark.parametrize("kind", ["dense", "sparse", "packed"])
def test_filters_count_the_selected_samples(tmp_path, monkeypatch, kind, rows):
    monkeypatch.setattr(blocks, "CACHE_BYTES", 1250)
    matrix = sparse.csr_array(CALLS) if kind == "sparse" else CALLS
    features = bed(tmp_path) if kind == "packed" else as_features(matrix)
    filters = Filters(max_missing=0.2, min_maf=0.05, min_nonzero=12)
    kept, _, removed = apply_filters(features.select_samples(rows), filters)

    calls = pd.DataFrame(CALLS[rows], dtype=float)
    called = calls.isna().mean() <= 0.2
    common = called & calls.mean().between(0.1, 1.9)
    frequent = common & ((calls > 0).sum() >= 12)
    assert kept.names.tolist() == features.names[frequent].tolist()
    assert (
        list(removed.values()) == (-np.diff([120, *map(sum, (called, common, frequent))])).tolist()
    )


@pytest.mark.skipif(not shutil.which("plink2"), reason="needs plink2")
def test_the_kept_variants_are_plink2s_on_x_and_y_too(tmp_path):
    males = np.arange(101) % 3 > 0
    calls = CALLS.copy()
    calls[males, 40:] = np.where(calls[males, 40:] == 1, 2, calls[males, 40:])
    calls[~males, 90:] = np.nan
    chromosome = ["1"] * 40 + ["23"] * 50 + ["24"] * 30
    features = bed(tmp_path, calls, chromosome=chromosome, sex=2 - males)
    line = "plink2 --bfile a --maf 0.1 --geno 0.15 --write-snplist --threads 1 --memory 700"
    subprocess.run(line.split(), cwd=tmp_path, check=True, capture_output=True)
    kept, _, _ = apply_filters(features, Filters(min_maf=0.1, max_missing=0.15))
    assert kept.names.tolist() == (tmp_path / "plink2.snplist").read_text().split()


@pytest.mark.parametrize(
    ("regions", "positions"),
    [
        ("X", range(100, 120)),
        (23, range(100, 120)),
        ("1-22", range(100)),
        ("chr1,x", [*range(50), *range(100, 120)]),
        (["2:60,000-62,000", "chr1:0-1000"], [0, 1, 60, 61, 62]),
    ],
)
def test_regions_are_found_however_they_are_spelt(tmp_path, regions, positions):
    chromosome = ["chr1"] * 50 + ["2"] * 50 + ["23"] * 20
    features = bed(tmp_path, chromosome=chromosome, bp_position=1000 * np.arange(120))
    kept, _, removed = apply_filters(features, Filters(regions=regions))
    assert (kept.annotations["position"] // 1000).tolist() == list(positions)
    assert removed == {"regions": 120 - len(positions)}


def test_listed_features_that_are_absent_are_named():
    features = as_features(pd.DataFrame(np.eye(4), columns=["a", "b", "a", 7]))
    with pytest.warns(UserWarning, match="1 of the listed features .*'z'"):
        kept, _, _ = apply_filters(features, Filters(features=["7", "a", "z"]))
    assert kept.names.tolist() == ["a", "a", 7]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_maf": 5}, "from 0 to 0.5"),
        ({"min_nonzero": 0.1}, "a number of samples"),
        ({"min_maf": 0.1}, "values from 0 to 2"),
        ({"regions": "1"}, "needs the features' positions"),
        ({"min_nonzero": 2}, "no feature passes the filters: min_nonzero removed 4"),
        ({"features": "z"}, "no feature 'z'"),
    ],
)
def test_a_filter_that_cannot_apply_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        apply_filters(as_features(3 * np.eye(4)), Filters(**options))
