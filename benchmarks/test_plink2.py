"""`gpudep screen` beside `plink2 --glm`, each as a whole command from files to a table."""

import shutil
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest

from benchmarks.conftest import best_seconds
from gpudep.runtime.threads import usable_cores

PEOPLE = 5000
DRAWN = 10_000  # SNPs. The others are these, moved along to other people
COVARIATES = 12
SNPS = 500_000


def write_genotypes(prefix, snps, missing):
    g = np.random.default_rng(0)
    frequencies = g.uniform(0.05, 0.5, (DRAWN, 1))
    calls = (g.random((2, DRAWN, PEOPLE), np.float32) < frequencies).sum(axis=0, dtype=np.uint8)
    calls[g.random(calls.shape, np.float32) < missing] = 3
    codes = np.uint8([3, 2, 0, 1])[calls]
    packed = sum(codes[:, i::4] << 2 * i for i in range(4))
    with prefix.with_suffix(".bed").open("wb") as file:
        file.write(bytes([0x6C, 0x1B, 1]))
        for shift in range(snps // DRAWN):
            file.write(np.roll(packed, shift, axis=1).tobytes())
    variants = (f"{1 + 22 * i // snps}\trs{i}\t0\t{1000 * i + 1}\tA\tC\n" for i in range(snps))
    prefix.with_suffix(".bim").write_text("".join(variants))
    prefix.with_suffix(".fam").write_text("".join(f"p{i} p{i} 0 0 0 -9\n" for i in range(PEOPLE)))


def write_people(path, **columns):
    ids = [f"p{i}" for i in range(PEOPLE)]
    pd.DataFrame({"FID": ids, "IID": ids, **columns}).to_csv(path, sep="\t", index=False)


@pytest.mark.skipif(shutil.which("plink2") is None, reason="plink2 is not installed")
@pytest.mark.parametrize(
    ("trait", "missing", "chromosomes", "target"),
    [("continuous", 0, 22, 0.5), ("continuous", 0.02, 1, 10), ("case/control", 0, 1, 5)],
    ids=["complete", "missing", "cases"],
)
def test_beside_plink2(row, tmp_path, trait, missing, chromosomes, target):
    """Where plink2 takes minutes, its time is scaled from one of the 22 equal chromosomes."""
    g = np.random.default_rng(1)
    z = g.normal(size=(COVARIATES, PEOPLE))
    y = z[0] + g.normal(size=PEOPLE)
    write_genotypes(tmp_path / "people", SNPS, missing)
    write_people(tmp_path / "y.txt", y=y if trait == "continuous" else 1 + (y > 0))
    write_people(tmp_path / "z.txt", **{f"PC{i}": column for i, column in enumerate(z)})

    ours = "-m gpudep screen people.bed --metadata y.txt --y y --covariates z.txt --out hits.csv"
    theirs = "plink2 --bfile people --pheno y.txt --covar z.txt --glm hide-covar --out hits"
    run = partial(subprocess.run, cwd=tmp_path, check=True, capture_output=True)
    run([sys.executable, *ours.split(), "--region", "1"])  # compiles
    theirs += f" --threads {usable_cores()}" + " --chr 1" * (chromosomes == 1)
    row(
        f"`gpudep screen`, {SNPS:,} SNPs x {PEOPLE:,} people, {trait}, {missing:.0%} missing",
        lambda: run([sys.executable, *ours.split()]),
        peers={"plink2": best_seconds(lambda: run(theirs.split())) * 22 / chromosomes},
        target=f"{target}x plink2",
        rounds=1,
    )
    (tmp_path / "people.bed").unlink()
