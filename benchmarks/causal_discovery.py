"""gpudep as the test inside causal-learn's PC, on the flow cytometry of Sachs et al. (2005).

    python -m benchmarks.causal_discovery FOLDER [--tests gpudep fisherz rcit]

FOLDER holds cells.csv.gz, and the reference network as edges.csv.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from causallearn.search.ConstraintBased.PC import pc
from causallearn.utils.cit import CIT_Base, register_ci_test

import gpudep


class Hsic(CIT_Base):
    method = "gpudep"

    def __call__(self, X, Y, condition_set=None):
        x, y, given, key = self.get_formatted_XYZ_and_cachekey(X, Y, condition_set)
        if key not in self.pvalue_cache:
            z = self.data[:, given] if given else None
            result = gpudep.hsic(self.data[:, x], self.data[:, y], covariates=z, rng=0)
            self.pvalue_cache[key] = result.pvalue
        return self.pvalue_cache[key]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tests", nargs="+", default=["gpudep", "fisherz", "rcit"])
    parser.add_argument("--cells", type=int, help="take only the first so many")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    register_ci_test("gpudep", Hsic)
    cells = pd.read_csv(options.folder / "cells.csv.gz", nrows=options.cells)
    cells = np.log(cells.drop(columns="condition"))
    reference = set(map(frozenset, pd.read_csv(options.folder / "edges.csv").to_numpy()))
    print(f"| test | edges | of the {len(reference)} in the reference | tests | CPU seconds |")
    print("|---|---|---|---|---|")
    for test in options.tests:
        start = time.process_time()
        found = pc(cells.to_numpy(), 0.01, test, show_progress=False)
        seconds = time.process_time() - start
        edges = {frozenset(cells.columns[pair]) for pair in np.argwhere(found.G.graph)}
        count = sum(";" in key for key in found.test.pvalue_cache)
        print(f"| {test} | {len(edges)} | {len(edges & reference)} | {count:,} | {seconds:.1f} |")


if __name__ == "__main__":
    main()
