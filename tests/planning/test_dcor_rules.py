"""The rules of Dcor and HSIC at sizes too large to run, and what a result says of them."""

import itertools
import pickle
from functools import partial

import numpy as np
import pytest

import gpudep
from gpudep.planning.dcor import METHODS, Facts
from gpudep.planning.dcor_work import Shape, cheapest
from gpudep.planning.rules import choose

SHAPES = {
    "column": lambda n: Shape("line", n, n, n - 1, 0.825),
    "10 columns": lambda n: Shape("general", n, n, n - 1, 1.5),
    "10 columns, Gaussian": lambda n: Shape("general", n, n, n - 1, 2.7),
    "3 labels": lambda n: Shape("labels", n, 3, 2 * n // 3, 0.825),
    "genotypes, Gaussian": lambda n: Shape("general", n, 3, n // 2, 2.025),
}


def facts(x, y, n, strata=0):
    sizes = np.full(strata, n // strata) if strata else None
    return Facts(SHAPES[x](n), SHAPES[y](n), sizes, lambda: True)


@pytest.mark.parametrize(
    ("kind", "strata", "last_exact"),
    [("10 columns", 0, 180_000), ("10 columns, Gaussian", 0, 140_000), ("10 columns", 20, 110_000)],
)
def test_where_the_exact_statistic_ends(kind, strata, last_exact):
    assert choose(METHODS, facts(kind, kind, last_exact, strata)).name == "exact"
    assert choose(METHODS, facts(kind, kind, last_exact + 10_000, strata)).name != "exact"


@pytest.mark.parametrize("strata", [0, 20])
@pytest.mark.parametrize(
    ("x", "y"), [("column", "column"), ("column", "3 labels"), ("genotypes, Gaussian", "3 labels")]
)
def test_columns_labels_and_ties_are_exact_at_any_size(x, y, strata):
    assert choose(METHODS, facts(x, y, 10**8, strata)).name == "exact"


def test_the_statistic_alone_stores_no_large_matrix():
    for x, y in itertools.product(SHAPES.values(), repeat=2):
        assert cheapest(x(9000), y(9000), 0).stored_bytes < 1000


def test_a_result_explains_itself():
    x, y = np.random.default_rng(0).standard_cauchy(size=(2, 2600, 2))
    result = pickle.loads(pickle.dumps(gpudep.dcor(x, y, n_resamples=9)))
    lines = result.explain().splitlines()
    assert lines[0].startswith("method: exact, because all pairs take at most")
    assert lines[2].startswith("null: orbit-permutation, because plain permutation is slow")
    assert any(line.startswith("  Not chi2-matched") and "dominate" in line for line in lines)
    assert lines[-1].startswith("data: 2,600 samples")


def test_the_tests_built_on_dcor_explain_themselves():
    x, y, z = np.random.default_rng(0).normal(size=(3, 30))
    assert "null: permutation, because there are at most" in gpudep.ksample(x, y).explain()
    assert "null: none, because it was asked for" in gpudep.partial_dcor(x, y, z).explain()
    assert "null: block, because shuffling" in gpudep.lagged(x, y, max_lag=1).explain()


@pytest.mark.parametrize(
    ("n", "groups", "null"),
    [(1300, 4, "permutation"), (1800, 4, "orbit-permutation"), (1800, 2, "permutation")],
)
def test_energy_of_several_groups_turns_to_orbits_early(n, groups, null):
    x = np.random.default_rng(0).normal(size=(n, 5))
    run = partial(gpudep.ksample, x, groups=np.arange(n) % groups, rng=0)
    result = run()
    assert result.null == null
    assert result.pvalue == pytest.approx(run(null="permutation").pvalue, abs=0.1)
