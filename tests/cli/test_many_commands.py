from pathlib import Path

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import gpudep


def test_screen_many_joins_the_phenotypes_by_id(run, study):
    genes, samples = study
    samples[["dose", "age"]][::-1][3:].to_csv("traits.csv")
    unsaid = run("screen-many genes.tsv --metadata samples.csv --phenotypes traits.csv --out o.csv")
    assert "--phenotypes-in" in unsaid.err
    done = run(
        "screen-many genes.tsv --metadata samples.csv --phenotypes traits.csv "
        "--phenotypes-in columns --covariates cluster --strata batch --out hits.csv"
    )
    assert done.code == 0 and "Left out 3 of 80" in done.out
    kept = samples[:-3]
    expected = gpudep.screen_many(
        genes[:-3], kept[["dose", "age"]], covariates=kept["cluster"], strata=kept["batch"], rng=0
    )
    table = pd.read_csv("hits.csv")
    assert table.loc[0, ["phenotype", "feature"]].tolist() == ["dose", "<b>bowl"]
    assert_allclose(table["pvalue"], expected["pvalue"], rtol=1e-3)


def test_pairwise_lists_and_draws_the_edges(run, study):
    start = "pairwise genes.tsv --metadata samples.csv --out edges.csv"
    assert run(f"{start} --fdr 0.05 --strata batch --plot map.png").code == 0
    expected = gpudep.pairwise(study[0], fdr=0.05, strata=study[1]["batch"], rng=0)
    assert_allclose(pd.read_csv("edges.csv")["qvalue"], expected["qvalue"], rtol=1e-3)
    assert Path("map.png").stat().st_size > 5000
    assert "9 pairs with dcor" in run(f"{start} --fdr 0.05 --against g0").out
    assert "Add --fdr" in run(f"{start} --strata batch").err


def test_the_heat_map_puts_a_module_together():
    g = np.random.default_rng(0)
    x = pd.DataFrame(np.tile(g.normal(size=(200, 2)), 3) + g.normal(size=(200, 6)) / 2)
    x.columns = ["a1", "b1", "a2", "b2", "a3", "b$_$"]
    for pairs in (gpudep.pairwise(x), gpudep.pairwise(x, fdr=0.05)):
        ax = gpudep.plots.heat_map(pairs)
        ax.figure.canvas.draw()
        order = "".join(label.get_text()[0] for label in ax.get_yticklabels())
        assert order in ("aaabbb", "bbbaaa")
