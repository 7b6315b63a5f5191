"""The rules by which `joint` chooses its null. They look at the number of samples alone."""

from gpudep.planning.dcor import RESOLUTION
from gpudep.planning.rules import Rule, always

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
        f"{RESOLUTION}, and one above 0.02 is known to about 20%",
        stops_early=True,
    ),
)
