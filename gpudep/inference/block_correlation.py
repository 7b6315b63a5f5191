"""Dcor in linear time: covariances and variances summed over disjoint blocks of samples."""

import math
from dataclasses import replace

import numpy as np

from gpudep.inference.pairing import Pair
from gpudep.nulls.chi_square import MATCHED_LIMIT, matched_chi_square
from gpudep.nulls.permutation import Null, permuted_values, sequential_null
from gpudep.nulls.resampling import Shuffles
from gpudep.primitives.shuffle import mix
from gpudep.runtime.arrays import Array, beside, namespace
from gpudep.runtime.progress import progress_bar
from gpudep.runtime.threads import spans, spread
from gpudep.statistics.blocks import Blocks
from gpudep.statistics.dcov.sketch import eigenvalues, sketches
from gpudep.statistics.distance_covariance import DistanceCovariance

# Power grows with a block's size, and so does the time. Permutations can afford less of it.
PERMUTED_BLOCK = 512
SINGLE_PASS_BLOCK = 8192


class BlockCorrelation:
    """Blocks are visited one at a time and forgotten, so memory does not grow with their number."""

    def __init__(self, pair: Pair, bias: bool, size: int, *, sketched: bool = False) -> None:
        self.pair = replace(pair, x=replace(pair.x, unit=1.0), y=replace(pair.y, unit=1.0))
        self.bias = bias
        self.blocks = Blocks.of(pair.n, size, pair.strata if pair.units is None else None)
        self.sizes = np.diff(self.blocks.bounds)

        def summary(block: int) -> tuple[float, ...]:
            part = self._statistic(block, 0)
            concentration = 0.0
            if sketched and not part.constant:
                concentration = math.prod(one.concentration for one in sketches(part.x, part.y))
            x, y = (v.norm * v.values.samples.unit / self.sizes[block] for v in (part.x, part.y))
            return part.observed, part.covariance, x, y, concentration

        summaries = spread(summary, range(self.blocks.count), "blocks")
        correlations, covariances, x, y, self.concentrations = np.array(summaries).T
        scale = float(np.linalg.norm(x) * np.linalg.norm(y))
        self.constant = not np.any(x * y)
        # Shuffling units changes y's variance in each block, so it cannot serve as a weight.
        equal = np.full(len(x), 1 / len(x))
        self.weights = x * y / scale if scale and pair.units is None else equal
        self.observed = float(np.sum(self.weights * correlations))
        mean = float(np.mean(covariances))
        self.covariance = mean and mean * pair.x.unit * pair.y.unit

    def _statistic(self, block: int, resamples: int) -> DistanceCovariance:
        pair, members = self.pair, beside(self.blocks.members(block), self.pair.x.points)
        x = pair.x.take(members)
        if pair.units is None:
            return DistanceCovariance(x, pair.y.take(members), bias=self.bias, resamples=resamples)
        units = namespace(members).take(pair.units, members)
        return DistanceCovariance(x, pair.y, bias=self.bias, units=units, resamples=resamples)

    def _shuffles(self, block: int) -> Shuffles:
        """Each block's own permutations. Units span blocks, so theirs are shared."""
        pair, members = self.pair, self.blocks.members(block)
        if pair.units is not None:
            return pair.shuffles
        seed = mix(pair.shuffles.seed[0] + mix(block)), mix(pair.shuffles.seed[1] ^ block)
        strata = (
            None if pair.strata is None else np.unique(pair.strata[members], return_inverse=True)[1]
        )
        return Shuffles.of(len(members), seed, pair.x.points, strata)

    def permutation_null(self, n_resamples: int, stop_early: bool) -> Null:
        def draw(resamples: slice) -> Array:
            count = resamples.stop - resamples.start

            def weighted(block: int) -> Array:
                part = self._statistic(block, count)
                values = permuted_values(part, self._shuffles(block), advance, resamples)
                return float(self.weights[block]) * values

            waves = spans(self.blocks.count, max(64, (1 << 22) // count))
            return sum(sum(spread(weighted, range(wave.start, wave.stop))) for wave in waves)

        with progress_bar(n_resamples * self.blocks.count, "permutations") as advance:
            return sequential_null(draw, self.observed, n_resamples, stop_early)

    def matched_null(self) -> Null | None:
        """The chi-square null of the sum over the blocks, if the data pass its check."""
        if self.constant:
            return Null("chi2-matched", 1.0)
        deviations = self.weights / np.sqrt(self.sizes * (self.sizes - 3))
        shares = deviations / np.linalg.norm(deviations)
        if np.sum(shares**3 * self.concentrations / self.sizes) > MATCHED_LIMIT:
            return None
        part = self._statistic(int(shares.argmax()), 0)
        spectra = [*eigenvalues(sketches(part.x, part.y)), shares]
        return matched_chi_square(self.observed / float(np.linalg.norm(deviations)), spectra)
