from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from gpudep.cli import main


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def command(line, *more):
        try:
            code = main([*line.split(), *map(str, more)])
        except SystemExit as stop:
            code = stop.code
        return Outcome(code, *capsys.readouterr())

    return command


@pytest.fixture
def study(tmp_path):
    """Write genes.tsv, with genes in rows, and samples.csv, in another order. Return both."""
    g = np.random.default_rng(0)
    ids = pd.Index([f"{i:03d}" for i in range(80)], name="sample")
    samples = pd.DataFrame(
        {
            "dose": g.normal(size=80),
            "age": g.normal(size=80),
            "cluster": g.integers(4, size=80),
            "site": "one",
            "batch": np.tile(["a", "b"], 40),
            "donor": np.repeat(range(20), 4),
            "disease": np.repeat(["yes", "no"], 40),
        },
        index=ids,
    )
    genes = pd.DataFrame(g.normal(size=(80, 8)), index=ids).add_prefix("g")
    genes["<b>bowl"] = samples["dose"] ** 2
    genes["marker"] = (samples["cluster"] == 2) + g.normal(size=80) / 10
    genes["flat"] = 1.0
    genes.T.to_csv(tmp_path / "genes.tsv", sep="\t")
    samples.sample(frac=1, random_state=0).to_csv(tmp_path / "samples.csv")
    return genes, samples
