import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gpudep
from gpudep.screening.pairs import matrix as tiles


@pytest.fixture(scope="module")
def x():
    g = np.random.default_rng(0)
    values = np.c_[g.normal(size=(41, 3)), g.poisson(1, (41, 3)), np.ones(41), np.arange(41) == 3]
    values[:, 4] += values[:, 0] ** 2
    values[:, 1] += 1e9
    values[:5, 2], values[3:9, 5], values[0, 0] = np.nan, np.nan, 1e12
    return values


@pytest.mark.parametrize("test", ["dcor", "hsic", "mgc"])
def test_each_entry_is_the_two_variable_statistic(x, test, device, monkeypatch):
    monkeypatch.setattr(tiles, "TILE_WIDTH", 5)
    one = getattr(gpudep, test)
    expected = np.array(
        [[one(a, b, null=None, nan_policy="omit").statistic for b in x.T] for a in x.T]
    )
    matrix = gpudep.pairwise(sparse.csc_array(x), test=test, device=device).to_numpy()
    np.testing.assert_allclose(np.triu(matrix), np.triu(expected), atol=1e-10)
    assert (matrix == matrix.T).all()
    against = gpudep.pairwise(x[:, 3:], x[:, :6], test=test, device=device)
    np.testing.assert_allclose(against, expected[3:, :6], atol=1e-10)


def test_the_edge_list_is_the_top_of_the_matrix(x, monkeypatch):
    frame = pd.DataFrame(x[:, :6], columns=list("abcdef"))
    matrix = gpudep.pairwise(frame)
    upper = matrix.where(~np.tri(6, dtype=bool)).stack().dropna().sort_values(ascending=False)
    monkeypatch.setattr(tiles, "TILE_WIDTH", 4)
    for count in (3, 99):
        edges = gpudep.pairwise(frame, top_k=count)
        assert list(zip(edges["feature"], edges["other"], strict=True)) == list(upper.index[:count])
        np.testing.assert_allclose(edges["statistic"], upper[:count], atol=1e-12)


def test_two_frames_are_matched_by_index(x):
    frame = pd.DataFrame(x)
    np.testing.assert_allclose(gpudep.pairwise(frame, frame[::-1]), gpudep.pairwise(x), atol=1e-12)
    with pytest.raises(ValueError, match="same number of samples"):
        gpudep.pairwise(x, x[1:])


def test_labels_are_compared_for_equality():
    frame = pd.DataFrame(np.random.default_rng(0).choice(list("abc"), (40, 3)))
    expected = gpudep.dcor(frame[0], frame[2], null=None).statistic
    assert gpudep.pairwise(frame).iloc[0, 2] == pytest.approx(expected)


@pytest.mark.parametrize("test", ["dcor", "hsic"])
def test_one_product_and_a_row_at_a_time_agree(x, test, monkeypatch):
    frame = pd.DataFrame(x).assign(kind=np.resize(list("abcab"), len(x)))
    together = gpudep.pairwise(frame, test=test)
    monkeypatch.setattr(tiles, "as_one_product", lambda *_, **__: False)
    np.testing.assert_allclose(gpudep.pairwise(frame, test=test), together, atol=1e-10)


def test_a_matrix_that_cannot_fit_is_refused():
    with pytest.raises(MemoryError, match="top_k"):
        gpudep.pairwise(sparse.csc_array((5, 2_000_000)))


@pytest.mark.parametrize("test", ["dcor", "hsic"])
def test_the_product_is_blind_to_an_outlier_and_to_rounding(test, monkeypatch):
    monkeypatch.setattr(tiles, "as_one_product", lambda *_, **__: True)
    monkeypatch.setattr(tiles, "_screened", None)
    v = np.random.default_rng(0).normal(size=1500)
    lone = np.arange(1500) == 2
    x = np.c_[v, np.where(lone, 1e200, v), lone, np.where(v > 0, 0.3, 0.1 + 0.2)]
    expected = [getattr(gpudep, test)(v, column, null=None).statistic for column in x.T]
    np.testing.assert_allclose(gpudep.pairwise(x, test=test).iloc[0], expected, atol=1e-12)
