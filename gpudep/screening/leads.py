"""Neighbouring correlated SNPs, grouped under the strongest of them."""

import numpy as np
from numpy.typing import NDArray

from gpudep.features.matrix import Features
from gpudep.runtime.blocks import blocks
from gpudep.runtime.groups import Codes

WINDOW = 500_000  # base pairs, on each side of the lead
LEAST_R2 = 0.1


def lead_snps(features: Features, ranked: Codes, most: int) -> dict[int, Codes]:
    """Up to `most` leads among the `ranked` features, strongest first, and those under each."""
    chromosomes = np.asarray(features.annotations["chromosome"])
    positions = np.asarray(features.annotations["position"], dtype=np.float64)
    leads: dict[int, Codes] = {}
    while len(ranked) and len(leads) < most:
        lead = int(ranked[0])
        others = ranked[1:]
        near = others[np.abs(positions[others] - positions[lead]) <= WINDOW]
        near = near[chromosomes[near] == chromosomes[lead]]
        own = _unit_columns(features, ranked[:1])[:, 0]
        r2 = np.zeros(len(near))
        for span in blocks(len(near), near, item_bytes=32 * features.n_samples):
            r2[span] = (own @ _unit_columns(features, near[span])) ** 2
        leads[lead] = near[r2 >= LEAST_R2]
        ranked = others[~np.isin(others, leads[lead])]
    return leads


def _unit_columns(features: Features, columns: Codes) -> NDArray[np.float64]:
    """Centred, with length 1. A missing call is the mean."""
    values = features.take(columns).astype(np.float64)
    centred = np.nan_to_num(values - np.nanmean(values, axis=0))
    return np.asarray(centred / np.linalg.norm(centred, axis=0))
