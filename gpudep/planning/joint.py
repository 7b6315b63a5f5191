"""The rules by which `joint` chooses its null. They look at the number of samples alone."""

from gpudep.planning.rules import EARLY_RESOLUTION, RESOLUTION, Rule, always

CHEAPLY_PERMUTED = 500  # samples

NULLS: tuple[Rule[int], ...] = (
    Rule(
        "permutation",
        f"there are at most {CHEAPLY_PERMUTED} samples",
        lambda n: n <= CHEAPLY_PERMUTED,
        RESOLUTION,
    ),
    Rule(
        "permutation",
        "each permutation visits many pairs",
        always,
        EARLY_RESOLUTION,
        stops_early=True,
    ),
)
