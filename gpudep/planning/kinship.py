"""What a screen with `kinship="auto"` does about relatedness."""

import math
from typing import NamedTuple

from gpudep.planning.rules import Rule, always

PROBES = 8192  # SNPs that show whether there is inflation
FEWEST_PROBES = 200
HARMLESS = 0.03  # inflation up to this keeps the rate at 0.001 within 1.2x
STANDARD_ERRORS = 2.5
MOST_SAMPLES = 8_000  # for a matrix. Three of them then take 0.8 GB
MOST_COMPONENTS = 12


class KinshipFacts(NamedTuple):
    n: int
    probes: int
    inflation: float | None  # the probes' mean score, which is 1 by chance, if it could be measured
    embeddable: bool  # whether the test is Dcor of its dissimilarities


def standard_error(probes: float) -> float:
    """Of the inflation: each score is about a χ²₁."""
    return math.sqrt(2 / probes)


def plainly_harmless(inflation: float, probes: float) -> bool:
    """Whether the probes so far make the others needless."""
    return inflation + 2 * standard_error(probes) < 1 + 2 * HARMLESS


def _harmless(facts: KinshipFacts) -> bool:
    limit = 1 + max(HARMLESS, STANDARD_ERRORS * standard_error(facts.probes))
    return facts.inflation is not None and facts.inflation <= limit


ADJUSTMENTS: tuple[Rule[KinshipFacts], ...] = (
    Rule(
        "not checked",
        f"there are fewer than {FEWEST_PROBES} common SNPs, or all are from one locus",
        lambda facts: facts.inflation is None,
        "hits may come from relatedness or ancestry",
    ),
    Rule(
        "not needed",
        f"the mean score of up to {PROBES:,} common SNPs is too high by at most {HARMLESS:.0%}, "
        f"or by at most {STANDARD_ERRORS} standard errors",
        _harmless,
        "the rate at 0.001 may be about 1.2 times too high",
    ),
    Rule(
        "not possible",
        "the statistic cannot be embedded, as MGC cannot",
        lambda facts: not facts.embeddable,
        "hits may come from relatedness or ancestry",
    ),
    Rule(
        "mixed model",
        f"there are at most {MOST_SAMPLES:,} samples",
        lambda facts: facts.n <= MOST_SAMPLES,
        "whitened residuals are exchangeable only for a normal trait",
    ),
    Rule(
        "leading components",
        "a kinship matrix would be too large",
        always,
        f"{MOST_COMPONENTS} components allow for ancestry, but not for families",
    ),
)
