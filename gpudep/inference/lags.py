"""The public test for two time series."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.geometry.measure import Bandwidth, Kernel, Metric
from gpudep.inference.graph_correlation import FEWEST_SAMPLES
from gpudep.inference.graph_methods import IS_EXACT
from gpudep.inference.pairing import Design, Pair, paired
from gpudep.inference.registry import IndependenceTest, named_test
from gpudep.inference.results import Result, null_fields
from gpudep.inputs.options import check_choice, check_count
from gpudep.nulls.permutation import NO_NULL, TIE, Permutable, monte_carlo, permutation_null
from gpudep.nulls.resampling import RandomSource
from gpudep.nulls.series import BlockFit, BlockShuffles, LagShuffles
from gpudep.runtime.arrays import Array, beside, namespace
from gpudep.runtime.devices import Execution
from gpudep.runtime.progress import progress_bar
from gpudep.statistics.grid_correlation import GridCorrelation, usual_seconds
from gpudep.statistics.scale_grid import Grid

MOST_HOURS = 10  # on one core, for a method that the caller did not name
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
        order = ("", " (x leads)", " (y leads)")[int(np.sign(self.best_lag))]
        blocks = {"block length": f"{self.block_length:.1f}"} if self.block_length else {}
        return {"best lag": f"{self.best_lag}{order}", **blocks}

    def plot(self) -> Any:
        """Draw the dependence at each lag, beside the null, and return the Figure."""
        from gpudep.plots.results import lag_figure

        return lag_figure(self)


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
        "omit" leaves a gap at each time where x or y is missing, and the lags keep their meaning.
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
    with paired(
        x,
        y,
        chosen.measures(metric, kernel, bandwidth),
        Design(nan_policy=nan_policy, rng=rng),
        Execution(device, workers, progress),
        fewest=FEWEST_TIMES,
        cpu_seconds=lambda n: (2 * max_lag + 1) * (20 + resamples) * 3e-10 * n * n,
    ) as pair:
        on_grid = method == "grid" or (method == "auto" and test == "mgc" and pair.n > IS_EXACT)
        lags, scattered = _lags(pair, max_lag)
        if on_grid and method == "auto":
            _check_length(pair.y, len(lags), resamples)
        fit = BlockFit.of(pair.x, pair.y, scattered) if null else None
        series = BlockShuffles.cutting(pair.shuffles, fit.blocks, resamples) if fit else None
        xp, dependence, maxima = namespace(pair.x.points), np.empty(len(lags)), None
        with progress_bar(len(lags), "lags" if max_lag else None) as advance:
            for position, lag in enumerate(lags):
                in_x, in_y = _overlap(pair, lag)
                statistic = _statistic(
                    chosen, on_grid, _take(pair.x, in_x), _take(pair.y, in_y), resamples
                )
                dependence[position] = statistic.observed
                if series:
                    shuffles = LagShuffles.within(series, in_y)
                    draws = permutation_null(statistic, shuffles, resamples).distribution
                    maxima = draws if maxima is None else xp.maximum(maxima, draws)
                del statistic
                advance(1)
        largest = float(dependence.max())
        drawn = monte_carlo("block", fit.widened(maxima), largest) if fit else NO_NULL
        return LaggedResult(
            test=f"Lagged {chosen.title}",
            statistic=largest,
            n=pair.n,
            method="grid" if on_grid else "exact",
            best_lag=int(min(lags[dependence >= largest - TIE][::-1], key=abs)),
            lags=pair.home.put(lags),
            dependence=pair.home.put(dependence),
            block_length=pair.n / fit.blocks if fit else None,
            **null_fields(drawn, pair.home),
        )


def _overlap(pair: Pair, lag: int) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Which samples of x have a y `lag` steps later, and which samples of y those are."""
    present = np.ones(pair.n, dtype=bool) if pair.kept is None else pair.kept
    padded, times = np.pad(present, abs(lag)), np.flatnonzero(present) + abs(lag)
    return padded[times + lag], padded[times - lag]


def _lags(pair: Pair, max_lag: int) -> tuple[NDArray[np.int64], float]:
    """The lags, and the largest share of samples that gaps take from one of them."""
    if max_lag > pair.n // 2:
        raise ValueError(
            f"max_lag must be at most half the {pair.n} complete times, {pair.n // 2}, "
            f"not {max_lag}"
        )
    ahead = np.arange(max_lag + 1)
    pairs = np.array([_overlap(pair, lag)[0].sum() for lag in range(max_lag + 1)])
    if (sparse := pairs < max(FEWEST_SAMPLES, pair.n // 2)).any():
        raise ValueError(
            f"the gaps in x and y leave only {pairs[sparse][0]} of {pair.n} complete times with a "
            f"partner at lag {sparse.argmax()}. Lower max_lag, or use a coarser time step"
        )
    return np.arange(-max_lag, max_lag + 1), max(float(np.max(1 - (pairs + ahead) / pair.n)), 0)


def _check_length(y: Dissimilarity, lags: int, resamples: int) -> None:
    """A series has no fast null for MGC, so every resample of every lag visits all pairs."""
    hours = lags * usual_seconds(y, resamples) / 3600
    if hours > MOST_HOURS:
        raise ValueError(
            f"MGC at {lags:,} lags of {y.n:,} times would take about {hours:,.0f} hours on one "
            'core. Use test="dcor", a smaller max_lag, fewer resamples or a coarser time step, or '
            'pass method="grid" to run it anyway'
        )


def _take(series: Dissimilarity, used: NDArray[np.bool_]) -> Dissimilarity:
    return series if used.all() else series.take(beside(np.flatnonzero(used), series.points))


def _statistic(
    test: IndependenceTest, on_grid: bool, x: Dissimilarity, y: Dissimilarity, resamples: int
) -> Permutable:
    if on_grid:
        return GridCorrelation(x, y, Grid())
    return test.statistic(x, y, strata=None, resamples=resamples)
