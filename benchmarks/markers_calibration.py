"""False positives of `markers` and `energy_distances` on real cells, and a CRISPR screen's hits.

python -m benchmarks.markers_calibration [RUNS]
"""

import sys
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from scipy import sparse

import gpudep
import gpudep.io

DATA = Path(__file__).parents[2] / "shared" / "data"
LEVELS = (0.05, 0.001)


def pbmc():
    folder = DATA / "pbmc4k_10x"
    features = gpudep.io.read_features(folder)
    obs = pd.read_csv(folder / "cell_metadata.csv", index_col=0, dtype={"Annotation": "category"})
    counts = sparse.csr_matrix(features.block(0, features.n_features), dtype=np.float32)
    return anndata.AnnData(counts, obs=obs.loc[features.sample_ids])


def show(design, tables):
    pvalues = pd.concat([table["pvalue"] for table in tables]).dropna()
    rates = " | ".join(f"{(pvalues <= level).mean() / level:.2f}" for level in LEVELS)
    runs = sum(table["significant"].any() for table in tables)
    print(f"| {design} | {len(pvalues):,} | {rates} | {runs} of {len(tables)} |", flush=True)


def from_depth(cells, g):
    """Groups of about 2%, 28%, 50% and 20%, which follow depth alone, and a tenth of the genes."""
    depth = np.log(np.asarray(cells.X.sum(axis=1)).ravel())
    score = depth / depth.std() + g.normal(size=len(depth))
    labels = np.searchsorted(np.quantile(score, [0.02, 0.3, 0.8]), score)
    genes = gpudep.Filters(features=g.choice(cells.var_names, cells.n_vars // 10))
    return gpudep.markers(cells, labels, filters=genes, rng=g)


def main(runs):
    g = np.random.default_rng(0)
    cells = anndata.read_h5ad(DATA / "papalexi_crispr" / "cells.h5ad")
    table = gpudep.markers(cells, "target", reference="non-targeting", strata="replicate", rng=g)
    own = table[table["group"].astype(str) == table["feature"]]
    print(own[["feature", "log2_fold_change", "qvalue"]].to_string(index=False), end="\n\n")

    print("| null | tests | at 0.05 | at 0.001 | runs with a hit |\n|---|---|---|---|---|")
    controls = cells[cells.obs["target"] == "non-targeting"].copy()
    show("non-targeting guides", [gpudep.markers(controls, "guide", strata="replicate", rng=g)])
    blood = pbmc()
    show("groups drawn from depth", [from_depth(blood, g) for _ in range(runs)])

    logged = np.log1p(controls.X.toarray() / controls.obs[["total_counts"]].to_numpy() * 100)
    logged -= logged.mean(axis=0)
    components = logged @ np.linalg.svd(logged, full_matrices=False)[2][:30].T
    labels = np.repeat(np.arange(61), [600, *[3, 10, 70] * 20])
    drawn = (components[g.permutation(len(components))[: len(labels)]] for _ in range(runs))
    tables = [gpudep.energy_distances(x, labels, reference=0, rng=g) for x in drawn]
    show("energy, random groups of 3 to 70 cells", tables)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 40)
