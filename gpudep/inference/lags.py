"""The public test for two time series."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.geometry.measure import Bandwidth, Kernel, Measure, Metric
from gpudep.inference.graph_correlation import FEWEST_SAMPLES
from gpudep.inference.panels import draw_lags
from gpudep.inference.registry import named_test
from gpudep.inference.results import Result, null_fields
from gpudep.inputs.conversion import Sample
from gpudep.inputs.options import check_choice, check_count
from gpudep.inputs.samples import matched_samples, present_rows, samples_at
from gpudep.nulls.permutation import NO_NULL, TIE, Null, Permutable, monte_carlo, permutation_null
from gpudep.nulls.resampling import RandomSource, Shuffles, draw_seed
from gpudep.nulls.series import BlockFit, BlockShuffles, LagShuffles
from gpudep.planning.lagged import METHODS, NULLS, Facts, check_length
from gpudep.planning.rules import Plan, choose
from gpudep.primitives.shuffle import Seed
from gpudep.runtime.arrays import Array, beside, namespace
from gpudep.runtime.devices import Execution, home
from gpudep.runtime.progress import progress_bar
from gpudep.statistics.mgc.binning import Grid
from gpudep.statistics.mgc.grid import GridCorrelation
from gpudep.statistics.mgc.variable import MgcVariable

Flags = NDArray[np.bool_]

FEWEST_TIMES = 2 * FEWEST_SAMPLES


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class LaggedResult(Result):
    """The outcome of `lagged`: a `Result` whose statistic is the largest over the lags, and

    Attributes
    ----------
    best_lag : int
        The lag with that statistic, the nearest to 0 among equals. If positive, x leads y.
    lags, dependence : array
        Each lag from `-max_lag` to `max_lag`, and the statistic of x[t] with y[t + lag].
    block_length : float or None
        The mean length of the null's blocks.
    """

    best_lag: int
    lags: Array
    dependence: Array
    block_length: float | None

    def _details(self) -> dict[str, str]:
        order = {1: " (x leads)", 0: "", -1: " (y leads)"}[int(np.sign(self.best_lag))]
        blocks = {"block length": f"{self.block_length:.1f}"} if self.block_length else {}
        return {"best lag": f"{self.best_lag}{order}", **blocks}

    def plot(self) -> Any:
        """Draw the dependence at each lag, beside the null, and return the Figure."""
        axes = self._panel_beside_null()
        draw_lags(axes, self.lags, self.dependence, self.best_lag)
        axes.set(ylabel=self.test)
        return axes.figure


def lagged(
    x: Any,
    y: Any,
    *,
    max_lag: int,
    test: str = "dcor",
    metric: Metric = "euclidean",
    kernel: Kernel = None,
    bandwidth: Bandwidth = None,
    null: Literal["auto", "block"] | None = "auto",
    method: Literal["auto", "exact", "grid"] = "auto",
    n_resamples: int = 999,
    nan_policy: Literal["raise", "omit"] = "raise",
    rng: RandomSource = None,
    device: str | None = None,
    workers: int | None = None,
    progress: bool | None = None,
) -> LaggedResult:
    """Test whether two stationary time series are independent at every lag up to `max_lag`.

    The statistic is the largest dependence of x[t] with y[t + lag], over lags from `-max_lag` to
    `max_lag`. Shuffling single samples would destroy y's autocorrelation and give false positives,
    so the null rearranges long blocks of y, whose number is fitted to both series.

    Parameters
    ----------
    x, y : array-like, (n,) or (n, p)
        Evenly spaced times in rows, at least 10, without trends or a shared season.
    max_lag : int
        At most half the length.
    test : {"dcor", "hsic", "mgc"}
        The statistic at each lag. "hsic" defaults to the Gaussian kernel.
    metric, kernel, bandwidth
        As in that test. The median bandwidth comes from the whole series.
    null : {"auto", "block", None}
        None computes the statistics alone.
    method : {"auto", "exact", "grid"}
        For "mgc": "auto" uses a grid of scales beyond 4,000 times, and refuses a series that would
        take over ten hours on one core. The others are always exact.
    nan_policy : {"raise", "omit"}
        "omit" leaves a gap in the series that lacks a value. The other keeps its own at that time,
        and the lags keep their meaning.
    n_resamples, rng, device, workers, progress
        As in `dcor`.

    Returns
    -------
    LaggedResult
        With `statistic`, `pvalue`, `best_lag`, `lags`, `dependence` and `plot()`.

    Examples
    --------
    >>> import numpy as np, gpudep
    >>> x = np.random.default_rng(0).normal(size=203)
    >>> result = gpudep.lagged(x[3:], x[:-3] ** 2, max_lag=5, rng=0)
    >>> result.best_lag, result.pvalue
    (3, 0.001)
    """
    chosen = named_test(test)
    check_choice("null", null, ("auto", "block", None))
    check_choice("method", method, ("auto", "exact", *["grid"] * (test == "mgc")))
    max_lag = check_count("max_lag", max_lag, 0)
    resamples = check_count("n_resamples", n_resamples) if null else 0
    measures = dict(zip("xy", chosen.measures(metric, kernel, bandwidth), strict=True))
    samples, present = _series(x, y, measures, nan_policy)
    lags = _checked_lags(present, max_lag)
    used = _with_a_partner(present, max_lag)
    n = int(np.sum(used["x"] | used["y"]))
    facts = Facts(test, n)
    plan = Plan(choose(METHODS, facts, method), choose(NULLS, facts, null), f"{n:,} times")
    on_grid = plan.method.name == "grid"
    statistic = _on_grid if on_grid else partial(chosen.statistic, strata=None, resamples=resamples)
    seed = draw_seed(rng)

    cpu_seconds = len(lags) * (20 + resamples) * 3e-10 * n * n
    with Execution(device, workers, progress).running((x, y), cpu_seconds) as place:
        series = {}
        for name, sample in samples.items():
            sample = samples_at(sample, np.flatnonzero(used[name]))
            placed = replace(sample, values=place.put(sample.values))
            series[name] = Series(measures[name].of(placed), used[name])
        if on_grid and method == "auto":
            y_distances = series["y"].distances
            check_length(y_distances.n, y_distances.distinct.values.n, len(lags), resamples)
        found = _over_lags(series["x"], series["y"], lags, statistic, seed, resamples)

        largest = float(found.dependence.max())
        best_lags = lags[found.dependence >= largest - TIE]
        origin = home((x, y))
        return LaggedResult(
            test=f"Lagged {chosen.title}",
            statistic=largest,
            n=n,
            method=str(plan.method.name),
            _plan=plan,
            best_lag=int(min(best_lags[::-1], key=abs)),
            lags=origin.put(lags),
            dependence=origin.put(found.dependence),
            block_length=found.block_length,
            **null_fields(found.null, origin),
        )


@dataclass(frozen=True)
class Series:
    """The samples of one series, and the times at which they stand."""

    distances: Dissimilarity
    present: Flags  # (times,)

    def has_partner(self, other: "Series", lag: int) -> Flags:
        """For each sample, whether the other series has one `lag` steps later."""
        return _later(other.present, lag)[self.present]

    def take(self, wanted: Flags) -> Dissimilarity:
        if wanted.all():
            return self.distances
        return self.distances.take(beside(np.flatnonzero(wanted), self.distances.points))


class _OverLags(NamedTuple):
    dependence: NDArray[np.float64]  # (lags,)
    null: Null  # of the largest
    block_length: float | None


def _over_lags(
    x: Series,
    y: Series,
    lags: NDArray[np.int64],
    statistic_of: Callable[[Dissimilarity, Dissimilarity], Permutable],
    seed: Seed,
    resamples: int,
) -> _OverLags:
    # The null rearranges the series with more gaps, since more of its samples have a partner.
    fixed, moved = sorted((x, y), key=lambda series: -series.distances.n)
    steps = lags if fixed is x else -lags
    if resamples:
        fit = _block_fit(fixed, moved, steps)
        plain = Shuffles.of(moved.distances.n, seed, moved.distances.points)
        rearrangements = BlockShuffles(plain, fit.blocks)

    dependence = np.empty(len(lags))
    maxima = None  # (resamples,): the largest statistic over the lags so far
    with progress_bar(len(lags), "lags" if len(lags) > 1 else None) as advance:
        for position, lag in enumerate(steps):
            in_fixed = fixed.has_partner(moved, lag)
            in_moved = moved.has_partner(fixed, -lag)
            statistic = statistic_of(fixed.take(in_fixed), moved.take(in_moved))
            dependence[position] = statistic.observed
            if resamples:
                shuffles = LagShuffles(rearrangements, in_moved)
                draws = permutation_null(statistic, shuffles, resamples).distribution
                maxima = draws if maxima is None else namespace(draws).maximum(maxima, draws)
            del statistic  # frees its matrices before the next lag's are made
            advance(1)
    if not resamples:
        return _OverLags(dependence, NO_NULL, None)
    null = monte_carlo("block", fit.widened(maxima), float(dependence.max()))
    return _OverLags(dependence, null, moved.distances.n / fit.blocks)


def _on_grid(x: Dissimilarity, y: Dissimilarity) -> Permutable:
    return GridCorrelation(MgcVariable(x), MgcVariable(y), Grid())


def _later(present: Flags, lag: int) -> Flags:
    """`present[t + lag]` for each time t, and False beyond the ends."""
    start = abs(lag) + lag
    return np.pad(present, abs(lag))[start : start + len(present)]


def _series(
    x: Any, y: Any, measures: dict[str, Measure], nan_policy: str
) -> tuple[dict[str, Sample], dict[str, Flags]]:
    """Both series at all times, and the times at which each is present."""
    if x is None or y is None:
        raise TypeError(f"{'x' if x is None else 'y'} must be an array of samples, not None")
    samples = matched_samples(
        {"x": x, "y": y},
        discrete=[name for name in measures if measures[name].discrete],
        square=[name for name in measures if measures[name].precomputed],
    )
    return samples, {name: present_rows(sample, nan_policy) for name, sample in samples.items()}


def _with_a_partner(present: dict[str, Flags], max_lag: int) -> dict[str, Flags]:
    """The times of each series that some lag uses."""
    within_reach = {
        name: maximum_filter1d(times, 2 * max_lag + 1, mode="constant")
        for name, times in present.items()
    }
    return {"x": present["x"] & within_reach["y"], "y": present["y"] & within_reach["x"]}


def _checked_lags(present: dict[str, Flags], max_lag: int) -> NDArray[np.int64]:
    """From `-max_lag` to `max_lag`, if each leaves enough pairs."""
    complete = int(np.sum(present["x"] & present["y"]))
    if complete < FEWEST_TIMES:
        raise ValueError(
            f"x and y need at least {FEWEST_TIMES} complete samples for this test, not {complete}"
        )
    if max_lag > complete // 2:
        raise ValueError(
            f"max_lag must be at most half the {complete} complete times, {complete // 2}, "
            f"not {max_lag}"
        )
    lags = np.arange(-max_lag, max_lag + 1)
    for lag in sorted(lags.tolist(), key=lambda lag: (abs(lag), -lag)):
        pairs = np.sum(present["x"] & _later(present["y"], lag))
        if pairs < complete // 2:
            raise ValueError(
                f"the gaps in x and y leave only {pairs} of {complete} complete times with a "
                f"partner at lag {lag}. Lower max_lag, or use a coarser time step"
            )
    return lags


def _block_fit(fixed: Series, moved: Series, lags: NDArray[np.int64]) -> BlockFit:
    """The fit at the times that both series have."""
    # A sample that has no partner, other than at the ends, gives way to one from elsewhere.
    unbroken = min(moved.has_partner(fixed, -lag).sum() + abs(lag) for lag in lags)
    scattered = max(1 - unbroken / moved.distances.n, 0.0)
    x = fixed.take(fixed.has_partner(moved, 0))
    y = moved.take(moved.has_partner(fixed, 0))
    return BlockFit.of(x, y, scattered)
