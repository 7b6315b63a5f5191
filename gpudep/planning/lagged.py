"""The rules by which `lagged` chooses a method and a null."""

from typing import NamedTuple

from gpudep.planning.mgc import IS_EXACT
from gpudep.planning.rules import RESOLUTION, Rule, always

# MGC's work for each pair of times and each lag, in steps of which one core takes about 3.6e13 an
# hour. A resample is cheaper if y's matrix can be stored.
STATISTIC_STEPS = 150
STORED_STEPS = 6
STREAMED_STEPS = 22
MOST_STORED_PAIRS = 3 << 26
STEPS_PER_HOUR = 3.6e13
MOST_HOURS = 10  # for a method that the caller did not name


def check_length(n: int, y_values: int, lags: int, resamples: int) -> None:
    """A series has no fast null for MGC, so every resample of every lag visits all pairs."""
    per_resample = STORED_STEPS if y_values**2 <= MOST_STORED_PAIRS else STREAMED_STEPS
    hours = lags * n**2 * (STATISTIC_STEPS + resamples * per_resample) / STEPS_PER_HOUR
    if hours > MOST_HOURS:
        raise ValueError(
            f"MGC at {lags:,} lags of {n:,} times would take about {hours:,.0f} hours on one "
            'core. Use test="dcor", a smaller max_lag, fewer resamples or a coarser time step, or '
            'pass method="grid" to run it anyway'
        )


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
