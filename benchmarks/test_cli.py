"""Reading each file format at full size, and the command line from start to finish."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from benchmarks.conftest import in_new_process

anndata = pytest.importorskip("anndata")
h5py = pytest.importorskip("h5py")
SHARED = Path(__file__).parents[2] / "shared" / "data"
ONE_PASS = """
features = read_features({path!r}, features_in={axis!r})
width = int(2**25 / features.bytes_per_feature)
for start in range(0, features.n_features, width):
    features.block(start, start + width)
"""


def write_h5ad(folder):
    g = np.random.default_rng(0)
    cells = sparse.random_array((2000, 20_000), density=0.05, format="csr", dtype="f4", rng=g)
    cells.data = np.ceil(10 * cells.data**4)
    obs, var = (pd.DataFrame(index=[f"n{i}" for i in range(n)]) for n in (100_000, 20_000))
    anndata.AnnData(obs=obs, var=var).write_h5ad(path := folder / "cells.h5ad")
    with h5py.File(path, "r+") as file:
        anndata.io.write_elem(file, "X", cells)
        for _ in range(49):
            anndata.io.sparse_dataset(file["X"]).append(cells)
    return path


def write_bed(folder):
    calls = np.random.default_rng(0).choice(4, size=(2000, 1250, 4), p=[0.09, 0.02, 0.41, 0.48])
    packed = (calls << [0, 2, 4, 6]).sum(axis=2).astype(np.uint8).tobytes()
    (folder / "snps.bed").write_bytes(b"l\x1b\x01" + packed * 250)
    (folder / "snps.bim").write_text("".join(f"1\trs{i}\t0\t{i}\tA\tG\n" for i in range(500_000)))
    (folder / "snps.fam").write_text("".join(f"0 p{i} 0 0 1 1\n" for i in range(5000)))
    return folder / "snps.bed"


def write_pgen(folder):
    if shutil.which("plink2") is None:
        pytest.skip("plink2 is not installed")
    prefix = write_bed(folder).with_suffix("")
    command = ["plink2", "--bfile", prefix, "--make-pgen", "--out", prefix]
    subprocess.run(command, check=True, capture_output=True)
    return prefix.with_suffix(".pgen")


def table():
    values = np.random.default_rng(0).normal(size=(20_000, 500)).round(4)
    return pd.DataFrame(values).add_prefix("s").add_prefix("g", axis=0)


def write_csv(folder):
    table().to_csv(folder / "genes.csv")
    return folder / "genes.csv"


def write_wide_csv(folder):
    header = ",".join(f"site{i}" for i in range(450_000))
    row = ",".join(map(str, np.random.default_rng(0).random(450_000).round(4)))
    (path := folder / "sites.csv").write_text(f"id,{header}\n" + f"sample,{row}\n" * 30)
    return path


def write_parquet(folder):
    table().to_parquet(folder / "genes.parquet")
    return folder / "genes.parquet"


@pytest.mark.parametrize(
    ("work", "write"),
    [
        ("h5ad (CSR), 100,000 cells x 20,000 genes, 5% non-zero", write_h5ad),
        ("PLINK, 5,000 samples x 500,000 SNPs", write_bed),
        ("PLINK 2, the same as .pgen", write_pgen),
        ("CSV, 20,000 genes x 500 samples", write_csv),
        ("CSV, 30 samples in rows x 450,000 sites", write_wide_csv),
        ("Parquet, 20,000 genes x 500 samples", write_parquet),
    ],
    ids=["h5ad", "bed", "pgen", "csv", "wide", "parquet"],
)
def test_reading(row, tmp_path, work, write):
    path = write(tmp_path)
    setup = "import anndata\nfrom gpudep.io import read_features"
    axis = "columns" if write is write_wide_csv else "rows"
    seconds, megabytes = in_new_process(setup, ONE_PASS.format(path=str(path), axis=axis))
    path.unlink()
    row(f"open and read every block: {work}", seconds, megabytes=megabytes)


@pytest.mark.parametrize("line", ["--help", "info", "demo"])
def test_command(row, tmp_path, line):
    command = [
        sys.executable,
        "-m",
        "gpudep",
        line,
        *["--plot", tmp_path / "a.png"] * (line == "demo"),
    ]
    row(f"`gpudep {line}`", lambda: subprocess.run(command, check=True, capture_output=True))


def test_first_demo(row, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    command = [sys.executable, "-m", "gpudep", "demo", "--plot", tmp_path / "a.png"]
    row(
        "`gpudep demo` after installing",
        lambda: subprocess.run(command, check=True, capture_output=True),
        target="10 s",
        rounds=1,
    )


@pytest.mark.skipif(not SHARED.is_dir(), reason="the shared data sets are not beside this checkout")
@pytest.mark.parametrize(
    ("data", "metadata", "options"),
    [
        ("pbmc4k_10x", "pbmc4k_10x/cell_metadata.csv", "--y Annotation"),
        ("plink_t1d/t1d.bed", "plink_t1d/phenotypes.csv", "--y cc"),
        ("bladderbatch/expression.tsv.gz", "bladderbatch/samples.csv", "--y cancer --strata batch"),
    ],
    ids=["pbmc4k", "t1d", "bladder"],
)
@pytest.mark.parametrize("output", ["table", "report"])
def test_from_files(row, tmp_path, data, metadata, options, output):
    command = [sys.executable, "-m", "gpudep", "screen", SHARED / data, *options.split()]
    command += ["--metadata", SHARED / metadata, "--out", tmp_path / "hits.csv"]
    command += ["--report", tmp_path / "report.html"] * (output == "report")
    work = f"`gpudep screen` from files to a {output}: `{data.split('/')[0]}`"
    row(work, lambda: subprocess.run(command, check=True, capture_output=True), rounds=2)
