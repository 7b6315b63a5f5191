"""How a screen finds its p-values. `nulls/tails/formula.py` has the check of each feature."""

from gpudep.planning.rules import Rule, always

# The one fact is whether the test is Dcor of its dissimilarities, so that it can be embedded.
NULLS: tuple[Rule[bool], ...] = (
    Rule(
        "chi2",
        "the statistic can be embedded",
        lambda embeddable: embeddable,
        "the p-value is that of the embedded statistic. A feature that a few samples decide gets "
        "an exact tail instead",
    ),
    Rule(
        "permutation",
        "it holds for any statistic",
        always,
        "a feature is permuted until it is plainly null or significant, at most 131,072 times",
        stops_early=True,
    ),
)
