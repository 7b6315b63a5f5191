"""The rules by which a test with `covariates` chooses its null."""

from typing import NamedTuple

from gpudep.planning.dcor import CHEAPLY_PERMUTED
from gpudep.planning.rules import EARLY_RESOLUTION, RESOLUTION, Choice, Rule, always

MOST_DOMINANCE = 0.02
MOST_PRODUCTS = 1024  # the limit law needs the eigenvalues of a matrix with so many rows


class Facts(NamedTuple):
    n: int
    products: int  # x's coordinates times y's
    dominance: float  # about the excess kurtosis of the sums that the statistic squares


METHOD = Choice(
    "adjusted",
    "there are covariates",
    "x and y are reduced to their leading coordinates, and the level is approximate. It assumes "
    "that the covariates act on x or on y smoothly enough for the basis to fit",
)

NULLS: tuple[Rule[Facts], ...] = (
    Rule(
        "permutation",
        f"there are fewer than {CHEAPLY_PERMUTED // 2:,} samples",
        lambda facts: facts.n < CHEAPLY_PERMUTED // 2,
        RESOLUTION,
    ),
    Rule(
        "chi2-matched",
        f"no few samples dominate, and there are at most {MOST_PRODUCTS:,} pairs of coordinates",
        lambda facts: facts.dominance <= MOST_DOMINANCE and facts.products <= MOST_PRODUCTS,
        "the p-value comes from a limit law",
    ),
    Rule(
        "permutation",
        "no faster null holds",
        always,
        EARLY_RESOLUTION,
        stops_early=True,
    ),
)
