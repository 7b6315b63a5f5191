"""Draws the README's picture: three effects of a SNP that leave the slope at zero.

python -m benchmarks.picture docs/picture.png
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import gpudep

PEOPLE = 1500


def traits(genotype, rng):
    noise = rng.normal(size=(3, PEOPLE))
    side = rng.choice([-1, 1], size=PEOPLE)
    responds = rng.random(PEOPLE) < 0.3 * genotype
    return {
        "heterozygotes differ": noise[0] + 0.5 * (genotype == 1),
        "the variance grows": noise[1] * (1 + 0.5 * genotype),
        "carriers split into subpopulations": 0.5 * noise[2] + 2 * side * responds,
    }


def main(path):
    rng = np.random.default_rng(0)
    genotype = rng.binomial(2, 0.5, PEOPLE)
    jittered = genotype + rng.uniform(-0.25, 0.25, PEOPLE)
    figure, panels = plt.subplots(1, 3, figsize=(9, 3.1), layout="constrained")
    for panel, (name, trait) in zip(panels, traits(genotype, rng).items(), strict=True):
        test = gpudep.screen(genotype[:, None], trait, rng=0).iloc[0]
        line = np.poly1d(np.polyfit(genotype, trait, 1))
        means = [trait[genotype == copies].mean() for copies in range(3)]
        panel.plot(jittered, trait, ".", color="C0", markersize=3, alpha=0.4)
        panel.plot([-0.4, 2.4], line([-0.4, 2.4]), color="C3")
        panel.plot(range(3), means, "k_", markersize=36, markeredgewidth=2)
        panel.set(title=f"{name}\n", xticks=range(3), yticks=[], xlabel="copies of the allele")
        above = {"y": 1.02, "fontsize": 9, "transform": panel.transAxes}
        panel.text(0, s=f"linear model p = {test['linear_pvalue']:.2f}", color="C3", **above)
        panel.text(1, s=f"gpudep p = {test['pvalue']:.0e}", color="C0", ha="right", **above)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("trait")
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    main(sys.argv[1])
