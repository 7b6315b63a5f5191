import json

import pytest

import gpudep

LINE = "test samples.csv --x dose --y disease --covariates age batch"


@pytest.mark.parametrize("test", ["dcor", "hsic"])
def test_the_command_allows_for_numbers_and_labels(test, study, run):
    samples = study[1].sample(frac=1, random_state=0)
    covariates = samples[["age", "batch"]]
    expected = getattr(gpudep, test)(samples.dose, samples.disease, covariates=covariates, rng=0)
    found = json.loads(run(LINE, "--test", test, "--json").out)
    assert (found["statistic"], found["pvalue"]) == pytest.approx(tuple(expected))
    assert "It assumes" in run(LINE, "--test", test).out


def test_mgc_refuses_covariates(study, run):
    assert "cannot allow for covariates" in run(LINE, "--test", "mgc").err
