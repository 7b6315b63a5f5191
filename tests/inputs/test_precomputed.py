import numpy as np
import pytest
from scipy.spatial.distance import pdist

import gpudep

X, Y = np.random.default_rng(0).normal(size=(2, 21, 2))
IDS = [f"s{i}" for i in range(21)]
ONE_MATRIX = {"metric": ("precomputed", "euclidean"), "null": None}


@pytest.mark.parametrize("test", [gpudep.dcor, gpudep.mgc])
def test_condensed_distances_give_the_statistic_of_their_points(test, backend):
    found = test(backend(pdist(X)), backend(pdist(Y)), metric="precomputed", null=None)
    assert found.statistic == pytest.approx(test(X, Y, null=None).statistic)
    assert found.n == 21


def test_a_sample_that_is_missing_from_condensed_distances_is_omitted():
    x = np.where(np.arange(21)[:, None] == 4, np.nan, X)
    found = gpudep.dcor(pdist(x), Y, nan_policy="omit", **ONE_MATRIX)
    assert found.statistic == pytest.approx(gpudep.dcor(x, Y, nan_policy="omit").statistic)


def test_distance_matrices_are_matched_by_id():
    skbio, pandas = pytest.importorskip("skbio"), pytest.importorskip("pandas")
    dx = skbio.DistanceMatrix(pdist(X), IDS)
    dy = skbio.DistanceMatrix(pdist(Y[::-1]), IDS[::-1])
    table = pandas.DataFrame(Y, index=IDS)[::-1]
    expected = pytest.approx(gpudep.dcor(X, Y, null=None).statistic)
    assert gpudep.dcor(dx, dy, metric="precomputed", null=None).statistic == expected
    assert gpudep.dcor(dx, table, **ONE_MATRIX).statistic == expected
    assert gpudep.dcor(table, dx, metric=("euclidean", "precomputed")).statistic == expected
    energy = gpudep.ksample(dx, groups=table[0] > 0, metric="precomputed").statistic
    assert energy == pytest.approx(gpudep.ksample(X, groups=Y[:, 0] > 0).statistic)
    with pytest.raises(ValueError, match="differ, as at 's3'"):
        gpudep.dcor(dx, table.rename({"s3": "other"}), **ONE_MATRIX)
    with pytest.raises(ValueError, match=r"x is a DistanceMatrix.*precomputed"):
        gpudep.dcor(dx, table)
    with pytest.raises(ValueError, match="x holds distances, not a kernel"):
        gpudep.hsic(dx, dy, kernel="precomputed")


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (pdist(X), pdist(Y), {"kernel": "precomputed"}, "x holds distances, not a kernel"),
        (pdist(X)[1:], Y, ONE_MATRIX, "x must be a square matrix, or a condensed one"),
        (pdist(X), Y[:, 0], {"metric": "precomputed"}, r"\(7, 7\)\. For one matrix and one"),
        (pdist(X), Y[:, 0] > 0, {"metric": "precomputed"}, "y must hold distances"),
    ],
)
def test_what_cannot_be_a_condensed_matrix_is_refused(x, y, options, message):
    with pytest.raises(ValueError, match=message):
        gpudep.mgc(x, y, **options)
