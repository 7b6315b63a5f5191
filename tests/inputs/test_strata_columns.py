import numpy as np
import pandas as pd
import pytest

import gpudep
from gpudep.inputs.strata import crossed

G = np.random.default_rng(0)
X, Y = G.normal(size=(2, 60))
SITE = np.array(["north", "south", "east"])[np.arange(60) % 3]
SEX = G.integers(2, size=60)
TABLE = pd.DataFrame({"site": SITE, "sex": SEX})


@pytest.mark.parametrize(
    "strata",
    [
        *(TABLE, TABLE.to_numpy(), TABLE.to_numpy().tolist(), TABLE.set_axis(["a", "a"], axis=1)),
        *([SITE, SEX], (list(SITE), list(SEX)), {"site": SITE, "sex": SEX}),
        [TABLE.site, TABLE.sex[::-1]],
    ],
)
def test_several_columns_are_crossed(strata):
    joined = [f"{site} {sex}" for site, sex in zip(SITE, SEX, strict=True)]
    expected = gpudep.dcor(X, Y, strata=joined, rng=0)
    assert tuple(gpudep.dcor(X, Y, strata=strata, rng=0)) == tuple(expected)


def test_a_sample_that_lacks_one_column_has_no_stratum():
    codes = crossed(TABLE.assign(sex=TABLE.sex.where(TABLE.index != 7)))
    assert np.flatnonzero(codes.isna()).tolist() == [7]


@pytest.mark.parametrize(
    "column", [X, X.round(1), list(X), G.integers(10_000, size=60), pd.Series(X, dtype="Float64")]
)
def test_a_continuous_column_is_refused(column):
    with pytest.raises(ValueError, match=r"strata\[1\] looks continuous.*covariates"):
        gpudep.dcor(X, Y, strata=[SITE, column])


def test_doses_pairs_and_declared_labels_are_groups():
    pairs = np.arange(60) // 2
    assert len(set(crossed(SEX / 4))) == 2
    assert len(set(crossed(pairs * 1.0))) == len(set(crossed(pd.Categorical(pairs / 10)))) == 30


def test_separate_samples_may_have_several_columns_of_strata_each():
    expected = gpudep.ksample(X, groups=np.arange(60) >= 25, strata=TABLE, rng=0)
    found = gpudep.ksample(X[:25], X[25:], strata=[TABLE[:25], TABLE[25:]], rng=0)
    assert tuple(found) == tuple(expected)
