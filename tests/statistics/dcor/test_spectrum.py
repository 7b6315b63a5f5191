import numpy as np
import pytest

from gpudep.geometry.measure import Measure
from gpudep.runtime.arrays import to_numpy
from gpudep.statistics.dcor.centred import centre
from gpudep.statistics.dcor.spectrum import sketch
from gpudep.statistics.dcor.statistic import DistanceCovariance
from gpudep.statistics.dcor.variable import Variable
from tests.statistics.dcor.test_distance_covariance import (
    centred_matrix,
    measured,
    shuffles,
    variable,
)


def sketched(points, measure, put=np.asarray):
    return sketch(centre(Variable.of(measured(points, measure, put), False), False))


@pytest.mark.parametrize("kind", ["line", "counts", "labels", "sparse", "cloud", "linear"])
def test_a_sketch_estimates_the_whole_matrix(kind, backend):
    if backend.name == "emulated":
        pytest.skip("a sketch has no kernels of its own")
    points, measure, d = variable(kind, np.random.default_rng(0), 700)
    a = centred_matrix(d, False)
    a /= np.linalg.norm(a)
    found = sketched(points, measure, backend)
    leading = np.linalg.eigvalsh(to_numpy(found.matrix))[:3]
    assert leading == pytest.approx(np.linalg.eigvalsh(a)[:3], abs=0.04)
    kurtoses = 700 * np.sum(np.sum(a**2, axis=1) ** 2), 700 * np.sqrt(np.sum(a**4))
    assert found.kurtosis == pytest.approx(max(kurtoses), rel=0.1)


@pytest.mark.parametrize("columns", [1, 4])
def test_two_far_samples_among_many_are_noticed(columns):
    points = np.random.default_rng(1).normal(size=(4000, columns))
    points[[17, 2901]] += 3e4
    assert sketched(points, Measure()).kurtosis > 1000


def test_a_few_close_pairs_under_a_narrow_kernel_are_noticed():
    points = np.random.default_rng(2).normal(size=(3000, 5))
    points[:3] = points[-3:] + 1e-4
    assert sketched(points, Measure(kernel="gaussian", bandwidth=1e-2)).kurtosis > 1000


@pytest.mark.parametrize("bias", [False, True])
def test_standardised_permutations_have_mean_0_and_variance_2(bias):
    g = np.random.default_rng(3)
    x, y = (measured(points, Measure()) for points in g.normal(size=(2, 200, 30)))
    dcov = DistanceCovariance(x, y, bias=bias, resamples=4000)
    values = dcov.limit_law.standardised(dcov.permuted(shuffles(g, 200, 4000)))
    assert (values.mean(), values.var()) == pytest.approx((0, 2), abs=0.15)
