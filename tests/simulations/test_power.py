import numpy as np
import pytest

import gpudep

QUICK = {"n_resamples": 19, "rng": 0}


@pytest.mark.parametrize("test", ["dcor", "hsic", "mgc"])
def test_a_plain_relationship_is_always_found_and_none_at_the_level(test, device):
    options = {"test": test, "device": device, **QUICK}
    assert gpudep.power("linear", 30, noise=0, n_replicates=10, **options).power == 1
    size = gpudep.power("linear", 30, independent=True, alpha=0.2, n_replicates=300, **options)
    assert float(size) == pytest.approx(0.2, abs=3 * size.standard_error)


def test_the_result_does_not_depend_on_workers_or_device(device):
    one = gpudep.power("quadratic", 30, n_replicates=20, workers=1, **QUICK)
    two = gpudep.power("quadratic", 30, n_replicates=20, workers=2, device=device, **QUICK)
    np.testing.assert_array_equal(one.pvalues, two.pvalues)
    assert len(set(one.pvalues)) > 5


def test_tests_share_their_samples_and_take_their_options():
    distance = gpudep.power("cubic", 30, metric="sqeuclidean", n_replicates=20, **QUICK)
    kernel = gpudep.power(
        "cubic", 30, test="hsic", kernel=lambda x: x @ x.T, n_replicates=20, **QUICK
    )
    np.testing.assert_array_equal(distance.pvalues, kernel.pvalues)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 5}, "alpha must"),
        ({"alpha": 1e-4}, "at least 9999"),
        ({"null": None}, "no p-value"),
        ({"test": "pearson"}, "test must"),
        ({"dim": 0}, "dim must"),
    ],
)
def test_bad_options_are_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        gpudep.power("linear", 20, **options)
