import numpy as np
import pytest

from gpudep.nulls.resampling import Shuffles
from gpudep.screening.design.parts import part_of
from gpudep.screening.design.request import Request, study_of
from gpudep.screening.engine.comparison import compared
from gpudep.screening.engine.embedded import DIAGONAL, Dense
from gpudep.screening.engine.knots import knots_of
from gpudep.screening.engine.knotted import knotted
from gpudep.screening.engine.levels import levels_of
from gpudep.screening.engine.regressed import regressed_statistics

N = 150


def embedded(kernel, gaps):
    """Counts and two continuous features beside an adjusted y: by their knots, and dense."""
    g = np.random.default_rng(0)
    x = np.c_[g.poisson(0.4, N), g.normal(size=N), g.lognormal(size=N)]
    x[g.random(x.shape) < gaps] = np.nan
    z = g.normal(size=(N, 2))
    request = Request(covariates=z, strata=np.arange(N) % 3)
    y = part_of(study_of(x, z[:, 0] + g.normal(size=N), request), np.arange(3)).phenotype
    levels = levels_of(x.T.copy(), N)
    knots = knots_of(compared(levels, N, kernel=kernel, labels=False), kernel=kernel, labels=False)
    level = levels.starts[:-1, None] + levels.of_samples(N)
    points = knots.interpolated(knots.table, np.arange(3).repeat(N), level.ravel())
    dense = Dense(points.reshape(3, N, -1).mT, np.isfinite(x.T), knots.value_units, y)
    return knotted(knots, y, None), dense


@pytest.mark.parametrize("gaps", [0, 0.1])
@pytest.mark.parametrize("kernel", [False, True])
def test_sums_over_knots_are_those_over_the_samples(kernel, gaps):
    found, expected = (x.moments for x in embedded(kernel, gaps))
    after_diagonal = np.s_[:, DIAGONAL + 1 :]  # knots interpolate the squares, and so differ
    columns = np.abs(embedded(kernel, gaps)[0].y.columns.sum(axis=0)) < 1e-9  # the centred ones
    np.testing.assert_allclose(
        found.product[after_diagonal][..., columns],
        expected.product[after_diagonal][..., columns],
        atol=1e-9,
    )
    for name in ("scatter", "value_scatter", "traces", "counts", "absent_sums")[: 4 + (gaps > 0)]:
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), atol=1e-9)


def test_a_permuted_y_is_regressed_again(monkeypatch):
    monkeypatch.setattr("gpudep.screening.engine.regressed.FLOAT32_ERROR", np.inf)  # all in float64
    _, x = embedded(False, 0)
    y, entries = x.y, x.entries(np.array([1]))
    design = np.c_[np.eye(len(y.sizes))[y.strata], y.regression.basis]

    def residuals(values):
        return values - design @ np.linalg.lstsq(design, values)[0]

    index = Shuffles.of(N, (1, 2), y.strata, y.regression.strata).batch(slice(0, 4))
    expected = []
    for order in index:
        psi = residuals(y.points[order])
        value = np.sum((entries.coordinates.T @ psi) ** 2)
        value -= entries.diagonal @ residuals(y.columns[order, y.diagonal])
        expected.append(value / np.sum(psi**2) / np.sum(residuals(entries.coordinates) ** 2))
    np.testing.assert_allclose(regressed_statistics(x).permuted(np.array([1]), index)[0], expected)
