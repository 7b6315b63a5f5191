"""The limits that stand in for chain sums, against the sums themselves."""

import numpy as np
import pytest

from gpudep.nulls.resampling import Shuffles
from gpudep.screening.chained import TRIAL
from gpudep.screening.plan import Plan
from gpudep.screening.study import study_of
from gpudep.statistics.chains import chains_of, distance_sums

N = 600
PHENOTYPES = {
    "normal": lambda g: g.normal(size=N),
    "lognormal": lambda g: g.lognormal(0, 1.5, N),
    "cauchy": lambda g: g.standard_cauchy(N),
    "ages": lambda g: g.integers(20, 70, N),
    "mostly zero": lambda g: g.exponential(size=N) * (g.random(N) < 0.2),
    "five values": lambda g: g.integers(5, size=N),
    "beside knots": lambda g: g.integers(12, size=N) + 5e-4 * g.normal(size=N),
    "2 columns": lambda g: g.lognormal(size=(N, 2)),
    "30 columns": lambda g: g.normal(size=(N, 30)) / np.arange(1, 31) + (g.random((N, 1)) < 0.02),
}


def prepared(kind, design):
    """Features from very sparse to dense. One has gaps that follow y, and one follows strata."""
    g = np.random.default_rng(0)
    y = PHENOTYPES[kind](g)
    rank = np.argsort(np.argsort(y.reshape(N, -1)[:, 0] + 1e-9 * g.random(N)))
    batch = (rank + g.normal(size=N) * N / 8).clip(0, N - 1).astype(int) * 4 // N
    strata = {"free": None, "batches": batch, "pairs": rank // 2, "many": g.permutation(N) // 5}[
        design
    ]
    x = np.c_[g.poisson([0.01, 0.05, 0.3, 2], (N, 4)), g.normal(size=(N, 2))]
    x = np.c_[x, g.poisson(0.1 + (batch == 1))]
    x[g.random(N) < np.where(rank > 0.6 * N, 0.8, 0.02), 5] = np.nan
    plain = {"test": "dcor", "metric": "euclidean", "groups": None, "layer": None, "use_raw": False}
    plan = Plan(study_of(x, {"y": y, "strata": strata}, **plain))
    sums, shuffles = distance_sums(chains_of(x), plan.y), Shuffles.of(N, (1, 2), x, plan.strata)
    return plan.rough.limited(sums, shuffles.batch(TRIAL)), shuffles


@pytest.mark.parametrize("design", ["free", "batches", "pairs", "many"])
@pytest.mark.parametrize("kind", PHENOTYPES)
def test_the_limits_hold_the_sums_and_settle_comparisons_rightly(kind, design):
    (sums, shuffles), chosen = prepared(kind, design), np.arange(7)
    index = shuffles.batch(slice(0, 200))
    whole, (low, high) = sums.function(index, *sums.arguments, chosen), sums.limits(index, chosen)
    assert ((low <= whole) & (whole <= high)).all()
    least = np.quantile(whole, 0.9, axis=1) - 1e-9
    np.testing.assert_array_equal(sums.reaches(index, chosen, least), whole >= least[:, None])
    if design == "free" and kind in ("normal", "ages", "mostly zero"):
        assert (high - low)[3].mean() < 1.5 * whole[3].std()


@pytest.mark.parametrize("seed", range(6))
def test_the_limits_allow_for_rounding_beside_knots(seed):
    """Values within half a step of a knot are rounded onto it, which is most of their remainder."""
    g = np.random.default_rng(seed)
    y, x = g.integers(25, size=40) + 1e-3 * g.normal(size=40), g.poisson(0.5, (40, 30))
    plain = {"test": "dcor", "metric": "euclidean", "groups": None, "layer": None, "use_raw": False}
    plan, chosen = Plan(study_of(x, {"y": y}, **plain)), np.arange(30)
    sums, shuffles = distance_sums(chains_of(x), plan.y), Shuffles.of(40, (1, 2), x, None)
    index = shuffles.batch(slice(0, 1000))
    whole = sums.function(index, *sums.arguments, chosen)
    low, high = plan.rough.limited(sums, shuffles.batch(TRIAL)).limits(index, chosen)
    assert ((low <= whole) & (whole <= high)).all()
