"""What is known so far about each test of a screen."""

from enum import IntEnum
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

Records: TypeAlias = NDArray[np.void]

RECORD = np.dtype(
    [
        ("status", "i1"),
        ("statistic", "f8"),
        ("n", "i8"),
        ("nonzero", "i8"),
        ("direction", "i4"),  # a sign, or the code of a label
        ("scale", "i8", 2),
        ("open", "?"),  # still being permuted
        ("resamples", "i8"),
        ("reached", "i8"),  # resamples whose statistic was at least the observed one
        ("log_bound", "f8"),  # a tail method's upper limit for the log p-value, or NaN
        ("log_estimate", "f8"),  # of a hit's p-value, or NaN
    ]
)


class Status(IntEnum):
    UNSEEN = 0
    TESTED = 1
    DECIDED_BY_TAIL_METHOD = 2
    CONSTANT = 3
    TOO_FEW_VALUES = 4
    NO_FEATURES = 5


def new_records(count: int) -> Records:
    records = np.zeros(count, RECORD)
    for field in ("statistic", "log_bound", "log_estimate"):
        records[field] = np.nan
    return records


def were_tested(records: Records) -> NDArray[np.bool_]:
    return np.isin(records["status"], (Status.TESTED, Status.DECIDED_BY_TAIL_METHOD))


class Tests(Protocol):
    """Some of a screen's tests, prepared for work. Each method fills in their records."""

    def permute(self, records: Records, stop: int) -> None:
        """Describe unseen tests, and count resamples up to number `stop` or until they close."""

    def bound(self, records: Records, floor: float) -> None:
        """Upper limits for the log p-values, which need not go below `floor`."""

    def estimate(self, records: Records) -> None:
        """Estimates of the log p-values."""


def count(records: Records, rows: Any, reaches: NDArray[np.bool_], enough: int) -> None:
    """Add the next resamples, (rows, resamples), and close a test at its `enough`-th exceedance."""
    before = records["reached"][rows]
    reached = before + np.count_nonzero(reaches, axis=1)
    used = np.full(len(reached), reaches.shape[1])
    closing = np.flatnonzero(reached >= enough)
    running = np.cumsum(reaches[closing], axis=1, dtype=np.int32)
    used[closing] = 1 + np.argmax(running >= (enough - before[closing, None]), axis=1)
    records["resamples"][rows] += used
    records["reached"][rows] = np.minimum(reached, enough)
    records["open"][rows] = reached < enough
