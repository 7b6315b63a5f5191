import json

import numpy as np
import pandas as pd
import pytest

import gpudep


@pytest.mark.parametrize("test", ["dcor", "hsic", "mgc"])
def test_the_command_thins_units_and_says_so(test, run):
    donor = np.repeat(np.arange(10), [20] * 5 + [8] * 5)
    x = np.random.default_rng(0).normal(size=140).round(3)
    y = np.where(donor < 5, "case", "control")
    pd.DataFrame({"x": x, "y": y, "donor": donor}).to_csv("cells.csv", index=False)
    line = f"test cells.csv --x x --y y --units donor --test {test} --seed 0"
    found = json.loads(run(line, "--json").out)
    expected = getattr(gpudep, test)(x, y, units=donor, rng=0)
    assert (found["n"], found["n_units"], found["n_thinned"]) == (80, 10, 60)
    assert found["pvalue"] == expected.pvalue
    assert "n = 80 in 10 units" in run(line).out
