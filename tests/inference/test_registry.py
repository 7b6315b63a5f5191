"""A new statistic needs one class and one entry."""

import json

import numpy as np
import pandas as pd
import pytest

import gpudep
from gpudep.cli import main
from gpudep.inference.registry import TESTS, IndependenceTest


class Mantel:
    """The Pearson correlation of the distances."""

    def __init__(self, x, y, *, strata, resamples):
        self.upper = np.triu_indices(x.n, 1)
        self.x = x.block()[self.upper]
        self.y = y.block()
        self.observed = float(self.permuted(np.arange(x.n)[None])[0])
        self.resample_seconds = 1e-8 * x.n**2
        self.resample_bytes = 8 * x.n**2

    def permuted(self, index):
        return np.array([np.corrcoef(self.x, self.y[k][:, k][self.upper])[0, 1] for k in index])


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(TESTS, "mantel", IndependenceTest("Mantel", Mantel))


def mantel(x, y):
    i, j = np.triu_indices(len(x), 1)
    return np.corrcoef(abs(x[i] - x[j]), abs(y[i] - y[j]))[0, 1]


def test_screen_has_it(xy):
    x, y = xy
    table = gpudep.screen(np.c_[x, x[::-1]], y, test="mantel", rng=0)
    assert table["statistic"].tolist() == pytest.approx([mantel(x, y), mantel(x[::-1], y)])
    assert table["significant"].tolist() == [True, False]


def test_a_screens_pvalues_are_those_of_its_own_permutations(xy):
    x, _ = xy
    table = gpudep.screen(x, x, test="mantel", rng=0)
    assert table["pvalue"].iloc[0] == pytest.approx(20 / (table["n_resamples"].iloc[0] + 20))


def test_pairwise_has_it(xy):
    matrix = gpudep.pairwise(np.column_stack(xy), test="mantel")
    assert matrix.iloc[0, 1] == pytest.approx(mantel(*xy))


def test_lagged_has_it(xy):
    x, y = xy
    result = gpudep.lagged(x[2:], y[:-2], max_lag=3, test="mantel", n_resamples=19, rng=0)
    assert (result.test, result.best_lag) == ("Lagged Mantel", 2)
    assert result.statistic == pytest.approx(mantel(x[2:-2], y[2:-2]))


def test_power_has_it():
    options = {"test": "mantel", "noise": 0, "n_replicates": 5, "n_resamples": 19, "rng": 0}
    assert gpudep.power("linear", 20, **options).power == 1


def test_the_command_line_has_it(xy, tmp_path, capsys):
    file = tmp_path / "table.csv"
    pd.DataFrame({"a": xy[0], "b": xy[1]}).to_csv(file, index=False)
    main(["test", str(file), "--x", "a", "--y", "b", "--test", "mantel", "--json"])
    printed = json.loads(capsys.readouterr().out)
    assert (printed["test"], printed["pvalue"]) == ("Mantel", 0.001)
    assert printed["statistic"] == pytest.approx(mantel(*xy))


def test_its_result_explains_its_null(xy):
    result = TESTS["mantel"].run(*xy, n_resamples=19, rng=0)
    assert "null: permutation, because it holds for any statistic" in result.explain()
