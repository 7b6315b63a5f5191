"""--covariates and --kinship give the table of the Python call that has the same values."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
from numpy.testing import assert_allclose
from scipy import sparse

import gpudep

anndata = pytest.importorskip("anndata")
bed_reader = pytest.importorskip("bed_reader")
SCREEN = "screen genes.tsv --metadata samples.csv --out hits.csv"


def assert_wrote(expected):
    columns = ["statistic", "pvalue"]
    assert_allclose(pd.read_csv("hits.csv")[columns], expected[columns], rtol=1e-5, atol=1e-12)


@pytest.mark.parametrize(
    ("words", "columns"),
    [
        ("age --covariates batch", ["age", "batch"]),
        ("cluster --labels cluster", ["cluster"]),
        ("[ab]* d?se", None),
        ("A*", ["age"]),
        ("more.txt", ["age", "batch"]),
        ("none", []),
    ],
)
def test_covariates_are_names_patterns_or_files(run, study, words, columns):
    genes, samples = study
    samples[["age", "batch"]].T.to_csv("more.txt", sep=" ")
    done = run(f"{SCREEN} --y dose --covariates {words}")
    if columns is None:  # y is never its own covariate
        assert "no column or file 'd?se'" in done.err
        return
    assert done.code == 0, done.err
    covariates = samples.astype({"cluster": "category"})[columns] if columns else None
    assert_wrote(gpudep.screen(genes, samples["dose"], covariates=covariates, rng=0))


def test_covariates_in_the_datas_own_table_are_not_features(run, study):
    genes, samples = study
    genes.assign(y=samples["dose"], PC1=samples["age"], depth=samples["cluster"]).to_csv("a.csv")
    assert run("screen a.csv --y y --covariates PC* depth --out hits.csv").code == 0
    covariates = samples[["age", "cluster"]]
    assert_wrote(gpudep.screen(genes, samples["dose"], covariates=covariates, rng=0))


def test_10x_counts_are_adjusted_for_the_depth_of_all_genes(run):
    g = np.random.default_rng(0)
    depth = np.exp(g.normal(size=200))
    counts = g.poisson(depth[:, None], size=(200, 120))
    cells = pd.DataFrame({"y": np.log(depth) + g.normal(size=200)}).add_prefix("c", axis=0)
    cells.to_csv("cells.csv")
    scipy.io.mmwrite("matrix.mtx", sparse.coo_array(counts.T))
    Path("genes.tsv").write_text("".join(f"g{i}\n" for i in range(120)))
    Path("barcodes.tsv").write_text("\n".join(cells.index))
    line = "screen matrix.mtx --metadata cells.csv --y y --features g0 g1 g2 --out hits.csv"
    assert "--covariates none" in run(line).out
    y = cells["y"].to_numpy()
    assert_wrote(gpudep.screen(counts[:, :3], y, covariates=np.log1p(counts.sum(axis=1)), rng=0))
    assert not pd.read_csv("hits.csv")["significant"].any()
    assert "Add --covariates none" in run(f"{line} --test mgc").err
    assert "depth" not in run(f"{line} --covariates none").out
    assert pd.read_csv("hits.csv")["significant"].all()


def test_kinship_and_covariates_without_a_header_follow_the_genotypes(run):
    g = np.random.default_rng(0)
    family = np.arange(120) // 6
    calls = g.binomial(2, g.uniform(0.1, 0.9, size=(20, 30))[family]).astype(np.float32)
    y = (g.normal(size=20)[family] + g.normal(size=120)).round(3)
    ids = [f"p{i}" for i in range(120)]
    bed_reader.to_bed("a.bed", calls, {"iid": ids, "pheno": y, "chromosome": ["1"] * 30})
    kinship = (family[:, None] == family) / 2 + np.eye(120) / 2
    order = g.permutation(np.arange(1, 120))
    pd.DataFrame(kinship, ids, ids).iloc[order, order].to_csv("kin.csv")
    component = g.normal(size=120).round(3)
    Path("a.eigenvec").write_text("".join(f"0 {ids[i]} {component[i]}\n" for i in order))
    options = "--kinship kin.csv --covariates a.eigenvec --report page.html"
    done = run(f"screen a.bed --y phenotype --out hits.csv {options}")
    assert "Left out 1 of 120 samples" in done.out
    expected = gpudep.screen(
        calls[1:], y[1:], kinship=kinship[1:, 1:], covariates=component[1:], rng=0
    )
    assert_wrote(expected)
    for text in (done.out, Path("page.html").read_text("utf-8")):
        assert "inflation" in text
        assert f"{expected.attrs['inflation']:.2f}" in text


def test_named_columns_are_standardised_and_an_obsm_key_is_not(run, study):
    genes, samples = study
    y = samples[["dose", "age"]] * [1, 100]
    anndata.AnnData(genes.to_numpy(), y, obsm={"X_y": y.to_numpy()}).write_h5ad("a.h5ad")
    for words, values in (("dose age", y / y.std()), ("X_y", y)):
        assert run(f"screen a.h5ad --y {words} --statistics-only --out hits.csv").code == 0
        expected = gpudep.dcor(genes["g0"], values, null=None).statistic
        assert pd.read_csv("hits.csv")["statistic"][0] == pytest.approx(expected)


def test_the_summary_and_the_report_warn_of_too_few_arrangements(run, study):
    genes, _ = study
    genes[:6].assign(group=list("aaabbb")).to_csv("six.csv")
    done = run("screen six.csv --y group --out hits.csv --report page.html")
    for text in (done.out, Path("page.html").read_text("utf-8")):
        assert text.count("arrangements") == 1
