import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gpudep
from gpudep.datasets import mgc_tutorial

ROOT = Path(gpudep.__file__).parents[1]
BASE_INSTALL = """
import sys
extras = "pandas pyarrow anndata h5py bed_reader matplotlib dask distributed".split()
sys.modules.update(dict.fromkeys(extras))
from gpudep.cli import main
code = main(sys.argv[1:])
assert "numba" not in sys.modules
sys.exit(code)
"""


@pytest.mark.parametrize(
    ("line", "code", "text"),
    [
        ("--help", 0, "pairwise"),
        ("screen --help", 0, "--metadata"),
        ("info", 0, "cuda"),
        ("demo", 1, 'pip install ".[all]"'),
        ("screen a.csv --y b --out c.csv", 1, 'pip install ".[io]"'),
        ("test a.csv --x b --y c", 1, 'pip install ".[io]"'),
    ],
)
def test_the_base_install_works_or_names_the_extra(line, code, text):
    command = [sys.executable, "-c", BASE_INSTALL, *line.split()]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == code
    assert text in (done.stderr if code else done.stdout)
    assert "Traceback" not in done.stderr


@pytest.mark.slow
def test_the_demo_finds_a_known_marker_and_draws_its_map(run):
    done = run("demo")
    assert (done.code, done.err) == (0, "")
    assert "CST3" in done.out
    assert "optimal scale" in done.out
    assert Path("mgc_map.png").read_bytes().startswith(b"\x89PNG")


def test_the_spiral_gives_its_published_result(run):
    pd.DataFrame(np.transpose(mgc_tutorial("spiral")), columns=["x", "y"]).to_csv("spiral.csv")
    done = run("test spiral.csv --x x --y y --test mgc --json --plot map.pdf")
    result = json.loads(done.out)
    assert result["statistic"] == pytest.approx(0.17697569, abs=1e-7)
    assert result["optimal_scale"] == [7, 6]
    assert Path("map.pdf").read_bytes().startswith(b"%PDF")


def test_several_columns_are_tested_jointly_without_incomplete_rows(run, study):
    samples = study[1]
    samples.iloc[3, 0] = np.nan
    samples.to_csv("samples.csv")
    result = json.loads(
        run("test samples.csv --x dose age --y cluster --labels cluster --json").out
    )
    kept = samples.dropna()
    expected = gpudep.dcor(kept[["dose", "age"]], kept["cluster"].astype(str)).statistic
    assert result["statistic"] == pytest.approx(expected)
    assert result["notes"] == ["Left out 1 of 80 samples, with no value for 'dose'."]


def test_pairwise_writes_a_matrix_or_the_strongest_pairs(run, study):
    genes = study[0].iloc[:, :4]
    expected = np.array(
        [[gpudep.dcor(genes[a], genes[b], null=None).statistic for b in genes] for a in genes]
    )
    start = "pairwise genes.tsv --features-in rows --features g0 g1 g2 g3"
    assert run(f"{start} --out all.csv").code == 0
    assert_allclose(pd.read_csv("all.csv", index_col=0), expected, atol=1e-6)
    assert run(f"{start} --top-k 2 --out top.csv").code == 0
    strongest = np.sort(expected[np.triu_indices(4, 1)])[:-3:-1]
    assert_allclose(pd.read_csv("top.csv")["statistic"], strongest, atol=1e-6)
    assert run(f"{start} --against g3 g1 --out some.csv").code == 0
    assert_allclose(pd.read_csv("some.csv", index_col=0), expected[:, [3, 1]], atol=1e-6)
    assert run(f"{start} --against g0 --top-k 1 --out one.csv").code == 0
    assert_allclose(pd.read_csv("one.csv")["statistic"], expected[0, 1:].max(), atol=1e-6)


SCREEN = "screen genes.tsv --metadata samples.csv"


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        (f"{SCREEN} --y dos --out o.csv", 1, "Did you mean 'dose'?"),
        (f"{SCREEN} --y dose --labels clustr --out o.csv", 1, "Did you mean 'cluster'?"),
        (f"{SCREEN} --y site --out o.csv", 1, "same value of 'site'"),
        (f"{SCREEN} --y dose batch --out o.csv", 1, "'batch' holds labels"),
        (f"{SCREEN} --y disease --strata donor --out o.csv", 1, "units"),
        (f"{SCREEN} --y dose --out samples.csv", 1, "is an input"),
        (f"{SCREEN} --y dose --out o.csv --report ./genes.tsv", 1, "is an input"),
        (f"{SCREEN} --y dose --out o.csv --report o.csv", 1, "two outputs"),
        (f"{SCREEN} --y dose --out nowhere/o.csv", 1, "no folder nowhere"),
        (f"{SCREEN} --y dose --out o.json", 1, "should end in"),
        (f"{SCREEN} --y dose --out o.csv --device cuda:99", 1, "cuda"),
        (f"{SCREEN} --y dose --out o.csv --use-raw", 1, "only an h5ad"),
        (f"{SCREEN} --y dose --out o.csv --scheduler none.json", 1, "none.json: No such file"),
        (f"{SCREEN} --y dose --out o.csv --fdr 5", 2, "between 0 and 1"),
        ("screen gone.h5ad --y dose --out o.csv", 1, "gone.h5ad: No such file"),
        ("screen genes.tsv --y dose --out o.csv", 1, "--metadata"),
        ("pairwise genes.tsv --out o.csv", 1, "--features-in"),
        ("pairwise genes.tsv --features-in rows --against markr --out o.csv", 1, "'marker'"),
        ("test samples.csv --x dose --y age --plot a.doc", 1, "should end in"),
        ("test gone.csv --x dose --y age --plot a.png --null chi2", 2, "has none"),
        ("test gone.csv --x dose --y age --test mgc --null chi2", 2, "does not hold"),
        ("test gone.csv --x dose --y age --device cuda:99", 1, "cuda"),
        ("test samples.csv --x dose,age --y age", 1, "separate names"),
        ("screen gone.h5ad --y dose --out o.csv --report o.pdf", 1, "should end in .html"),
        ("screen gone.h5ad --y dose --out .", 1, "should end in"),
        pytest.param(f"pairwise gone.h5ad --out {'o' * 245}.csv", 1, "too long", id="long name"),
    ],
)
def test_a_mistake_is_named_and_changes_no_file(run, study, line, code, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    done = run(line)
    assert done.code == code
    assert message in done.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_matrix_too_wide_for_a_sheet_is_refused_before_it_is_computed(run, monkeypatch):
    pd.DataFrame(np.ones((17_000, 5))).add_prefix("s").add_prefix("g", axis=0).to_csv("genes.csv")
    monkeypatch.setattr(gpudep, "pairwise", None)
    done = run("pairwise genes.csv --features-in rows --out all.xlsx")
    assert "cannot hold 17,000 rows by 17,000 columns" in done.err


@pytest.mark.parametrize("null", ["auto", "subsample"])
@pytest.mark.parametrize("y", ["y", "flat"])
def test_every_null_that_is_allowed_a_plot_gives_one(run, null, y):
    x = np.random.default_rng(0).normal(size=3000)
    pd.DataFrame({"x": x, "z": x**2, "y": np.sin(x), "flat": 1}).to_csv("t.csv")
    done = run(f"test t.csv --x x z --y {y} --null {null} --resamples 9 --plot a.png")
    assert (done.err, Path("a.png").read_bytes()[:4]) == ("", b"\x89PNG")


def test_iso_dates_are_tested_as_the_days_between_them(run, study):
    days = np.random.default_rng(0).permutation(80)
    visits = pd.Series(pd.to_datetime("2024-02-20") + pd.to_timedelta(days, "D")).astype(str)
    study[1].assign(visit=["NA", *visits[1:]]).to_csv("samples.csv")
    result = json.loads(run("test samples.csv --x visit --y age --json").out)
    expected = gpudep.dcor(days[1:], study[1]["age"].to_numpy()[1:]).statistic
    assert result["statistic"] == pytest.approx(expected)


def test_a_table_without_metadata_does_not_screen_its_id_column(run, study):
    study[1][["dose", "age", "donor"]].to_csv("table.csv", index=False)
    assert run("screen table.csv --y dose --id donor --statistics-only --out o.csv").code == 0
    assert pd.read_csv("o.csv")["feature"].tolist() == ["age"]


@pytest.mark.skipif(sys.platform == "win32", reason="makes a named pipe")
def test_a_pipe_is_refused_because_its_first_rows_would_be_lost(run):
    os.mkfifo("pipe.csv")
    assert "is a pipe" in run("test pipe.csv --x a --y b").err
    assert "is a pipe" in run("screen pipe.csv --y b --out o.csv").err


def test_an_input_is_protected_under_another_name(run, study):
    Path("link.csv").symlink_to("samples.csv")
    assert "is an input" in run(f"{SCREEN} --y dose --out link.csv").err


def test_strata_are_crossed_and_a_continuous_one_is_refused(run, study):
    samples = pd.read_csv("samples.csv")
    line = "test samples.csv --x dose --y age --json --strata batch"
    found = json.loads(run(line, "cluster").out)
    strata = samples["batch"] + samples["cluster"].astype(str)
    expected = gpudep.dcor(samples["dose"], samples["age"], strata=strata, rng=0)
    assert (found["statistic"], found["pvalue"]) == pytest.approx(tuple(expected))
    assert "--strata dose looks continuous" in run(line, "dose").err
