"""False-positive rates of MGC's blocks of units: `python -m benchmarks.unit_calibration`."""

import numpy as np

import gpudep

UNITS, SAMPLES, REPLICATES, LEVELS = 200, 500, 400, (0.2, 0.05, 0.01)
KINDS = {
    "normal": lambda g, size: g.normal(size=size),
    "lognormal": lambda g, size: g.lognormal(size=size),
    "counts": lambda g, size: g.poisson(1, size),
    "90% zeros": lambda g, size: g.normal(size=size) * (g.random(size) < 0.1),
}


def pvalue(draw, seed):
    """Units of uneven size, whose samples share a part of x."""
    g = np.random.default_rng(seed)
    units = np.r_[np.arange(UNITS), g.geometric(3 / UNITS, SAMPLES - UNITS) % UNITS]
    x, y = draw(g, SAMPLES) + draw(g, UNITS)[units], draw(g, UNITS)[units]
    settings = {"method": "blocks", "scales": 16, "n_resamples": 99, "workers": 1}
    return gpudep.mgc(x, y, units=units, rng=seed, **settings).pvalue


if __name__ == "__main__":
    print("| data |", " | ".join(map(str, LEVELS)), "|\n" + "|---" * (1 + len(LEVELS)) + "|")
    for name, draw in KINDS.items():
        pvalues = np.array([pvalue(draw, seed) for seed in range(REPLICATES)])
        print(f"| {name} |", " | ".join(f"{np.mean(pvalues <= a):.3f}" for a in LEVELS), "|")
