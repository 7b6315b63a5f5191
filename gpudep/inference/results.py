"""What the tests return."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any

from gpudep.inference.panels import draw_law, draw_map, draw_resamples, panels
from gpudep.nulls.mixture import Mixture
from gpudep.nulls.permutation import Null
from gpudep.planning.rules import Plan
from gpudep.runtime.arrays import Array
from gpudep.runtime.devices import Place
from gpudep.statistics.dcor.interval import ConfidenceInterval, Kept, interval


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Result:
    """The outcome of a test. It unpacks as `statistic, pvalue`.

    Attributes
    ----------
    test : str
        The statistic's name.
    statistic, pvalue : float
        The p-value is NaN if no null was asked for.
    n : int
        The number of samples used.
    n_units : int or None
        The number of `units` used.
    n_thinned : int
        The number of complete samples left out so that the units' sizes do not go with y.
    method : str
        How the statistic was computed: "exact", "embedding", "adjusted", "grid" or "blocks".
    null : str or None
        The null that was used.
    n_resamples : int
        The number of resamples drawn.
    null_distribution : array or None
        The statistic under each resample.
    """

    test: str
    statistic: float
    pvalue: float
    n: int
    n_units: int | None = None
    n_thinned: int = 0
    method: str
    null: str | None
    n_resamples: int
    null_distribution: Array | None
    _plan: Plan  # for `explain`
    _null_law: Mixture | None = None  # for `plot`, if the null drew no resamples

    def __iter__(self) -> Iterator[float]:
        return iter((self.statistic, self.pvalue))

    def explain(self) -> str:
        """A few lines on the method and the null: why they were chosen, and what they cost."""
        return self._plan.explain()

    def _details(self) -> dict[str, str]:
        return {}

    def __repr__(self) -> str:
        drawn = f", {self.n_resamples:,} resamples" if self.n_resamples else ""
        methods = {
            "grid": "grid of scales",
            "blocks": "blocks (an estimate in linear time)",
            "embedding": "embedding (an estimate in linear time)",
        }
        rows = {
            "statistic": f"{self.statistic:.6g}",
            **({"p-value": f"{self.pvalue:.3g}"} if self.null else {}),
            **self._details(),
            "null": f"{self.null or 'none'}{drawn}",
            "method": methods.get(self.method, self.method),
        }
        if self.n_thinned:
            rows["thinning"] = (
                f"{self.n_thinned:,} more samples were left out, "
                "so that the sizes of units do not go with y"
            )
        units = "" if self.n_units is None else f" in {self.n_units:,} units"
        lines = (f"  {name:<{max(map(len, rows))}}  {text}" for name, text in rows.items())
        return "\n".join((f"{self.test}, n = {self.n:,}{units}", *lines))

    def plot(self) -> Any:
        """Draw the null distribution with the observed value, and return the matplotlib Figure."""
        if self.null_distribution is None and self._null_law is None:
            raise ValueError(
                f"there is no null distribution to draw, because null={self.null!r} draws no "
                'resamples. Run the test with null="permutation"'
            )
        (axes,) = panels(1)
        self._draw_null(axes)
        return axes.figure

    def _draw_null(self, axes: Any) -> None:
        label = f"{self.null} null"
        if self._null_law is None:
            draw_resamples(axes, self.null_distribution, self.statistic, label)
        else:
            draw_law(axes, *self._null_law.histogram(), self.statistic, label)
        axes.set(xlabel=self.test, title=f"p = {self.pvalue:.3g}")

    def _panel_beside_null(self) -> Any:
        """Empty axes in a new figure, which also shows the resamples if there are any."""
        if self.null_distribution is None:
            return panels(1)[0]
        left, right = panels(2)
        self._draw_null(right)
        return left


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class DcorResult(Result):
    """The outcome of `dcor` or `hsic`: a `Result`, and

    Attributes
    ----------
    covariance : float
        Dcov or HSIC, before normalising.
    """

    covariance: float
    _kept: Kept | None = None  # for `confidence_interval`

    def confidence_interval(self, confidence_level: float = 0.95) -> ConfidenceInterval:
        """An interval for the population's value of `statistic`, which unpacks as `low, high`.

        It lies within 0 and 1, and follows the test's `strata` and `units`. It is approximate, and
        checked from 100 samples or units. Whether x and y are independent is for `pvalue` to say.
        """
        if not (isinstance(confidence_level, Real) and 0 < confidence_level < 1):
            raise ValueError(f"confidence_level must be between 0 and 1, not {confidence_level!r}")
        if self._kept is None:
            raise ValueError(
                'a confidence interval needs bias=False, method="exact" and no covariates'
            )
        return interval(self.statistic, self._kept, confidence_level)

    def _details(self) -> dict[str, str]:
        return {"covariance": f"{self.covariance:.6g}"}


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class MGCResult(Result):
    """The outcome of `mgc`: a `Result`, and

    Attributes
    ----------
    optimal_scale : (int, int)
        The neighbour ranks in x and in y, counted from 1, at which the statistic was found.
    mgc_map : array
        The local correlation at each pair of scales.
    scales : (array, array)
        The neighbour rank that each row, and each column, of the map stands for.
    """

    optimal_scale: tuple[int, int]
    mgc_map: Array
    scales: tuple[Array, Array]

    def _details(self) -> dict[str, str]:
        largest = tuple(int(ranks[-1]) for ranks in self.scales)
        rows = {"optimal scale": f"{self.optimal_scale} of {largest}"}
        if tuple(self.mgc_map.shape) != largest:
            rows["scales used"] = "{} x {}".format(*self.mgc_map.shape)
        return rows

    def plot(self) -> Any:
        """Draw the map with its optimal scale, beside the null, and return the Figure."""
        axes = self._panel_beside_null()
        draw_map(axes, self.mgc_map, self.scales, self.optimal_scale)
        title = f"{self.test} {self.statistic:.3g} at scale {self.optimal_scale}"
        if self.method != "exact":
            title += "\n{}: {} x {} scales".format(self.method, *self.mgc_map.shape)
        axes.set(title=title)
        return axes.figure


def null_fields(null: Null, home: Place) -> dict[str, Any]:
    """The fields of a Result that come from its null."""
    drawn = None if null.distribution is None else home.put(null.distribution)
    return {
        "pvalue": null.pvalue,
        "null": null.name,
        "n_resamples": null.n_resamples,
        "null_distribution": drawn,
        "_null_law": null.law,
    }
