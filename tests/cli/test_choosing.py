"""Filters, names of features, and options that are given twice."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import false_discovery_control

import gpudep

anndata = pytest.importorskip("anndata")
bed_reader = pytest.importorskip("bed_reader")
SCREEN = "screen genes.tsv --metadata samples.csv --out hits.csv"


def hits():
    return pd.read_csv("hits.csv", index_col=0)


def test_filtered_variants_are_counted_and_do_not_enter_the_fdr(run):
    g = np.random.default_rng(0)
    calls = g.binomial(2, [0.4, 0.01, 0.4, 0.4, 0.4, 0.4], size=(200, 6)).astype(np.float32)
    calls[:30, 2] = np.nan
    properties = {"sid": list("abcdef"), "chromosome": list("111123"), "pheno": g.normal(size=200)}
    bed_reader.to_bed("cohort.bed", calls, properties)
    filters = "--min-maf 0.05 --max-missing 0.1 --region 1 --region chr3"
    done = run(f"screen cohort --y phenotype --out hits.csv {filters}")
    assert "1 by --region, 1 by --max-missing, 1 by --min-maf" in done.out
    assert hits().index.tolist() == ["a", "d", "f"]
    assert_allclose(hits()["qvalue"], false_discovery_control(hits()["pvalue"]))


def test_samples_are_kept_by_any_value_of_each_column(run, study):
    genes, samples = study
    options = "--y dose --statistics-only --keep cluster=1 cluster=2 --keep batch=a --features g3"
    assert run(f"{SCREEN} {options}").code == 0
    kept = samples["cluster"].isin([1, 2]) & (samples["batch"] == "a")
    expected = gpudep.dcor(genes["g3"][kept], samples["dose"][kept], null=None).statistic
    assert hits()["statistic"].tolist() == pytest.approx([expected])
    assert "'c'" in run(f"{SCREEN} --y dose --keep batch=c").err


def test_features_and_sets_are_found_by_id_or_by_symbol(run, study):
    genes, samples = study
    var = pd.DataFrame({"symbol": ["A", "B", None, "D"]}, index=["E1", "E2", "E3", "E4"])
    anndata.AnnData(genes.to_numpy()[:, :4], samples, var).write_h5ad("cells.h5ad")
    line = "screen cells.h5ad --y dose --feature-names symbol --statistics-only --out hits.csv"
    Path("wanted.txt").write_text("E3\n\nD\n")
    assert run(f"{line} --features E1 --features-from wanted.txt").code == 0
    assert hits().index.tolist() == ["A", "E3", "D"]
    Path("sets.gmt").write_text("mixed\t\tE1\tB\n")
    assert run(f"{line} --groups sets.gmt").code == 0
    expected = gpudep.dcor(genes[["g0", "g1"]], samples["dose"], null=None).statistic
    assert hits()["statistic"].tolist() == pytest.approx([expected])


@pytest.mark.parametrize(
    "twice", ["--units donor --units batch", "--seed 0 --seed 1", "--out other.csv"]
)
def test_an_option_that_takes_one_value_refuses_a_second(run, study, twice):
    done = run(f"{SCREEN} --y disease {twice}")
    assert done.code == 2
    assert "takes one value" in done.err


def test_a_repeated_y_is_joined(run, study):
    assert run(f"{SCREEN} --statistics-only --y dose age").code == 0
    together = hits()
    assert run(f"{SCREEN} --statistics-only --y dose --y age --y dose").code == 0
    pd.testing.assert_frame_equal(hits(), together)
