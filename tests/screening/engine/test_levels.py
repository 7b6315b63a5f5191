import numpy as np
from scipy import sparse

from gpudep.features.matrix import InMemory
from gpudep.geometry.strata import shift_to_medians
from gpudep.runtime.devices import Place
from gpudep.runtime.runs import owners
from gpudep.screening.engine.levels import regrouped, sorted_features


def test_pieces_hold_each_feature_less_its_median_however_it_is_stored():
    g = np.random.default_rng(0)
    n, strata = 90, np.arange(90) // 40
    x = g.poisson(np.geomspace(0.01, 9, 30), (n, 30)) * g.choice([-1.0, 1.0, 1.0], (n, 30))
    x[80:, 3] = np.arange(1, 11)  # sparse as a whole, but not in the last stratum
    x[g.random(x.shape) < 0.02] = np.nan
    expected = shift_to_medians(x, strata)
    expected -= np.nanquantile(expected, 0.5, axis=0, method="lower")
    for stored in (x, sparse.csc_array(x)):
        pieces = list(sorted_features(InMemory(stored), np.arange(30), strata, Place()))
        for split in (pieces, regrouped(pieces)):
            found = np.zeros_like(x)
            for positions, levels, *_ in split:
                values = levels.values[levels.starts[:-1, None] + levels.of_samples(n)]
                values[owners(levels.missing_starts), levels.missing] = np.nan
                found[:, positions] = values.T
            np.testing.assert_allclose(found, expected, atol=1e-12)
