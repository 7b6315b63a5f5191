"""What the names in a screen's arguments stand for: columns, sets of features, and labels."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpudep.features.filters import Filtered
from gpudep.features.matrix import Features, dense
from gpudep.features.names import NameIndex
from gpudep.features.tallies import log_depth
from gpudep.inputs.conversion import distinct_rows, is_pandas
from gpudep.inputs.samples import aligned
from gpudep.inputs.wording import listing, not_found
from gpudep.runtime.arrays import on_cuda, to_numpy
from gpudep.runtime.extras import require
from gpudep.runtime.groups import Codes

DEPTH = "depth"  # as a covariate: the logarithm of each sample's total count
CASES = ("true", "case", "cases", "affected", "yes")  # of two labels, the one an effect is for


def looked_up(data: Any, features: Features, value: Any, keyword: str) -> Any:
    """The columns that the `value` of a keyword names, or `value` itself if it holds data."""
    names = [value] if isinstance(value, str) else value
    short = isinstance(names, list | tuple) and 0 < len(names) != features.n_samples
    if not (short and all(isinstance(name, str) for name in names)):
        return value
    annotated = hasattr(data, "obsm")
    if not annotated and keyword != "covariates":
        if isinstance(value, str):
            raise TypeError(f"{keyword} can be a column's name only when features is an AnnData")
        return value
    if keyword == "y" and len(names) == 1 and names[0] in data.obsm and names[0] not in data.obs:
        embedding = data.obsm[names[0]]
        return embedding.to_numpy() if is_pandas(embedding) else embedding
    columns: dict[Any, Any] = {}
    for name in names:
        columns |= _columns_named(name, data, features, keyword)
    if not annotated:
        return columns
    return require("pandas", "screen").DataFrame(columns, index=data.obs.index)


def _columns_named(name: str, data: Any, features: Features, keyword: str) -> dict[Any, Any]:
    """Columns of `obs`, by a pattern too. A covariate may be an embedding, depth or a feature."""
    obs, obsm = (data.obs, data.obsm) if hasattr(data, "obsm") else ({}, {})
    matches = [name] if name in obs else [key for key in obs if fnmatchcase(str(key), name)]
    if matches:
        return {match: obs[match] for match in matches}
    if keyword in ("y", "covariates") and name in obsm:
        return {f"{name} {i}": column for i, column in enumerate(np.asarray(obsm[name]).T, 1)}
    if keyword == "covariates":
        found = NameIndex(features, [name]).positions([name])
        if is_pandas(data) and not len(found):
            found = np.flatnonzero([fnmatchcase(str(key), name) for key in features.names])
        if len(found) and not features.discrete:
            return dict(zip(features.names[found], dense(features.take(found)).T, strict=True))
        if name == DEPTH:
            return {name: log_depth(features)}
    if hasattr(data, "obsm"):
        raise ValueError(not_found("column", name, [*obs, *obsm], "the AnnData's obs or obsm"))
    raise ValueError(not_found("feature", name, features.names[:50_000], "the data"))


def group_members(groups: Any, features: Features, kept: Filtered) -> dict[Any, Codes]:
    """Each set's positions among the `kept` ones of the features."""
    if isinstance(groups, Mapping):
        return _listed_members(groups, kept.features)
    if isinstance(groups, str) or np.shape(groups) != (features.n_features,):
        raise ValueError(
            "groups must map each set's name to the names of its features, or hold one "
            f"label for each of the {features.n_features:,} features"
        )
    pd = require("pandas", "screen")
    labels = np.asarray(aligned(groups, "groups", pd.Index(features.names), "the features"))
    codes, names = pd.factorize(labels)
    codes = codes[kept.columns]
    return {name: np.flatnonzero(codes == code) for code, name in enumerate(names)}


def _listed_members(groups: Any, features: Features) -> dict[Any, Codes]:
    """Names that the features lack are left out, as pathway lists need."""
    lists = {name: [m] if isinstance(m, str) else list(m) for name, m in groups.items()}
    index = NameIndex(features, (member for members in lists.values() for member in members))
    found = {name: index.positions(members) for name, members in lists.items()}
    if not any(map(len, found.values())):
        raise ValueError(f"groups names none of the features, which are {listing(features.names)}")
    return found


def label_names(y: Any, codes: NDArray[Any], rows: Codes) -> NDArray[Any] | None:
    """The labels as the caller wrote them, in order of first appearance in `rows`."""
    given = np.asarray(to_numpy(y) if on_cuda(y) else y, dtype=object)
    if given.size != len(codes):
        return None
    return np.asarray(given.reshape(-1)[rows[distinct_rows(codes[rows])[0]]])


def positive_label(y: Any, names: NDArray[Any] | None) -> int:
    """Of two labels: True or "case", or else the later category, or the later in sorted order."""
    if names is None or len(names) != 2:
        return 1
    column = y.squeeze(axis=1) if is_pandas(y) and y.ndim == 2 else y
    categories = list(getattr(getattr(column, "dtype", None), "categories", ()))
    numbers = all(isinstance(name, int | float) for name in names)

    def rank(code: int) -> tuple[bool, Any]:
        name = names[code]
        order = name if numbers else str(name)
        if categories:
            order = categories.index(name)
        return str(name).casefold() in CASES, order

    return max((0, 1), key=rank)
