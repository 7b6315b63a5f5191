"""MGC on large samples: the grid, the subsample null and the blocks."""

import numpy as np
import pytest

import gpudep
from benchmarks.conftest import best_seconds, in_new_process

# The dependence is plain, so that no null stops early.
SETUP = """
import numpy, gpudep
x, y = numpy.random.default_rng(0).normal(size=(2, {n}, 5))
y[:, 0] += x[:, 0] ** 2
for options in ({{"method": "blocks"}}, {{"method": "grid", "null": "subsample"}}):
    gpudep.mgc(x[:100], y[:100], n_resamples=9, **options)
"""
STEPS = [10, 30, 100, 300, 1000, 2000, 2001, 4000, 4001, 10_000, 30_000]


def sample(n):
    x, y = np.random.default_rng(0).normal(size=(2, n, 5))
    y[:, 0] += x[:, 0] ** 2
    return x, y


@pytest.mark.parametrize(
    ("n", "method", "target"),
    [
        (20_000, "grid", "8 s, 600 MB"),
        (100_000, "grid", "120 s, 1 GB"),
        (10**6, "blocks", "2 GB"),
    ],
)
def test_large_samples(row, n, method, target):
    call = f"gpudep.mgc(x, y, method={method!r}, rng=0)"
    seconds, megabytes = in_new_process(SETUP.format(n=n), call)
    work = f"MGC test, n = {n:,}, 5-D, {'all pairs' if method == 'grid' else method}"
    row(work, seconds, target=target, megabytes=megabytes)


def default_row(row, n, device, **notes):
    x, y = sample(n)
    used = {}

    def call():
        result = gpudep.mgc(x, y, rng=0, device=device)
        used.update(method=result.method, null=result.null)

    gpudep.mgc(x[:100], y[:100], method="grid", null="subsample", device=device)
    seconds = best_seconds(call)
    row(f"MGC test, n = {n:,}, 5-D, {used['method']}, {used['null']} null", seconds, **notes)


@pytest.mark.parametrize("n", STEPS)
def test_steps(row, n):
    default_row(row, n, "cpu")
