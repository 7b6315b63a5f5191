import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gpudep

anndata = pytest.importorskip("anndata")
bed_reader = pytest.importorskip("bed_reader")
SCREEN = "screen genes.tsv --metadata samples.csv --out hits.csv"


def hits(path="hits.csv"):
    return pd.read_csv(path, index_col=0)


@pytest.mark.parametrize(
    ("options", "y", "keywords"),
    [
        ("--y dose", "dose", {}),
        ("--y dose age --test hsic --seed 3", ["dose", "age"], {"test": "hsic", "rng": 3}),
        ("--y dose --test mgc --fdr 0.2", "dose", {"test": "mgc", "fdr": 0.2}),
        ("--y dose --strata batch", "dose", {"strata": "batch"}),
        ("--y disease --units donor", "disease", {"units": "donor"}),
    ],
)
def test_the_table_is_that_of_the_python_call(run, study, options, y, keywords):
    genes, samples = study
    assert run(f"{SCREEN} {options}").code == 0
    keywords = {k: samples[v] if k in ("strata", "units") else v for k, v in keywords.items()}
    expected = gpudep.screen(genes, samples[y], **{"rng": 0, **keywords})
    assert hits().index.tolist() == genes.columns.tolist()
    assert_allclose(hits()[["statistic", "pvalue"]], expected[["statistic", "pvalue"]], rtol=1e-6)
    assert sorted(path.name for path in Path().iterdir()) == [
        "genes.tsv",
        "hits.csv",
        "samples.csv",
    ]


def test_the_summary_says_how_y_was_read(run, study):
    genes, samples = study
    assert "add --labels cluster" in run(f"{SCREEN} --y cluster").out
    done = run(f"{SCREEN} --y cluster --labels cluster")
    assert "read as 4 labels" in done.out
    assert "1 constant" in done.out
    expected = gpudep.dcor(genes["marker"], samples["cluster"].astype(str), null=None).statistic
    assert hits().loc["marker", "statistic"] == pytest.approx(expected)


@pytest.mark.parametrize(("option", "images"), [("--control", 5), ("--statistics-only", 1)])
def test_the_report_is_one_page_that_needs_nothing_else(run, study, option, images):
    assert run(f"{SCREEN} --y dose --report page.html {option}").code == 0
    page = Path("page.html").read_text("utf-8")
    assert re.findall(r'(?:src|href)="(.{14})', page) == ["data:image/png"] * images
    assert "&lt;b&gt;bowl" in page
    assert "<b>bowl" not in page


def test_sets_of_features_come_from_a_gmt_file(run, study):
    genes, samples = study
    Path("sets.gmt").write_text("noise\t\tg0\tg1\nshape\tna\tg2\t<b>bowl\tabsent\n")
    assert run(f"{SCREEN} --y dose --groups sets.gmt").code == 0
    expected = gpudep.dcor(genes[["g2", "<b>bowl"]], samples["dose"], null=None).statistic
    assert hits().loc["shape", "statistic"] == pytest.approx(expected)


def test_an_h5ad_brings_its_own_phenotypes(run, study):
    genes, samples = study
    state = samples[["dose", "age"]].to_numpy()
    anndata.AnnData(genes.to_numpy(), samples, obsm={"X_state": state}).write_h5ad("cells.h5ad")
    assert run("screen cells.h5ad --y X_state --strata batch --out hits.csv").code == 0
    expected = gpudep.dcor(genes["g0"], state, strata=samples["batch"], null=None).statistic
    assert hits()["statistic"].iloc[0] == pytest.approx(expected)
    assert run("screen cells.h5ad --y cluster --labels cluster --out hits.csv").code == 0
    expected = gpudep.dcor(genes["g0"], samples["cluster"].astype(str), null=None).statistic
    assert hits()["statistic"].iloc[0] == pytest.approx(expected)


def test_plink_hits_keep_their_positions(run):
    calls = np.random.default_rng(0).binomial(2, 0.4, size=(200, 6)).astype(np.float32)
    status = np.where(calls[:, 4] == 1, "2", "1")
    status[0], calls[5] = "-9", np.nan
    places = {"chromosome": list("11122X"), "bp_position": [5, 6, 7, 1, 2, 9]}
    bed_reader.to_bed("cohort.bed", calls, {"pheno": status, **places})
    done = run("screen cohort.bed --y phenotype --out hits.csv --report page.html")
    assert "Left out 1 of 200 samples" in done.out
    top = hits().sort_values("pvalue").iloc[0]
    assert top[["chromosome", "position", "n", "significant"]].tolist() == ["2", 2, 198, True]
    assert "is an input" in run("screen cohort --y phenotype --out a.csv --report cohort.bim").err


def test_a_cluster_gives_the_same_table(run, study, local_cluster):
    assert run(f"{SCREEN} --y dose").code == 0
    alone = Path("hits.csv").read_bytes()
    assert run(f"{SCREEN} --y dose --scheduler {local_cluster(2).scheduler.address}").code == 0
    assert Path("hits.csv").read_bytes() == alone


STOPPED_MIDWAY = """
import os, sys
from gpudep.cli import main
from gpudep.screening.checkpoint import Checkpoint

def save_and_stop(self, state, *, now=False, save=Checkpoint.save):
    save(self, state, now=True)
    if state.records["status"].any():
        os.kill(os.getpid(), int(sys.argv[1]))

Checkpoint.save = save_and_stop
sys.modules[Checkpoint.__module__].DIGEST_SECONDS = 0
sys.exit(main(sys.argv[2:]))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize(("name", "code"), [("SIGKILL", -9), ("SIGINT", 130)])
@pytest.mark.slow
def test_a_stopped_run_resumes_to_the_same_table(run, study, monkeypatch, name, code):
    line = f"{SCREEN} --y dose --fdr 0.001"
    monkeypatch.setenv("PYTHONPATH", str(Path(gpudep.__file__).parents[1]))
    command = [sys.executable, "-c", STOPPED_MIDWAY, str(signal.Signals[name].value), *line.split()]
    stopped = subprocess.run(command, capture_output=True, text=True)
    assert stopped.returncode == code
    assert "Traceback" not in stopped.stderr
    assert ("same command again" in stopped.stderr) == (name == "SIGINT")
    assert not Path("hits.csv").exists()

    refused = run(f"{line} --seed 1")
    assert refused.code == 1
    assert "--restart" in refused.err
    assert "resume" in run(line).out
    resumed = hits()
    assert "resume" not in run(line).out
    # A loop that was just compiled may sum in another order than one from the cache.
    pd.testing.assert_frame_equal(hits(), resumed, rtol=1e-9, atol=0)


def test_restart_discards_a_checkpoint(run, study):
    Path("hits.csv.checkpoint").write_text("damaged")
    assert run(f"{SCREEN} --y dose").code == 1
    assert run(f"{SCREEN} --y dose --restart").code == 0


def test_restart_does_not_discard_an_input_with_the_checkpoints_name(run, study):
    samples = Path("samples.csv").rename("hits.csv.checkpoint")
    outcome = run(f"screen genes.tsv --metadata {samples} --y dose --out hits.csv --restart")
    assert "is an input" in outcome.err
    assert samples.exists()


def test_a_short_screen_of_large_data_does_not_pay_for_a_checkpoint(run, study, monkeypatch):
    monkeypatch.setattr("gpudep.screening.checkpoint.DIGEST_SECONDS", 1.0)
    monkeypatch.setattr("gpudep.screening.checkpoint.LONGEST_UNSAVED_SECONDS", 1e6)
    monkeypatch.delattr("gpudep.screening.design.study.Study.fingerprint")
    assert run(f"{SCREEN} --y dose").code == 0
