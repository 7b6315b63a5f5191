"""The permutation null."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from gpudep.nulls.mixture import Mixture
from gpudep.nulls.resampling import PermutationScheme
from gpudep.runtime import threads
from gpudep.runtime.arrays import Array, joined, namespace, on_cuda
from gpudep.runtime.blocks import blocks
from gpudep.runtime.memory import batch_bytes, reserve
from gpudep.runtime.progress import progress_bar

# Statistics are correlations, at most 1 in size. Two that differ by less than this are tied.
TIE = 1e-12
# Stopping once this many resamples reach the observed value leaves a p-value within about 20%.
ENOUGH_EXCEEDANCES = 20
SHARED_BATCH = 128  # enough resamples to make the work that they share negligible


class Permutable(Protocol):
    """A statistic with everything that permutation leaves unchanged already worked out."""

    @property
    def observed(self) -> float: ...

    @property
    def resample_seconds(self) -> float:
        """A rough cost on one core. It sizes the batches, and never changes a result."""

    @property
    def resample_bytes(self) -> int:
        """The working memory that each resample adds to a batch."""

    def permuted(self, index: Array) -> Array:
        """(B,) statistics, where item i takes the y of item `index[b, i]`."""


@dataclass(frozen=True)
class Null:
    """A p-value and how it was found."""

    name: str | None
    pvalue: float
    n_resamples: int = 0
    distribution: Array | None = None
    law: Mixture | None = None  # in place of a distribution

    def times(self, factor: float) -> "Null":
        """The null of the statistic times a positive number."""
        drawn = None if self.distribution is None else self.distribution * factor
        return replace(self, distribution=drawn, law=self.law and self.law.times(factor))


NO_NULL = Null(None, float("nan"))


def reaches(distribution: Array, observed: float) -> Array:
    return distribution >= observed - TIE


def monte_carlo(name: str, distribution: Array, observed: float) -> Null:
    """The p-value that counts the observed value as one of the draws."""
    xp = namespace(distribution)
    draws = distribution.shape[0]
    reached = int(xp.count_nonzero(reaches(distribution, observed)))
    return Null(name, (1 + reached) / (1 + draws), draws, distribution)


def reserve_distribution(n_resamples: int, like: Array) -> None:
    reserve(24.0 * n_resamples, like, "the null distribution", "Lower n_resamples.")


def _shares_work(statistic: Permutable) -> bool:
    """Whether a batch's resamples share work, which the statistic spreads over threads itself."""
    return bool(getattr(statistic, "shares_work", False))


def _batches(statistic: Permutable, scheme: PermutationScheme, count: int) -> list[slice]:
    # Drawing a permutation takes about 5 ns and 16 bytes for each item.
    seconds = statistic.resample_seconds + 5e-9 * scheme.n
    size = statistic.resample_bytes + 16 * scheme.n
    if _shares_work(statistic) and not on_cuda(scheme.like):
        workers = threads.workers.get()
        in_memory = batch_bytes(scheme.like) // size * workers
        in_a_second = int(workers / seconds)
        return threads.spans(count, min(in_memory, max(SHARED_BATCH, in_a_second)))
    return blocks(count, scheme.like, item_bytes=size, item_seconds=seconds)


def permutation_null(
    statistic: Permutable, scheme: PermutationScheme, n_resamples: int, *, stop_early: bool = False
) -> Null:
    """Compare the statistic with its value under `n_resamples` permutations."""
    reserve_distribution(n_resamples, scheme.like)
    with progress_bar(n_resamples, "permutations") as advance:
        draw = partial(permuted_values, statistic, scheme, advance)
        return sequential_null(draw, statistic.observed, n_resamples, stop_early)


def permuted_values(
    statistic: Permutable,
    scheme: PermutationScheme,
    advance: Callable[[float], None],
    resamples: slice,
) -> Array:
    """The statistic under a range of the permutations, drawn in batches."""
    first = resamples.start

    def draw(batch: slice) -> Array:
        values = statistic.permuted(scheme.batch(slice(first + batch.start, first + batch.stop)))
        advance(batch.stop - batch.start)
        return values

    batches = _batches(statistic, scheme, resamples.stop - first)
    each = map if _shares_work(statistic) else threads.spread
    return joined(list(each(draw, batches)))


def sequential_null(
    draw: Callable[[slice], Array], observed: float, n_resamples: int, stop_early: bool
) -> Null:
    """The permutation null, from a function that draws a range of the resamples.

    With `stop_early`, stop at the first t at which h resamples have reached the observed value,
    and report h / t. That p-value is valid too (Besag and Clifford, 1991).
    """
    if not stop_early:
        return monte_carlo("permutation", draw(slice(0, n_resamples)), observed)
    parts = []
    done = 0
    while done < n_resamples:
        step = max(2 * ENOUGH_EXCEEDANCES, done // 2)
        parts.append(draw(slice(done, min(done + step, n_resamples))))
        done += step
        drawn = joined(parts)
        (reached,) = namespace(drawn).nonzero(reaches(drawn, observed))
        if reached.shape[0] >= ENOUGH_EXCEEDANCES:
            t = int(reached[ENOUGH_EXCEEDANCES - 1]) + 1
            return Null("permutation", ENOUGH_EXCEEDANCES / t, t, drawn[:t])
    return monte_carlo("permutation", joined(parts), observed)
