"""Every algorithm behind DistanceCovariance, against the definition on whole matrices."""

import itertools

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from gpudep.geometry.measure import Measure
from gpudep.inference.dcor_run import facts_of
from gpudep.inputs.conversion import as_sample
from gpudep.nulls.permutation import TIE
from gpudep.planning import dcor_work
from gpudep.runtime.arrays import to_numpy
from gpudep.statistics.dcor import centred, definition
from gpudep.statistics.dcor.statistic import ALGORITHMS, DistanceCovariance
from gpudep.statistics.dcor.variable import variables

N = 70


def centred_matrix(d, bias):
    n = len(d)
    if bias:
        return d - d.mean(0) - d.mean(1)[:, None] + d.mean()
    off = 1 - np.eye(n)
    sums = (d * off).sum(0)
    return off * (d - (sums + sums[:, None]) / (n - 2) + sums.sum() / ((n - 1) * (n - 2)))


def naive(dx, dy, bias):
    """Dcor and Dcov of two dissimilarity matrices."""
    a, b, n = centred_matrix(dx, bias), centred_matrix(dy, bias), len(dx)
    norms = np.linalg.norm(a) * np.linalg.norm(b)
    return (a * b).sum() / norms if norms > 1e-9 else 0, (a * b).sum() / (
        n * (n if bias else n - 3)
    )


def variable(kind, g, n=N):
    """A sample, its Measure, and its dissimilarity matrix by SciPy."""
    points = {
        "line": lambda: g.normal(size=(n, 1)) * 30,
        "counts": lambda: g.poisson(0.6, size=(n, 1)),
        "labels": lambda: g.integers(6, size=(n, 1)),
        "flags": lambda: 3 * g.integers(2, size=(n, 1)),
        "tied": lambda: g.integers(3, size=(n, 2)),
        "sparse": lambda: g.normal(size=(n, 3)) * (g.random((n, 1)) < 0.3),
        "overlap": lambda: g.integers(2, size=(n, 4)),
    }.get(kind, lambda: g.normal(size=(n, 3)))()
    if kind == "labels":
        return points, Measure("discrete"), cdist(points, points, "hamming")
    if kind in ("linear", "overlap"):
        kernel = (points + 2.0) @ (points + 2.0).T
        return kernel, Measure(kernel="precomputed"), -kernel
    if kind == "gaussian":
        return points, Measure(kernel=kind, bandwidth=2), -np.exp(-(cdist(points, points) ** 2) / 8)
    return points, Measure(), cdist(points, points)


def measured(points, measure, put=np.asarray):
    return measure.of(as_sample(put(points * 1.0), "x", discrete=measure.discrete))


def shuffles(g, n, count):
    return np.argsort(g.random((count, n))).astype(np.int32)


def force(monkeypatch, algorithm, swapped=False):
    plans = dcor_work.candidates
    monkeypatch.setattr(
        dcor_work,
        "candidates",
        lambda *args: (p for p in plans(*args) if (p.algorithm, p.swapped) == (algorithm, swapped)),
    )
    monkeypatch.setattr(centred, "ALWAYS_STORED", 0)


APPLIES = {
    "stored": "cloud-cloud line-tied sparse-labels linear-counts overlap-gaussian",
    "streamed": "cloud-gaussian line-tied sparse-cloud counts-labels linear-overlap",
    "groups": "cloud-flags linear-flags flags-flags cloud-labels overlap-tied line-counts",
    "table": "labels-cloud tied-line counts-labels overlap-linear sparse-tied labels-labels",
    "two lines": "line-line counts-line line-counts counts-counts",
    "line and labels": "line-labels counts-labels",
    "two labels": "labels-labels",
}
CASES = [(algorithm, kinds) for algorithm in ALGORITHMS for kinds in APPLIES[algorithm].split()]


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize(("algorithm", "kinds"), CASES)
def test_every_algorithm_gives_the_definition(algorithm, kinds, bias, backend, monkeypatch):
    g = np.random.default_rng(1)
    force(monkeypatch, algorithm, swapped=bias)
    x, y = (variable(kind, g) for kind in kinds.split("-")[:: -1 if bias else 1])
    index = shuffles(g, N, 2)
    dcov = DistanceCovariance(measured(*x[:2], backend), measured(*y[:2], backend), bias=bias)
    assert (dcov.observed, dcov.covariance) == pytest.approx(naive(x[2], y[2], bias), rel=1e-10)
    expected = [naive(x[2], y[2][np.ix_(order, order)], bias)[0] for order in index]
    assert to_numpy(dcov.permuted(backend(index))) == pytest.approx(expected, abs=1e-13)


@pytest.mark.parametrize("bias", [False, True])
def test_the_definition_is_the_papers_formula(bias):
    g = np.random.default_rng(2)
    dx, dy = (variable(kind, g)[2] for kind in ("cloud", "linear"))
    found = definition.dcor(dx, dy, bias=bias), definition.dcov(dx, dy, bias=bias)
    assert found == pytest.approx(naive(dx, dy, bias), rel=1e-10)
    assert definition.dcor(dx, 0 * dy, bias=bias) == 0


OUTLIER = np.where(np.arange(N) == 5, 1e6 / 3, 0.1)[:, None]
NO_VARIANCE = {
    "constant": (np.full((N, 2), 0.3), Measure()),
    "rounded in two ways": (np.resize([0.3, 0.1 + 0.2], N), Measure()),
    "one outlier on a line": (OUTLIER, Measure()),
    "one outlier in space": (OUTLIER * [1, 0.7, -3], Measure()),
    "one outlier under a kernel": (OUTLIER, Measure(kernel="gaussian")),
    "distinct labels": (np.arange(N), Measure("discrete")),
    "one other label": (OUTLIER, Measure("discrete")),
    "a simplex": (np.eye(N) / 3, Measure()),
    "parallel vectors": (np.arange(1, N + 1)[:, None] * [0.1, 0.7, 0.3], Measure("cosine")),
    "additive distances": (np.add.outer(*[np.arange(N) / 7] * 2), Measure("precomputed")),
}


@pytest.mark.parametrize("algorithm", ["stored", "streamed"])
@pytest.mark.parametrize("name", NO_VARIANCE)
def test_a_variance_that_is_only_rounding_is_zero(name, algorithm, monkeypatch):
    g = np.random.default_rng(5)
    force(monkeypatch, algorithm)
    flat, cloud = measured(*NO_VARIANCE[name]), measured(*variable("cloud", g)[:2])
    for pair in ((flat, cloud), (cloud, flat)):
        dcov = DistanceCovariance(*pair)
        assert (dcov.observed, dcov.covariance) == (0, 0)
        assert not dcov.permuted(shuffles(g, N, 2)).any()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_permutations_with_the_same_table_are_tied(algorithm, monkeypatch):
    g, n = np.random.default_rng(6), 1500
    force(monkeypatch, algorithm)
    x, y = (g.random((2, n)) < 0.12) * 0.3 + 1e3
    labels = algorithm == "two labels", "labels" in algorithm
    measures = [Measure("discrete" if discrete else "euclidean") for discrete in labels]
    dcov = DistanceCovariance(measured(x, measures[0]), measured(y, measures[1]))
    index = shuffles(g, n, 40)
    overlap, values = ((x > 1e3) & (y[index] > 1e3)).sum(axis=1), dcov.permuted(index)
    assert len(set(overlap)) < 30
    for first, second in itertools.combinations(range(40), 2):
        assert (abs(values[first] - values[second]) < TIE / 10) == (
            overlap[first] == overlap[second]
        )


@pytest.mark.parametrize("columns", [1, 3])
def test_an_outlier_does_not_cost_the_rest_their_digits(columns, monkeypatch):
    g = np.random.default_rng(7)
    force(monkeypatch, "two lines" if columns == 1 else "streamed")
    x, y = g.normal(size=(2, 400, columns))
    x[0, 0], y[0, 0] = 1e9, -1e9
    dx, dy = (np.sqrt((np.longdouble(v[:, None]) - v).__pow__(2).sum(axis=2)) for v in (x, y))
    dcov = DistanceCovariance(measured(x, Measure()), measured(y, Measure()))
    assert dcov.observed == pytest.approx(float(naive(dx, dy, False)[0]), abs=1e-9)


@pytest.mark.parametrize("kinds", ["line-line", "labels-line", "tied-labels", "counts-tied"])
def test_lines_labels_and_ties_cost_about_linear_time(kinds):
    g = np.random.default_rng(8)

    def enlarged(kind, n):
        points, measure, _ = variable(kind, g)
        return measured(
            points[g.integers(N, size=n)] + g.random((n, 1)) * (kind == "line"), measure
        )

    def steps(n):
        pair = [enlarged(kind, n) for kind in kinds.split("-")]
        facts = facts_of(*variables(*pair, False), None)
        return facts.statistic_steps, facts.permutation_steps

    assert np.all(np.array(steps(50_000)) < 12 * np.array(steps(5_000)))
