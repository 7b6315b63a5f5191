"""How a screen finds its p-values. `nulls/tails/formula.py` has the check of each feature."""

from typing import NamedTuple

from gpudep.planning.rules import Rule, always


class Facts(NamedTuple):
    embeddable: bool  # whether the test is Dcor of its dissimilarities
    is_mgc: bool


NULLS: tuple[Rule[Facts], ...] = (
    Rule(
        "chi2",
        "the statistic can be embedded",
        lambda facts: facts.embeddable,
        "the p-value is that of the embedded statistic. A feature that a few samples decide gets "
        "an exact tail instead",
    ),
    Rule(
        "permutation and chi2",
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
