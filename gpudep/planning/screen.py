"""How a screen finds its p-values. `tails.py` has the rules for each feature."""

from typing import NamedTuple

from gpudep.planning.rules import Rule, always

COMBINED = "permutation and chi2"

# Counts are adjusted for depth by default. The total of fewer genes follows the tested one instead.
FEWEST_GENES_FOR_DEPTH = 100

# Permutation.
FIRST_ROUND = 256  # resamples, after which nine in ten null features are closed
MOST_RESAMPLES = 1 << 17  # beyond it, a tail method decides
RESOLVED = 8  # exceedances. With so many, their share is a better estimate than a tail method's
TAIL_ERROR = 3  # the factor within which a tail method is right

# MGC's p-value is the smaller of that of its permutations and the embedded one over this share. The
# level is then at most 1 plus the share times the nominal one, and less since the two mostly agree.
EMBEDDED_SHARE = 0.1
LIKELY_HIT = 1e-3  # an embedded p-value, over that share, below which the first round is spared
FEWEST_FOR_A_TAIL = 8192  # resamples in one round, for a tail to be fitted to the largest
MOST_GROWTH = 8  # from one round to the next, since a fitted tail may end a test early


class Facts(NamedTuple):
    embeddable: bool  # whether the test is Dcor of its dissimilarities
    is_mgc: bool

    @property
    def has_tail(self) -> bool:
        """Whether embedded Dcor may stand in for the statistic where permutations run out."""
        return self.embeddable or self.is_mgc


NULLS: tuple[Rule[Facts], ...] = (
    Rule(
        "chi2",
        "the statistic can be embedded",
        lambda facts: facts.embeddable,
        "the p-value is that of the embedded statistic. A feature that a few samples decide gets "
        "an exact tail instead",
    ),
    Rule(
        COMBINED,
        "the test is MGC, whose global scale can be embedded",
        lambda facts: facts.is_mgc,
        "permutations round a column of many values to 64 or more, and the embedded p-value "
        "counts ten times as large",
        stops_early=True,
    ),
    Rule(
        "permutation",
        "it holds for any statistic",
        always,
        "a feature is permuted until it is plainly null or significant, at most 131,072 times",
        stops_early=True,
    ),
)
