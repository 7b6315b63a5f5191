import numpy as np
import pandas as pd

import gpudep


def test_rounding_does_not_choose_the_axes_of_labels_of_equal_size():
    g = np.random.default_rng(0)
    y = g.normal(size=240) ** 3
    ranks = (0.1 * y[:, None] + g.normal(size=(240, 30))).argsort(axis=0).argsort(axis=0)
    labels = pd.DataFrame(ranks // 40).astype("category")
    table = gpudep.screen(labels, y, rng=0)
    assert set(table["null"]) == {"chi2", "exact tail"}
    moved = gpudep.screen(labels, y + 1e-3, rng=0)
    np.testing.assert_allclose(moved["pvalue"], table["pvalue"], rtol=1e-6)
