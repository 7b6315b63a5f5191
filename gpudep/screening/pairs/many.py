"""The public screen of every feature against each of many phenotypes."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gpudep.features.filters import Filters
from gpudep.inputs.options import check_share
from gpudep.nulls.resampling import RandomSource, draw_seed
from gpudep.runtime.devices import Execution
from gpudep.screening.design.request import Request
from gpudep.screening.fdr import log_qvalues
from gpudep.screening.pairs.columns import tables_of
from gpudep.screening.pairs.search import search
from gpudep.screening.pairs.windows import every_pair, located, on_genome, window_log_pvalues

if TYPE_CHECKING:
    import pandas as pd


def screen_many(
    features: Any,
    phenotypes: Any,
    *,
    window: float | None = None,
    positions: Any = None,
    test: str = "dcor",
    fdr: float = 0.05,
    covariates: Any = None,
    strata: Any = None,
    units: Any = None,
    filters: Filters | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    rng: RandomSource = None,
    device: str | None = None,
    workers: int | None = None,
    progress: bool | None = None,
    client: Any = None,
) -> "pd.DataFrame":
    """Test every feature against each phenotype, with the false discovery rate over all pairs.

    Parameters
    ----------
    features, phenotypes : array, sparse matrix, DataFrame or AnnData, (samples, columns)
        A frame may mix labels and numbers. Missing values drop out of their own column's tests.
    window : number, optional
        Test only the features within this many base pairs of each phenotype, as for cis-eQTLs.
    positions : DataFrame, optional
        `chromosome` and `position`, indexed by name, for what did not come from PLINK or BED files.
    test : {"dcor", "hsic"}
    fdr, covariates, strata, layer, use_raw, rng, device, workers, progress, client
        As in `screen`. Names are looked up in whichever input is an AnnData, the phenotypes first.
    units : array-like or str, optional
        Compare these groups, such as donors, and not their samples.
    filters : Filters, optional
        Which features to test.

    Returns
    -------
    pandas.DataFrame
        One row for each significant pair and for each phenotype's `best` one, strongest first.
        With `window`, `phenotype_pvalue` is that of the phenotype's whole window, and allows for
        correlation between its features. docs/reference/columns.md describes every column.

    Examples
    --------
    >>> import numpy as np, gpudep
    >>> x, y = np.random.default_rng(0).normal(size=(2, 200, 5))
    >>> y[:, 3] += x[:, 1] ** 2
    >>> table = gpudep.screen_many(x, y, rng=0)
    >>> table.loc[table["significant"], ["phenotype", "feature"]].to_numpy().tolist()
    [[3, 1]]
    """
    fdr = check_share("fdr", fdr)
    execution = Execution(device, workers, progress)
    if phenotypes is None:
        raise TypeError("phenotypes must be a table of samples, not None")
    if window is None and positions is not None:
        raise ValueError("positions is for a window, so pass one too, such as window=1e6")
    request = Request(test, "euclidean", covariates, strata, units, None, filters, layer, use_raw)
    tables = tables_of(features, phenotypes, "phenotypes", request)
    x = tables.x.features
    y = tables.y.features
    if window is None:
        windows = every_pair(tables)
    else:
        x = located(x, positions, "features")
        windows = on_genome(x, located(y, positions, "phenotypes"), window)
    found = search(tables, windows, fdr, draw_seed(rng), execution, client)

    table = found.table(tables, fdr)
    table = table[table["significant"] | table["best"]].reset_index(drop=True)
    feature = table.pop("feature").to_numpy()
    phenotype = table.pop("phenotype").to_numpy()
    named = {"phenotype": y.names[phenotype], "feature": x.names[feature]}
    named |= {key: values[feature] for key, values in x.annotations.items() if key not in named}
    for place, (key, values) in enumerate(named.items()):
        table.insert(place, key, values, allow_duplicates=True)
    if window is not None:
        log_p = window_log_pvalues(found.best_log_p, found.null_scores, found.tests)
        table["distance"] = windows.distances(feature, phenotype)
        table["n_features"] = found.tests[phenotype]
        table["phenotype_pvalue"] = np.exp(log_p)[phenotype]
        table["phenotype_qvalue"] = np.exp(log_qvalues(log_p))[phenotype]
        table["phenotype_significant"] = table["phenotype_qvalue"] <= fdr
    return table
