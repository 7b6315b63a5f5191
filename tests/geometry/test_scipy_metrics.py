import numpy as np
import pytest
from scipy.spatial import distance

import gpudep
from gpudep.geometry.scipy_metrics import OF_PRESENCE, SCIPY_METRICS


def counts(n):
    """Sparse counts, with rows that repeat, rows in proportion and rows that are empty."""
    g = np.random.default_rng(0)
    x = g.poisson(0.7, size=(n, 4)) * 1.0
    x[:2] = 0
    x[2:5] = [[1, 2, 3, 5], [3, 6, 9, 15], [7, 14, 21, 35]]
    return x, x[:, 0] + g.normal(size=n)


@pytest.mark.parametrize("n", [30, 400])
@pytest.mark.parametrize("metric", SCIPY_METRICS)
def test_each_metric_gives_the_statistics_of_its_pdist(metric, n):
    x, y = counts(n)
    if metric == "jensenshannon":
        x[~x.any(axis=1)] = 1
    matrix = np.nan_to_num(distance.pdist(x != 0 if metric in OF_PRESENCE else x, metric))
    for test, options in [(gpudep.dcor, {}), (gpudep.dcor, {"bias": True}), (gpudep.mgc, {})]:
        found = test(x, y, metric=(metric, "euclidean"), null=None, **options)
        expected = test(matrix, y, metric=("precomputed", "euclidean"), null=None, **options)
        assert found.statistic == pytest.approx(expected.statistic, abs=1e-9)


def test_a_function_is_not_asked_how_far_a_sample_is_from_itself():
    x, y = counts(30)
    by_name, by_function = (
        gpudep.dcor(x > 0, y, metric=(metric, "euclidean"), bias=True, null=None).statistic
        for metric in ("russellrao", lambda u, v: distance.russellrao(u > 0, v > 0))
    )
    assert by_name == pytest.approx(by_function)


@pytest.mark.parametrize(
    ("metric", "row", "message"),
    [
        ("jensenshannon", [0, 0], "row 7 of x, which is all zero"),
        ("jensenshannon", [3, -1], "row 7 of x, .* negative"),
        ("braycurtis", [-5, -6], "row 2 of x and row 7 of x, which sum to zero"),
        ("cosine", [0, 0], "row 7 of x, which is all zero"),
        ("correlation", [2, 2], "row 7 of x, which is constant"),
    ],
)
def test_rows_without_a_distance_are_named_as_the_caller_numbers_them(metric, row, message):
    x = np.arange(1.0, 21).reshape(10, 2)
    x[0] = np.nan
    x[7] = row
    with pytest.raises(ValueError, match=message):
        gpudep.dcor(x, np.arange(10), metric=(metric, "euclidean"), nan_policy="omit")
