import matplotlib
import numpy as np
import pandas as pd
import pytest

from gpudep import plots

matplotlib.use("agg")
g = np.random.default_rng(0)
Z = g.normal(size=400)
X = pd.DataFrame({"snp": g.integers(3, size=400), "$gene": Z + g.normal(size=400)})


@pytest.fixture(autouse=True)
def closed():
    yield
    matplotlib.pyplot.close("all")


def red(ax):
    return ax.lines[-1].get_ydata()


def test_a_genotype_shows_the_means_of_y_without_the_covariate():
    y = (X["snp"] == 1) + 10 * Z
    ax = plots.feature(X, y + g.normal(0, 0.1, 400), "snp", covariates=Z)
    np.testing.assert_allclose(red(ax) - red(ax)[0], [0, 1, 0], atol=0.1)
    assert ax.get_ylabel().endswith("adjusted")


def test_labels_show_the_features_means_and_missing_values_drop_out():
    labels = np.resize(["b", "c", "a"], 400)
    x = X.mask(g.random(X.shape) < 0.1)
    ax = plots.feature(x, labels, "$gene")
    np.testing.assert_allclose(red(ax), x["$gene"].groupby(labels).mean())
    ax.figure.canvas.draw()


def test_cases_show_their_share_of_each_genotype():
    cases = g.random(400) < 0.2 + 0.3 * X["snp"]
    ax = plots.feature(X, np.where(cases, "case", "control"), "snp")
    np.testing.assert_allclose(
        ax.lines[0].get_ydata().astype(float), cases.groupby(X["snp"]).mean()
    )


def test_numbers_show_a_curve_of_means_and_units_are_one_dot_each():
    curve = plots.feature(X, X["$gene"] ** 2, "$gene").lines[-1]
    np.testing.assert_allclose(curve.get_ydata(), curve.get_xdata() ** 2, atol=0.5)
    donors = np.arange(400) // 10
    assert len(plots.feature(X, Z[donors], "$gene", units=donors).lines[0].get_xdata()) == 40


def test_an_embedding_is_coloured_by_the_feature():
    dots = plots.feature(X, np.c_[Z, Z**2], "snp").collections[0]
    np.testing.assert_array_equal(dots.get_array(), np.sort(X["snp"]))


def test_an_unknown_name_is_refused():
    with pytest.raises(ValueError, match="snp"):
        plots.feature(X, Z, "snq")


def test_labels_in_a_mixed_frame_are_named_and_many_are_sorted():
    mixed = X.assign(guide=[f"g{k % 100}" for k in range(400)])
    y = Z + 9 * (mixed["guide"] == "g42")
    for ax in (plots.feature(mixed, y, "guide", rng=0), plots.feature(y, mixed["guide"], "guide")):
        names = [label.get_text() for label in ax.get_xticklabels()]
        assert (len(names), names[-1]) == (25, "g42 (4)")
    assert len(red(plots.feature(mixed, y, "snp"))) == 3


def test_a_feature_with_too_few_values_to_adjust_is_drawn_as_it_is():
    assert (
        plots.feature(X.where(X.index.to_series() < 8), Z, "$gene", covariates=Z**2).get_ylabel()
        == "y"
    )
