import numpy as np
import pytest
from scipy import sparse
from sklearn.feature_selection import SelectFdr, SelectKBest

import gpudep

X = np.random.default_rng(0).normal(size=(300, 8))
X[:, 0] = 1


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
def test_selectors_keep_the_feature_that_an_f_test_misses(container):
    y = (np.abs(X[:, 3]) > 0.7).astype(int)
    for selector in (SelectKBest(gpudep.feature_scores, k=1), SelectFdr(gpudep.feature_scores)):
        assert selector.fit(container(X), y).get_support(indices=True).tolist() == [3]
    assert (selector.scores_[0], selector.pvalues_[0]) == (0, 1)


def test_classes_are_labels_and_many_whole_numbers_are_not():
    classes = np.digitize(X[:, 1], [-1, 0, 1])
    as_labels = gpudep.dcor(X[:, 1], classes.astype(str)).statistic
    for coded in (classes, np.array([7.0, 0.0, 2.0, 1.0])[classes], classes.astype(str)):
        assert gpudep.feature_scores(X, coded)[0][1] == pytest.approx(as_labels)
    assert gpudep.feature_scores(X, 5 * classes, labels=False)[0][1] == pytest.approx(
        gpudep.dcor(X[:, 1], classes).statistic
    )
    prices = np.round(20 * X[:, 1]).astype(int)
    expected = gpudep.dcor(X[:, 1], prices).statistic
    assert gpudep.feature_scores(X, prices)[0][1] == pytest.approx(expected)


def test_every_feature_has_a_score_whatever_the_options():
    scores, pvalues = gpudep.feature_scores(X, X[:, 2], null=None)
    assert scores.argmax() == 2
    assert np.isnan(pvalues).all()
    with pytest.raises(ValueError, match="score for each feature"):
        gpudep.feature_scores(X, X[:, 2], filters=gpudep.Filters(min_nonzero=5))
