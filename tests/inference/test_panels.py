import matplotlib
import numpy as np
import pytest

import gpudep

matplotlib.use("agg")


def test_the_map_marks_the_optimal_scale_beside_the_null(xy, tmp_path):
    result = gpudep.mgc(xy[0], np.sin(4 * xy[0]).round(1), rng=0)
    figure = result.plot()
    figure.savefig(tmp_path / "map.png")
    mesh, marker = figure.axes[0].collections
    np.testing.assert_array_equal(mesh.get_array(), result.mgc_map.T)
    assert tuple(marker.get_offsets()[0]) == result.optimal_scale
    assert figure.axes[1].lines[0].get_xdata()[0] == result.statistic
    assert sum(bar.get_height() for bar in figure.axes[1].patches) == 999


@pytest.mark.parametrize("test", [gpudep.dcor, gpudep.ksample])
def test_the_matched_null_is_drawn_where_permutations_fall(test):
    x, y = np.random.default_rng(0).normal(size=(2, 3200))
    result, drawn = test(x, y), test(x, y, null="permutation", rng=0).null_distribution
    bars = result.plot().axes[0].patches
    running = np.cumsum([bar.get_height() for bar in bars])
    assert result.null == "chi2-matched" and running[-1] == pytest.approx(1, abs=0.01)
    median = bars[np.searchsorted(running, 0.5)].get_x()
    assert median == pytest.approx(np.median(drawn), abs=0.3 * drawn.std())


def test_a_constant_and_a_statistic_alone_can_be_drawn(xy):
    assert len(gpudep.mgc(np.ones(50), xy[1]).plot().axes) == 3
    assert len(gpudep.mgc(*xy, null=None).plot().axes) == 2
    with pytest.raises(ValueError, match="no null distribution"):
        gpudep.dcor(*xy, null=None).plot()
