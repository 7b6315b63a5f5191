import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import gpudep
from gpudep.geometry.centring import u_centre
from gpudep.nulls.resampling import Shuffles, draw_seed
from gpudep.runtime.arrays import to_numpy


@pytest.fixture
def xyz():
    u, v, z = np.random.default_rng(0).normal(size=(3, 40, 2))
    return z + u, (z + u * v)[:, :1], z


def test_it_matches_r(shared_data):
    table = pd.read_csv(shared_data / "szekely" / "expected_energy.csv")
    rows = table[table.statistic == "pdcor"]
    assert len(rows) == 5
    for row in rows.itertuples():
        data = pd.read_csv(shared_data / "szekely" / row.file).dropna()
        data = data.query(row.rows) if "=" in row.rows else data
        if row.x.startswith("log"):
            data = np.log(data).rename(columns="log({})".format)
        x, y, z = (data[columns.split(";")] for columns in (row.x, row.y, row.z))
        assert gpudep.partial_dcor(x, y, z).statistic == pytest.approx(row.value, abs=1e-12)


def test_the_null_permutes_the_projected_matrix(xyz, backend):
    a, b, c = (u_centre(cdist(v, v)) for v in xyz)
    a, b = (m - c * np.vdot(m, c) / np.vdot(c, c) for m in (a, b))
    a, b = a / np.linalg.norm(a), b / np.linalg.norm(b)
    result = gpudep.partial_dcor(*map(backend, xyz), null="permutation", n_resamples=9, rng=3)
    orders = Shuffles.of(40, draw_seed(3), a).batch(slice(0, 9))
    assert result.statistic == pytest.approx(np.vdot(a, b))
    expected = [np.vdot(a, b[np.ix_(order, order)]) for order in orders]
    np.testing.assert_allclose(to_numpy(result.null_distribution), expected)


def test_auto_permutes_large_samples_within_orbits(xyz):
    assert gpudep.partial_dcor(*xyz, null="auto").null == "permutation"
    z, u, v = np.random.default_rng(0).normal(size=(3, 2600, 2))
    result = gpudep.partial_dcor(z + u, z + v, z, null="auto", rng=0)
    plain = gpudep.partial_dcor(z + u, z + v, z, null="permutation", n_resamples=100, rng=0)
    assert (result.null, result.statistic) == ("orbit-permutation", pytest.approx(plain.statistic))
    assert np.std(result.null_distribution) == pytest.approx(np.std(plain.null_distribution), 0.3)


def test_there_is_no_p_value_by_default(xyz):
    result = gpudep.partial_dcor(*xyz)
    assert result.null is None and np.isnan(result.pvalue)


def test_a_constant_z_removes_nothing_and_x_itself_removes_everything(xyz):
    x, y, _ = xyz
    plain = gpudep.dcor(x, y, null=None).statistic
    assert gpudep.partial_dcor(x, y, np.ones(40)).statistic == pytest.approx(plain)
    assert tuple(gpudep.partial_dcor(x, y, 3 * x + 1, null="permutation")) == (0, 1)


def test_z_is_checked_like_x_and_y(xyz):
    x, y, z = xyz
    holed = np.vstack([[np.nan, 0], z[1:]])
    with pytest.raises(ValueError, match="z has a missing or infinite value in row 0"):
        gpudep.partial_dcor(x, y, holed)
    with pytest.raises(ValueError, match="x and z must have the same number"):
        gpudep.partial_dcor(x, y, z[1:])
    expected = gpudep.partial_dcor(x[1:], y[1:], z[1:]).statistic
    assert gpudep.partial_dcor(x, y, holed, nan_policy="omit").statistic == expected
    metric = ("euclidean", "euclidean", "precomputed")
    found = gpudep.partial_dcor(x[1:], y[1:], cdist(z[1:], z[1:]), metric=metric)
    assert found.statistic == pytest.approx(expected)
