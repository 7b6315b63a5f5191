"""The level and power of `covariates=`, beside causal-learn's KCI and RCIT.

    python -m benchmarks.conditional_calibration [--designs further] [--tests dcor kci]

x and y are drawn alike from the covariates z and from noise. `--effect` is the correlation of the
noises. Without it they are independent given z, and each figure is the false-positive rate at 0.05.
"""

import argparse
import warnings

import numpy as np
from scipy.special import expit, ndtr
from scipy.stats import poisson, t

import gpudep

# Functions of the covariates z, their scaled sum s, and standard normal noise e.
DESIGNS = {
    # The constants of the method were chosen on these.
    "tuned": {
        "cubed sum": lambda z, s, e: (s + e) ** 3,
        "wavy": lambda z, s, e: np.sin(2 * z[:, 0]) + z[:, -1] ** 2 + e / 2,
        "spread": lambda z, s, e: np.exp(0.7 * s) * e,
        "product": lambda z, s, e: z[:, 0] * z[:, -1] + e,
        "tanh of sum": lambda z, s, e: 2 * np.tanh(s) + e,
        "step": lambda z, s, e: (z[:, 0] > 0.5) + np.maximum(z[:, 1], z[:, -1]) + e,
    },
    "further": {
        "counts": lambda z, s, e: poisson.ppf(ndtr(e), np.exp(0.8 * s - 0.5)),
        "rare label": lambda z, s, e: ndtr(e) < expit(1.2 * s - 2.8),
        "heavy tails": lambda z, s, e: np.abs(z[:, 0]) + z[:, 1] + t.ppf(ndtr(e), 2),
        "lognormal": lambda z, s, e: np.exp(np.cos(z[:, 0]) + 0.5 * z[:, 1] + 0.7 * e),
        "three columns": lambda z, s, e: np.c_[s + e, z[:, 0] * e, np.cos(z[:, 1]) + e**2 / 2],
        "skewed covariates": lambda z, s, e: np.hypot(z[:, 0], z[:, 1]) + s + e,
    },
}
SIZES = [(200, 3), (1000, 5), (1000, 10)]  # samples and covariates


def pvalue(test, x, y, z, rng):
    if test in ("dcor", "hsic"):
        return getattr(gpudep, test)(x, y, covariates=z, n_resamples=99, rng=rng, workers=1).pvalue
    from causallearn.utils.cit import CIT

    data = np.column_stack([x, y, z])
    np.random.seed(rng)  # noqa: NPY002, for RCIT's random features
    of_x, of_y, of_z = np.split(np.arange(data.shape[1]), np.array([1, 2]) * (x.size // len(x)))
    return CIT(data, test)(of_x, of_y, of_z)


def rejections(name, design, n, d, test, effect, replicates):
    rng = np.random.default_rng([n, d, *name.encode()])
    rejected = 0
    for replicate in range(replicates):
        z = rng.normal(size=(n, d))
        s = z.sum(axis=1) / np.sqrt(d)
        first, second = rng.normal(size=(2, n))
        second = effect * first + np.sqrt(1 - effect**2) * second
        seen = np.exp(z) if name == "skewed covariates" else z
        rejected += pvalue(test, design(z, s, first), design(z, s, second), seen, replicate) <= 0.05
    return rejected / replicates


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--tests", nargs="+", default=["dcor", "hsic"])
    parser.add_argument("--sizes", nargs="+", default=[f"{n}x{d}" for n, d in SIZES])
    parser.add_argument("--effect", type=float, default=0)
    parser.add_argument("--replicates", type=int, default=400)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| design | test |", *(f"{size} |" for size in options.sizes))
    print("|---" * (2 + len(options.sizes)) + "|")
    sizes = [tuple(map(int, size.split("x"))) for size in options.sizes]
    for group in options.designs:
        for name, design in DESIGNS[group].items():
            for test in options.tests:
                rates = [
                    rejections(name, design, n, d, test, options.effect, options.replicates)
                    for n, d in sizes
                ]
                print(f"| {name} | {test} |", *(f"{rate:.3f} |" for rate in rates), flush=True)


if __name__ == "__main__":
    main()
