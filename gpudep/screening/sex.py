"""Each sample's sex, from the file or else from the genotypes."""

import numpy as np

from gpudep.features.matrix import Features
from gpudep.nulls.resampling import Codes

UNKNOWN, MALE, FEMALE = 0, 1, 2
MOST_VALUES = 1 << 24  # that are read
FEMALE_HETEROZYGOSITY = 0.2  # of what a woman's would be. PLINK's --check-sex has F = 0.8


def sexes(features: Features, on_x: Codes, on_y: Codes) -> tuple[Codes, str]:
    """(n,) codes, and a note that says where they come from."""
    given = np.zeros(features.n_samples) if features.sex is None else np.nan_to_num(features.sex)
    sex = given.astype(np.intp)
    lacking = sex == UNKNOWN
    note = "On X, the sexes are compared apart, and Y is tested in males."
    if not lacking.any():
        return sex, note
    columns = on_x if len(on_x) else on_y
    step = -(-len(columns) * features.n_samples // MOST_VALUES)
    genotypes = np.asarray(features.take(columns[::step]), dtype=np.float32)
    called = np.isfinite(genotypes)
    if len(on_x):
        frequency = np.nansum(genotypes, axis=0) / np.maximum(2 * called.sum(axis=0), 1)
        expected = called @ (2 * frequency * (1 - frequency))
        heterozygous = np.count_nonzero(np.abs(genotypes - 1) < 0.5, axis=1)
        male = heterozygous <= FEMALE_HETEROZYGOSITY * expected
    else:
        male = called.mean(axis=1) > 0.5
    sex[lacking] = np.where(male, MALE, FEMALE)[lacking]
    return sex, f"{note} The sex of {lacking.sum():,} samples was taken from their genotypes."
