import math

import numpy as np
import pytest

from gpudep.planning import kinship, tails
from gpudep.planning.rules import choose, choose_for_each

TRUSTED = {
    "log_p": math.log(0.01),
    "error": 0,
    "kurtosis_error": 0,
    "coarseness": 0,
    "kept_variance": 1,
    "own_variance": 1,
}


@pytest.mark.parametrize(
    ("fact", "formula", "exact", "others"),
    [
        ("log_p", math.log(0.151), math.log(0.149), {"coarseness": 1, "kept_variance": 2}),
        ("kept_variance", 1.09, 1.11, {}),
        ("kept_variance", 0.91, 0.89, {"log_p": -50}),
        ("own_variance", 0.26, 0.24, {"log_p": -50}),
        ("coarseness", 0.11, 0.13, {}),
        ("coarseness", 0.49, 0.51, {"log_p": -50}),
        ("error", 0.29, 0.31, {}),
        ("error", 0.69, 0.71, {"log_p": math.log(0.9e-4)}),
        ("error", -0.44, -0.46, {}),
        ("kurtosis_error", -0.89, -0.91, {}),
        ("error", 1.9, 2.1, {"log_p": math.log(2e-9) - 2}),
    ],
)
def test_each_limit_sends_a_feature_to_an_exact_tail(fact, formula, exact, others):
    facts = {name: np.full(2, value) for name, value in (TRUSTED | others).items()}
    check = tails.FormulaCheck(**facts | {fact: np.array([formula, exact])})
    assert choose_for_each(tails.NULLS, check).tolist() == ["chi2", "exact tail"]


def test_thirteen_carriers_among_cases_and_controls_are_enumerated():
    methods = choose_for_each(tails.METHODS, np.array([13, 14]))
    assert methods.tolist() == ["enumeration", "splitting"]


@pytest.mark.parametrize(
    ("n", "probes", "inflation", "embeddable", "expected"),
    [
        (500, 199, None, True, "not checked"),
        (500, 8192, 1.038, True, "not needed"),
        (500, 8192, 1.040, True, "mixed model"),
        (500, 200, 1.24, False, "not needed"),
        (500, 200, 1.26, False, "not possible"),
        (8000, 8192, 2, True, "mixed model"),
        (8001, 8192, 2, True, "leading components"),
    ],
)
def test_inflation_and_size_choose_the_adjustment(n, probes, inflation, embeddable, expected):
    facts = kinship.KinshipFacts(n, probes, inflation, embeddable)
    assert choose(kinship.ADJUSTMENTS, facts).name == expected
