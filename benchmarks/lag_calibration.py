"""The false-positive rate of `gpudep.lagged` at 0.05, on two independent series, as a table.

python -m benchmarks.lag_calibration [--times 30 100 300] [--tests dcor hsic mgc]
"""

import argparse

import numpy as np
from scipy.signal import lfilter

import gpudep


def ar1(g, n, coefficient, columns=1):
    """Stationary, with variance 1."""
    shocks = g.normal(size=(n, columns))
    shocks[1:] *= np.sqrt(1 - coefficient**2)
    return lfilter([1], [1, -coefficient], shocks, axis=0)


SERIES = {
    "white noise": lambda g, n: ar1(g, n, 0),
    "AR(1) 0.5": lambda g, n: ar1(g, n, 0.5),
    "AR(1) 0.9": lambda g, n: ar1(g, n, 0.9),
    "lognormal of AR(1) 0.9": lambda g, n: np.exp(ar1(g, n, 0.9)),
    "sparse counts from AR(1) 0.9": lambda g, n: g.poisson(np.exp(ar1(g, n, 0.9) - 1)),
    "10-D AR(1) 0.5": lambda g, n: ar1(g, n, 0.5, 10),
}


def with_gaps(series, share, g):
    if not share:
        return series
    return np.where(g.random((len(series), 1)) < share, np.nan, series)


def rate(test, series, n, replicates, missing, **options):
    g, rejected = np.random.default_rng([n, len(series)]), 0
    for _ in range(replicates):
        x, y = (with_gaps(SERIES[series](g, n), share, g) for share in missing)
        rejected += gpudep.lagged(x, y, test=test, rng=g, workers=1, **options).pvalue <= 0.05
    return rejected / replicates


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", type=int, nargs="+", default=[30, 100, 300])
    parser.add_argument("--tests", nargs="+", default=["dcor", "hsic", "mgc"])
    parser.add_argument("--series", nargs="+", default=list(SERIES), choices=SERIES)
    parser.add_argument("--replicates", type=int, default=2000)
    parser.add_argument("--resamples", type=int, default=39)
    parser.add_argument("--max-lag", type=int, default=1)
    parser.add_argument("--missing", type=float, nargs=2, default=[0, 0], help="of x and of y")
    given = parser.parse_args()
    options = {"max_lag": given.max_lag, "n_resamples": given.resamples}
    options |= {"missing": given.missing, "nan_policy": "omit"}
    print("| series | n |", " | ".join(given.tests), "|")
    print("| --- " * (2 + len(given.tests)) + "|")
    for series in given.series:
        for n in given.times:
            rates = (rate(test, series, n, given.replicates, **options) for test in given.tests)
            print(f"| {series} | {n} |", " | ".join(f"{r:.3f}" for r in rates), "|", flush=True)
    print(f"\nStandard error at 0.05: {np.sqrt(0.05 * 0.95 / given.replicates):.3f}")


if __name__ == "__main__":
    main()
