import io

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import stats

from gpudep.plots.screening import manhattan, qq, top_hits

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def screen_table(heights, **columns):
    heights = np.asarray(heights, dtype=float)
    columns = {"statistic": heights / 500, "significant": heights > 7, **columns}
    return pd.DataFrame({"neg_log10_p": heights, **columns}).add_prefix("g", axis=0)


def dots(ax):
    return np.vstack([line.get_xydata() for line in ax.lines if line.get_marker() == "o"])


def test_qq_pairs_sorted_pvalues_with_uniform_order_statistics():
    points = dots(qq(screen_table([1, np.nan, 400, 0.2, 3])))
    points = points[np.argsort(-points[:, 1])]
    assert points[:, 1].tolist() == [400, 3, 1, 0.2]
    assert_allclose(10 ** -points[:, 0], stats.beta.median([1, 2, 3, 4], [4, 3, 2, 1]), atol=2e-3)


def test_manhattan_lays_chromosomes_end_to_end_in_natural_order():
    chromosomes = ["X", "10", "2", "2", "10", "X"]
    table = screen_table(
        [1, 2, 3, 9, 5, 6], chromosome=chromosomes, position=[5, 70, 90, 10, 9, 80]
    )
    ax = manhattan(table)
    points = dots(ax)
    assert points[np.argsort(points[:, 0]), 1].tolist() == [9, 3, 5, 2, 1, 6]
    assert [label.get_text() for label in ax.get_xticklabels()] == ["2", "10", "X"]
    assert [text.get_text() for text in ax.texts] == ["g3"]


def test_top_hits_ranks_by_pvalue_then_statistic():
    ax = top_hits(screen_table([2, 9, np.nan, 9], statistic=[0.9, 0.2, np.nan, 0.3]))
    assert [label.get_text() for label in ax.get_yticklabels()] == ["g3", "g1", "g0"]
    assert [bar.get_width() for bar in ax.patches] == [0.3, 0.2, 0.9]


@pytest.mark.parametrize("plot", [qq, manhattan])
def test_many_points_make_a_small_file_that_keeps_the_extremes(plot):
    heights = np.random.default_rng(0).exponential(1 / np.log(10), 500_000)
    heights[[5, 300_000]] = 12, 20
    ax = plot(screen_table(heights))
    assert {12, 20} <= set(dots(ax)[:, 1])
    ax.figure.savefig(image := io.BytesIO(), format="svg")
    assert image.tell() < 500_000


@pytest.mark.parametrize("plot", [qq, manhattan, top_hits])
@pytest.mark.parametrize("heights", [[np.nan, np.nan], [9, 0]])
def test_odd_names_and_empty_screens_can_be_drawn(plot, heights):
    ax = plot(screen_table(heights).set_axis([r"$\x$", "b"]))
    ax.figure.savefig(image := io.BytesIO(), format="png")
    assert image.getvalue().startswith(b"\x89PNG")


def test_a_genomes_manhattan_plot_has_the_line_at_5e_8():
    columns = {"statistic": 0.1, "neg_log10_p": [1.0, 2.0], "significant": False, "allele": "A"}
    ax = manhattan(pd.DataFrame(columns))
    assert 10 ** -ax.lines[-1].get_ydata()[0] == pytest.approx(5e-8)
    assert ax.get_ylim()[1] > 7.3
