"""The rules by which `lagged` chooses a method and a null."""

from typing import NamedTuple

from gpudep.planning.mgc import IS_EXACT
from gpudep.planning.rules import RESOLUTION, Rule, always


class Facts(NamedTuple):
    test: str
    n: int  # times


METHODS: tuple[Rule[Facts], ...] = (
    Rule(
        "grid",
        f"the test is MGC, on over {IS_EXACT:,} times",
        lambda facts: facts.test == "mgc" and facts.n > IS_EXACT,
        "the map is known only on a grid of scales",
    ),
    Rule("exact", "no grid of scales is needed", always, "none"),
)

NULLS: tuple[Rule[Facts], ...] = (
    Rule(
        "block",
        "shuffling single times would destroy the autocorrelation",
        always,
        f"{RESOLUTION}, and the level is approximate",
    ),
)
