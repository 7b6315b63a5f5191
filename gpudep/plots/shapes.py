"""One feature against y, in the form that suits their types."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpudep.features.matrix import dense
from gpudep.features.names import NameIndex
from gpudep.geometry.covariates.adjustment import adjusted
from gpudep.inputs.conversion import is_pandas
from gpudep.inputs.wording import not_found
from gpudep.plots.screening import DARK, HIT, LIGHT, _axes, _short
from gpudep.runtime.groups import means_by_group
from gpudep.screening.design.request import Request, study_of
from gpudep.screening.design.study import Study
from gpudep.screening.groups.comparisons import label_order

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Vector = NDArray[np.float64]

FEW_VALUES = 5  # A feature with no more is drawn as groups, as a genotype is
MOST_DOTS = 3000
MOST_NAMES = 25  # that fit along the axis
SPREAD = (0.1, 0.9)  # quantiles


def feature(features: Any, y: Any, name: Any, *, ax: Axes | None = None, **design: Any) -> Axes:
    """Draw the feature `name` against y, to show the shape of a hit. Returns the matplotlib Axes.

    `design` takes `covariates`, `strata`, `units`, `metric`, `layer` and `use_raw` as `screen`
    does. Their part is taken out of y, or out of the feature if y is labels, and with `units` a dot
    is a unit. Red marks the mean, and the range that holds the middle 80% of the samples.
    Kinship is ignored.

    A feature of up to 5 values, such as a genotype, is drawn as y at each value, or as the share of
    cases with a 95% interval. Any other is drawn by label, or as a scatter plot. For a y of several
    columns, the first two are coloured by the feature.
    """
    design.pop("rng", None)  # so that a test's keywords can be passed on
    feature_labels = None  # that the codes of a feature of labels stand for
    if is_pandas(features) and features.ndim == 2 and name in features:
        # As in `pairwise`, a frame may mix labels and numbers.
        own = features[[name]].iloc[:, :1]
        feature_labels = np.sort(np.asarray(own[name].dropna().unique(), dtype=str))
        is_number = own[name].dtype.kind in "biuf"
        features = features.select_dtypes(["number", "bool"]) if is_number else own
    x, study = _values(study_of(features, y, Request(**design)), name)
    return _draw(ax, x, _short(name), feature_labels, y, study)


def _values(study: Study, name: Any) -> tuple[Vector, Study]:
    """The feature in each sample or unit that has it, and the study of those."""
    found = NameIndex(study.features, [name]).positions([name])
    if not len(found):
        raise ValueError(not_found("feature", name, study.features.names, "features"))
    x = dense(study.features.take(found[:1]))[:, 0]
    present = np.flatnonzero(np.isfinite(x))
    if not len(present):
        raise ValueError(f"the feature {name!r} has no values")
    study = study.on_samples(present)
    return x[present] if study.units is None else means_by_group(x[present], study.units), study


def _correction(study: Study) -> tuple[Callable[[Vector], Vector], str]:
    """What takes the strata and covariates out of (n, k) values, and the axis's word for that."""
    y, strata, covariates = study.items
    if strata is not None or covariates:
        with suppress(ValueError):  # a hit may have too few values to fit the covariates to
            regression = adjusted(y, study.measures[1], strata, covariates).regression
            return lambda z: regression.column_residuals(z) + z.mean(axis=0), ", adjusted"
    return lambda z: z, ""


def _draw(
    ax: Axes | None, x: Vector, x_name: str, feature_labels: Any, y: Any, study: Study
) -> Axes:
    sample = study.items.y
    corrected, suffix = _correction(study)
    y_name = _short(y if isinstance(y, str) else getattr(y, "name", None) or "y")
    levels, codes = np.unique(x, return_inverse=True)
    grouped = study.discrete or len(levels) <= FEW_VALUES
    level_names = [f"{level:.3g}" for level in levels]
    if study.features.discrete and feature_labels is not None:
        level_names = feature_labels[levels.astype(np.intp)].tolist()
    labels = np.unique(sample.values) if study.label_names is None else study.label_names
    upright = max(len(_short(label)) for label in labels) if sample.labels else 0
    ax = _axes(ax, (4.4, 3.4 + 0.06 * upright * (len(labels) > 2)))  # room for the labels
    titles = x_name, y_name + suffix
    if sample.values.shape[1] > 1:
        shown = np.argsort(x, kind="stable")  # the highest on top
        first, second = corrected(sample.values[:, :2])[shown].T
        dots = ax.scatter(first, second, c=x[shown], s=6, linewidths=0)
        dots.set_rasterized(True)
        ax.figure.colorbar(dots, ax=ax).set_label(x_name, parse_math=False)
        titles = f"{y_name} 1{suffix}", f"{y_name} 2{suffix}"
    elif grouped and len(labels) == 2:
        positive = study.positive_label if sample.labels else labels[1]
        _shares(ax, codes, level_names, corrected(1.0 * (sample.values == positive))[:, 0])
        case = _short(labels[positive] if sample.labels else f"{positive:g}")
        titles = x_name, f"share with {y_name} = {case}{suffix}"
    elif sample.labels:
        order = label_order(labels, y)
        places = np.argsort(order)[sample.values[:, 0].astype(np.intp)]
        _groups(ax, places, labels[order], corrected(x[:, None])[:, 0])
        titles = y_name, x_name + suffix
    elif grouped:
        _groups(ax, codes, level_names, corrected(sample.values)[:, 0])
    else:
        _scatter(ax, x, corrected(sample.values)[:, 0])
    ax.set_xlabel(titles[0], parse_math=False)
    ax.set_ylabel(titles[1], parse_math=False)
    return ax


def _dots(ax: Axes, x: Vector, y: Vector) -> None:
    shown = np.random.default_rng(0).permutation(len(x))[:MOST_DOTS]
    colour = DARK if len(x) < 200 else LIGHT
    ax.plot(x[shown], y[shown], "o", ms=3, mew=0, color=colour, alpha=0.6, rasterized=True)


def _summaries(codes: Any, values: Vector) -> tuple[Any, Vector, Vector]:
    """The codes in use, the mean at each, and (2, codes) quantiles."""
    used = np.unique(codes)
    groups = [values[codes == code] for code in used]
    spread = np.transpose([np.quantile(group, SPREAD) for group in groups])
    return used, np.array([group.mean() for group in groups]), spread


def _ticks(ax: Axes, codes: Any, names: Any) -> None:
    sizes = np.bincount(codes, minlength=len(names))
    crowded = sum(len(_short(name)) + 2 for name in names) > 40
    gap = " " if crowded else "\n"
    texts = [f"{_short(name)}{gap}({size:,})" for name, size in zip(names, sizes, strict=True)]
    named = np.linspace(0, len(names) - 1, min(len(names), MOST_NAMES)).round().astype(int)
    ax.set_xticks(named, np.take(texts, named), rotation=90 * crowded, fontsize=8, parse_math=False)
    ax.set_xlim(-0.6, len(names) - 0.4)


def _groups(ax: Axes, codes: Any, names: Any, values: Vector) -> None:
    """If only some can be named, they go in order of their means, so that the extremes are."""
    many = len(names) > MOST_NAMES
    if many:
        used, means, _ = _summaries(codes, values)
        names = np.take(names, used[np.argsort(means)])
        codes = np.argsort(np.argsort(means))[np.searchsorted(used, codes)]
        ax.set_title(f"{len(used):,} groups, sorted by their means", fontsize=9)
    _dots(ax, codes + np.random.default_rng(1).uniform(-0.3, 0.3, len(codes)), values)
    used, means, spread = _summaries(codes, values)
    ax.vlines(used, *spread, color=HIT, alpha=0.2 if many else 1, zorder=3)
    ax.plot(used, means, "." if many else "o", color=HIT, zorder=3)
    _ticks(ax, codes, names)


def _shares(ax: Axes, codes: Any, names: Any, values: Vector) -> None:
    """With rough 95% intervals, from the variance of all samples: a small group has none."""
    used, means, _ = _summaries(codes, values)
    errors = 2 * values.std() / np.sqrt(np.bincount(codes))
    ax.errorbar(used, means, errors, fmt="o", color=HIT)
    _ticks(ax, codes, names)


def _scatter(ax: Axes, x: Vector, y: Vector) -> None:
    _dots(ax, x, y)
    count = int(np.clip(len(x) // 25, 2, 15))
    bins = np.searchsorted(np.quantile(x, np.arange(1, count) / count), x)
    centres = _summaries(bins, x)[1]
    _, means, spread = _summaries(bins, y)
    ax.fill_between(centres, *spread, color=HIT, alpha=0.15, linewidth=0, zorder=3)
    ax.plot(centres, means, color=HIT, zorder=3)
