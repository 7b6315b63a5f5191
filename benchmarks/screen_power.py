"""The screen's power beside least squares and exact Dcor.

python benchmarks/screen_power.py snps | simulations
"""

import sys

import numpy as np
from scipy import stats

import gpudep
from gpudep.simulations.relationships import RELATIONSHIPS

N, LEVEL = 2000, 1e-4


def snps(draws=10, per_draw=200):
    """Genotypes are drawn given y, so that one screen holds many independent tests."""
    normal, heavy = stats.norm(), stats.t(2)
    effects = {
        "additive": (normal, lambda y, g: normal.pdf(y - 0.15 * g)),
        "dominant": (normal, lambda y, g: normal.pdf(y - 0.2 * (g > 0))),
        "heterozygote": (normal, lambda y, g: normal.pdf(y - 0.2 * (g == 1))),
        "variance": (normal, lambda y, g: stats.norm.pdf(y, scale=1.22 ** (g - 0.6))),
        "additive, t(2) noise": (heavy, lambda y, g: heavy.pdf(y - 0.2 * g)),
    }
    rng = np.random.default_rng(0)
    print("| effect | frequency | screen | least squares | samples needed, as a ratio |")
    for name, (noise, density) in effects.items():
        for frequency in (0.1, 0.3, 0.5) if name == "additive" else (0.3,):
            prior = stats.binom.pmf(np.arange(3), 2, frequency)
            # Every frequency explains as much of y as 0.3 does.
            doses = np.arange(3) * (0.3 * 0.7 / (frequency * (1 - frequency))) ** 0.5
            pvalues = []
            for _ in range(draws):
                y = noise.rvs(N, random_state=rng)
                weights = prior * density(y[:, None], doses)
                cuts = np.cumsum(weights / weights.sum(axis=1, keepdims=True), axis=1)
                x = (rng.random((N, per_draw, 1)) > cuts[:, None, :2]).sum(axis=2)
                table = gpudep.screen(x, y, covariates=rng.normal(size=(N, 2)), rng=0)
                pvalues.append(table[["pvalue", "linear_pvalue"]].to_numpy())
            power = (np.concatenate(pvalues) <= LEVEL).mean(axis=0)
            # The sample that a test needs grows as the square of its z less the critical one.
            ours, theirs = stats.norm.ppf(power) + stats.norm.isf(LEVEL / 2)
            ratio = f"{(theirs / ours) ** 2:.2f}" if power.min() > 0.01 else ""
            print(
                f"| {name} | {frequency} | {power[0]:.2f} | {power[1]:.2f} | {ratio} |", flush=True
            )


def simulations(draws=400):
    print("| relationship | n | screen | exact Dcor |")
    for name in RELATIONSHIPS:
        n = 20 if name in ("linear", "exponential", "cubic", "step") else 100
        found = []
        for seed in range(draws):
            x, y = gpudep.simulate(name, n, rng=seed)
            exact = gpudep.dcor(x, y, null="permutation", n_resamples=399, rng=seed)
            found.append((gpudep.screen(x, y, rng=seed)["pvalue"].iloc[0], exact.pvalue))
        power = (np.array(found) <= 0.05).mean(axis=0)
        print(f"| {name} | {n} | {power[0]:.2f} | {power[1]:.2f} |", flush=True)


if __name__ == "__main__":
    {"snps": snps, "simulations": simulations}[sys.argv[1]]()
