"""How often the 95% interval of `dcor` and `hsic` holds the population's value.

    python -m benchmarks.interval_coverage [--sizes 100 1000] [--replicates 1000]

That value is the mean statistic of a few samples of 4,000.
"""

import argparse

import numpy as np

import gpudep


def linear(slope, columns=1):
    def draw(rng, n):
        x, noise = rng.normal(size=(2, n, columns))
        return x, slope * x + noise, {}

    return draw


def parabola(rng, n):
    x, noise = rng.normal(size=(2, n))
    return x, x**2 + noise, {}


def lognormal(rng, n):
    x, y, _ = linear(1)(rng, n)
    return np.exp(x), np.exp(y / 1.4), {}


def counts_and_label(rng, n):
    label = rng.random(n) < 0.3
    return rng.poisson(0.3 + label), label, {}


def strata(size):
    def draw(rng, n):
        x, y, _ = linear(1)(rng, n)
        groups = np.arange(n) // (size or n // 4)
        return x[:, 0] + 2 * groups, y[:, 0] - groups, {"strata": groups}

    return draw


def units(rng, n):
    x, y, _ = linear(1)(rng, n)
    donors = np.arange(3 * n) // 3
    return x[donors, 0] + rng.normal(size=3 * n), y[donors], {"units": donors}


DESIGNS = {
    "independent": linear(0),
    "independent, 10 columns": linear(0, 10),
    "slope 0.15": linear(0.15),
    "slope 0.5": linear(0.5),
    "slope 3": linear(3),
    "slope 0.5, 10 columns": linear(0.5, 10),
    "parabola": parabola,
    "lognormal": lognormal,
    "counts and a label": counts_and_label,
    "4 strata": strata(None),
    "matched pairs": strata(2),
    "units of 3": units,
}


def results(test, draw, n, count):
    rng = np.random.default_rng(n)
    for _ in range(count):
        x, y, design = draw(rng, n)
        yield test(x, y, **design, null=None, workers=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tests", nargs="+", default=["dcor", "hsic"])
    parser.add_argument("--sizes", nargs="+", type=int, default=[100, 1000])
    parser.add_argument("--replicates", type=int, default=1000)
    options = parser.parse_args()
    print("| design | test | value |", *(f"n = {n:,} |" for n in options.sizes))
    print("|---" * (3 + len(options.sizes)) + "|")
    for name, draw in DESIGNS.items():
        for test in (getattr(gpudep, test) for test in options.tests):
            value = 0.0
            if not name.startswith("independent"):
                value = np.mean([result.statistic for result in results(test, draw, 4000, 8)])
            cells = []
            for n in options.sizes:
                found = results(test, draw, n, options.replicates)
                low, high = np.transpose([result.confidence_interval() for result in found])
                cells.append(f"{np.mean((low <= value) & (value <= high)):.3f} |")
            print(f"| {name} | {test.__name__} | {value:.3f} |", *cells, flush=True)


if __name__ == "__main__":
    main()
