"""Each feature's sums within groups of samples, and the fold changes that follow from them."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpudep.features.matrix import Features
from gpudep.planning.screen import FEWEST_GENES_FOR_DEPTH
from gpudep.runtime.blocks import blocks
from gpudep.runtime.groups import Codes
from gpudep.runtime.runs import owners

Scale = Literal["counts", "plain", "log1p", "unknown"]  # what the values are taken to be

LARGEST_LOGARITHM = 30
TINY = 1e-9  # scanpy's, added to both means
NOTES = {
    "log1p": "Fold changes take the values as log(1 + x), as scanpy does.",
    "unknown": (
        "There are no fold changes, since the values may be scaled or logarithms. The effect is "
        "the difference in means, which for log2 values is the log2 fold change."
    ),
}


@dataclass(frozen=True)
class GroupSums:
    sums: NDArray[np.float64]  # (3, groups, features): values, those not 0, and those present
    totals: NDArray[np.float64]  # (samples,) over the features
    depths: NDArray[np.float64]  # (groups,) the sums of `totals`
    has_negatives: bool
    scale: Scale

    def compare(self, group: int, other: int | None, columns: Any) -> dict[str, Any]:
        """The table's columns that describe a group beside another, or beside the rest."""
        others = np.arange(len(self.depths)) != group if other is None else [other]
        sides = np.stack([self.sums[:, group], self.sums[:, others].sum(axis=1)], axis=1)
        total, nonzero, present = sides[:, :, columns]  # each (2, features)
        with np.errstate(divide="ignore", invalid="ignore"):
            if self.scale == "counts":
                # Shares of all counts. One count more, spread by depth, keeps the ratio finite.
                depths = np.array([[self.depths[group]], [self.depths[others].sum()]])
                means = total / depths + 1 / depths.sum()
            elif self.scale == "log1p":
                means = np.expm1(total / present) + TINY
            elif self.scale == "plain":
                means = total / present + TINY
            else:
                means = np.full(total.shape, np.nan)
            shares = nonzero / present
            return {
                "log2_fold_change": np.log2(means[0]) - np.log2(means[1]),
                "share_nonzero": shares[0],
                "share_nonzero_other": shares[1],
            }


def group_sums(features: Features, codes: Codes) -> GroupSums:
    """One pass over the features. `codes` is each sample's group, from 0."""
    n = features.n_samples
    sizes = np.bincount(codes)
    sums = np.zeros((3, len(sizes), features.n_features))
    sums[2] = sizes[:, None]
    totals = np.zeros(n)
    least = largest = 0.0
    whole = True
    for span in blocks(features.n_features, totals, item_bytes=8 * features.bytes_per_feature):
        block = sparse.csc_array(features.block(span.start, span.stop), dtype=np.float64)
        missing = ~np.isfinite(block.data)
        values = np.where(missing, 0, block.data)
        width = block.shape[1]
        cells = codes[block.indices] * width + owners(block.indptr)  # in (groups, width)
        for layer, weights in enumerate((values, ~missing, -1.0 * missing)):
            found = np.bincount(cells, weights, len(sizes) * width)
            sums[layer, :, span] += found.reshape(-1, width)
        totals += np.bincount(block.indices, values, n)
        least = values.min(initial=least)
        largest = values.max(initial=largest)
        whole = whole and bool((values == np.rint(values)).all())

    # A dense matrix of 0, 1 and 2 is more likely to hold genotypes or answers.
    has_depth = features.n_features >= FEWEST_GENES_FOR_DEPTH
    like_counts = whole and has_depth and (features.sparse or largest > 2)
    # Small values without a zero may be plain, or logarithms to any base.
    scale: Scale = "unknown"
    if least >= 0 and like_counts:
        scale = "counts"
    elif least >= 0 and largest > LARGEST_LOGARITHM:
        scale = "plain"
    elif least >= 0 and (sums[1] < sums[2]).any():
        scale = "log1p"
    depths = np.bincount(codes, totals).astype(np.float64)
    return GroupSums(sums, totals, depths, least < 0, scale)
