"""What is known so far about each test of a screen, and the steps that add to it."""

from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpudep.runtime.groups import Codes

Records: TypeAlias = NDArray[np.void]

# Checkpoints store these fields, and the numbers of `Status`.
RECORD = np.dtype(
    [
        ("status", "i1"),
        ("statistic", "f8"),
        ("n", "i8"),
        ("nonzero", "i8"),
        ("varied", "i8"),  # samples that are not at the median
        ("effect", "f8"),
        ("linear_pvalue", "f8"),
        ("direction", "i4"),  # a sign, or the code of a label
        ("scale", "i8", 2),  # the optimal one of MGC
        ("open", "?"),  # still being permuted
        ("resamples", "i8"),
        ("reached", "i8"),  # resamples whose statistic was at least the observed one
        ("log_estimate", "f8"),  # the log p-value of the embedded statistic, or NaN
        ("by_tail", "?"),  # whether that is an exact tail, and not the chi-square's
        ("log_bound", "f8"),  # what significance may rest on besides the counts, or NaN
    ]
)


class Status(IntEnum):
    UNSEEN = 0
    TESTED = 1
    DECIDED_BY_TAIL_METHOD = 2
    CONSTANT = 3
    TOO_FEW_VALUES = 4
    NO_FEATURES = 5
    UNTESTABLE_WITHIN_SEX = 6


class Step(NamedTuple):
    """What one pass finds out about some tests."""

    describe: bool = False  # their status, statistic and effect
    estimate: bool = False  # the p-value of their embedded statistic
    stop: int = 0  # their exceedances, up to this resample
    combined: bool = False  # whether MGC's p-value comes from both permutations and the embedding

    def label(self, tests: int) -> str:
        if self.stop:
            return f"{tests:,} tests, to permutation {self.stop:,}"
        return f"{tests:,} tests" if self.describe else f"{tests:,} small p-values"


class SampleCounts(NamedTuple):
    """Of one test, or arrays for several."""

    items: Any
    n: Any
    nonzero: Any
    varied: Any


def set_status(records: Records, rows: Codes, counts: SampleCounts, fewest_items: int) -> None:
    records["n"][rows] = counts.n
    records["nonzero"][rows] = counts.nonzero
    records["varied"][rows] = counts.varied
    causes = [counts.items < fewest_items, counts.varied == 0]
    status = np.select(causes, [Status.TOO_FEW_VALUES, Status.CONSTANT], Status.TESTED)
    records["status"][rows] = status
    # A test with resamples comes from a checkpoint of format 1, which says whether it is open.
    records["open"][rows] |= (status == Status.TESTED) & (records["resamples"][rows] == 0)


def new_records(count: int) -> Records:
    records = np.zeros(count, RECORD)
    for field in ("statistic", "effect", "linear_pvalue", "log_bound", "log_estimate"):
        records[field] = np.nan
    return records


def were_tested(records: Records) -> NDArray[np.bool_]:
    status = records["status"]
    return np.asarray((status == Status.TESTED) | (status == Status.DECIDED_BY_TAIL_METHOD))
