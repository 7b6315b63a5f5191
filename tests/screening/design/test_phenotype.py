import numpy as np

import gpudep
from gpudep.screening.design.parts import part_of
from gpudep.screening.design.request import Request, study_of


def phenotype(y, **design):
    return part_of(study_of(np.eye(len(y), 1), y, Request(**design)), np.arange(1)).phenotype


def test_the_statistic_less_its_diagonal_orders_permutations_as_unbiased_dcor_does():
    labels = np.array(list("aaaaabbbbccd"))
    y = phenotype(labels)
    features = np.random.default_rng(0).permuted(np.tile(np.arange(12) < 3, (20, 1)), axis=1)
    phi = features - 0.25
    values = np.sum((phi @ y.points) ** 2, axis=1) - phi**2 @ y.columns[:, y.diagonal]
    exact = [gpudep.dcor(x, labels, null=None).statistic for x in features]
    assert np.corrcoef(values, exact)[0, 1] > 1 - 1e-12


def test_exact_tails_see_ties_among_cases_and_controls_in_spite_of_covariates():
    z = np.random.default_rng(1).normal(size=300)
    y = phenotype(np.arange(300) < 15, covariates=z)
    assert len(np.unique(y.points.round(9))) == 300
    assert len(np.unique(y.for_tails.points.round(9))) <= 2 * len(y.sizes)
