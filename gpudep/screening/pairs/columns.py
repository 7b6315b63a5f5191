"""From the arguments of `screen_many` or `pairwise` to two tables on the same samples."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpudep.features.adapters import as_features
from gpudep.features.filters import apply_filters
from gpudep.features.matrix import Features, dense
from gpudep.geometry.thinning import MOST_LEFT_OUT, scattered_ranks
from gpudep.inference.registry import named_test
from gpudep.inputs.containers import familiar, has_index
from gpudep.inputs.conversion import is_pandas
from gpudep.inputs.samples import aligned
from gpudep.runtime.extras import require
from gpudep.runtime.groups import Codes
from gpudep.runtime.threads import spans
from gpudep.screening.design.request import Request, study_of
from gpudep.screening.design.study import Study

# The widths of blocks are fixed, so that float32 products round alike on every CPU.
WIDEST_BLOCK = 512
NARROWEST_BLOCK = 16
BLOCK_VALUES = 1 << 20
CUDA_FACTOR = 8
LABEL_FACTOR = 8  # Blocks of labels are narrower, since a column has more coordinates


@dataclass(frozen=True)
class Columns:
    """A table in which each column holds either numbers or labels."""

    features: Features
    labels: NDArray[np.bool_]  # (F,) whether the column holds codes of labels

    def __len__(self) -> int:
        return len(self.labels)

    def blocks(self, positions: Codes | None = None, *, on_gpu: bool = False) -> list[Codes]:
        """The columns at `positions`, by default all: blocks of numbers, and then of labels."""
        positions = np.arange(len(self)) if positions is None else positions
        width = min(WIDEST_BLOCK, max(BLOCK_VALUES // self.features.n_samples, NARROWEST_BLOCK))
        width *= CUDA_FACTOR if on_gpu else 1
        numbers = positions[~self.labels[positions]]
        labels = positions[self.labels[positions]]
        blocks = [numbers[span] for span in spans(len(numbers), width)]
        return blocks + [labels[span] for span in spans(len(labels), width // LABEL_FACTOR)]


@dataclass(frozen=True)
class TwoTables:
    """The features and the phenotypes, on the samples that the design leaves."""

    x: Columns
    y: Columns  # x itself, for the pairs within one table
    study: Study  # the design. Its own y is a placeholder
    given: tuple[Any, Any]  # as the caller passed them, which decides the default device
    filtered: dict[str, int]  # features, by the filter's name
    notes: list[str]


def tables_of(features: Any, others: Any, name: str, request: Request) -> TwoTables:
    """`others`, whose argument is called `name`, may be None."""
    # If only one input is an AnnData, the layer is its own. If none is, `features` refuses it.
    x = _columns(features, _for(features, request) if _is_anndata(others) else request)
    y = x
    if others is not None:
        y = _columns(others, _for(others, request))
        y = replace(y, features=_matched(y.features, x.features, name))
    n = x.features.n_samples
    fewest = named_test(request.test).fewest_samples
    if n < fewest:
        raise ValueError(f"this test needs at least {fewest} samples, not {n}")

    holder = _holder_of_names(features, others, x.features, y.features)
    complete = study_of(holder, np.zeros(n), replace(_for(holder, request), filters=None))
    study = _with_equal_units(complete)
    thinned = complete.features.n_samples - study.features.n_samples
    notes = [f"{thinned:,} samples were left out, so that all units have one size."]

    kept = apply_filters(x.features.select_samples(study.rows), request.filters)
    x = Columns(kept.features, x.labels[kept.columns])
    y = x if others is None else replace(y, features=y.features.select_samples(study.rows))
    return TwoTables(x, y, study, (features, others), kept.removed, notes if thinned else [])


def _is_anndata(data: Any) -> bool:
    return hasattr(data, "obsm")


def _for(data: Any, request: Request) -> Request:
    return request if _is_anndata(data) else replace(request, layer=None, use_raw=False)


def _columns(data: Any, request: Request) -> Columns:
    """`as_features`, but a frame may mix labels with numbers."""
    table: Any = data if isinstance(data, Features) else familiar(data, "features")
    is_frame = is_pandas(table) and table.ndim == 2
    if not is_frame or all(dtype.kind in "iuf" for dtype in table.dtypes):
        features = as_features(data, layer=request.layer, use_raw=request.use_raw)
        return Columns(features, np.full(features.n_features, features.discrete))

    coded = table.copy(deep=False)
    labels = np.zeros(table.shape[1], dtype=bool)
    for position in np.flatnonzero([dtype.kind not in "iuf" for dtype in table.dtypes]):
        column = as_features(table.iloc[:, [position]])
        coded.isetitem(position, dense(column.block(0, 1))[:, 0])
        labels[position] = column.discrete
    features = as_features(coded, layer=request.layer, use_raw=request.use_raw)
    if not has_index(data):
        features.sample_ids = None
    return Columns(features, labels)


def _matched(y: Features, x: Features, name: str) -> Features:
    """y with its samples in the order of x's, if both have IDs."""
    pd = require("pandas", "screen")
    if y.n_samples != x.n_samples:
        raise ValueError(
            f"features and {name} must have the same number of samples (rows), but have shapes "
            f"{(x.n_samples, x.n_features)} and {(y.n_samples, y.n_features)}"
        )
    if x.sample_ids is None or y.sample_ids is None:
        return y
    rows = pd.Series(np.arange(y.n_samples), y.sample_ids)
    return y.select_samples(aligned(rows, name, pd.Index(x.sample_ids), "features"))


def _holder_of_names(features: Any, others: Any, x: Features, y: Features) -> Any:
    """Where the design's names and depth are looked up: in an AnnData, the phenotypes first."""
    if _is_anndata(others):
        ids = np.asarray(y.sample_ids)
        return others if np.array_equal(ids, others.obs_names) else others[ids]
    if _is_anndata(features):
        return features
    return x if y.sample_ids is None and x.sample_ids is not None else y


def _with_equal_units(study: Study) -> Study:
    """Small units are noisy in every column at once, which would look like dependence."""
    if study.units is None:
        return study
    sizes = np.bincount(study.units)
    ascending = np.sort(sizes)
    choices = ascending[: 1 + int(MOST_LEFT_OUT * len(sizes))]
    large_enough = len(sizes) - np.searchsorted(ascending, choices)
    size = choices[np.argmax(large_enough * np.sqrt(choices))]
    kept = (sizes[study.units] >= size) & (scattered_ranks(study.units) < size)
    return study.on_samples(np.flatnonzero(kept))
