"""The CUDA path, beside the array-API path on the same card, the CPU, and dcor on CuPy arrays.

    pytest benchmarks/test_gpu.py --rows=gpu.json

Every GPU time is taken before any comparison, and the rows with a target come first. Work that
would be slow is scaled from a smaller size, which its row names. Nothing starts after `LAST_START`.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pytest

import gpudep
from benchmarks.conftest import best_seconds
from benchmarks.scaling import scaled_seconds
from benchmarks.test_screen import CELLS, GENES, PLANTED, counts, phenotype, phenotypes
from gpudep.runtime.threads import usable_cores

pytestmark = pytest.mark.cuda
LAST_START = time.monotonic() + 300
NAMES = {"dcor": "Dcor", "hsic": "HSIC", "mgc": "MGC"}
MOST_FOR_DCOR = 20_000  # samples; it holds several n x n matrices
ROWS = {}


@dataclass(frozen=True)
class Work:
    """`prepare(size)` gives the call, which takes `device`. The last of `sizes` is the whole."""

    title: str
    prepare: Callable
    sizes: tuple[int, ...]
    unit: str
    limit: str  # "bandwidth" or "arithmetic"
    least: Callable  # of the size and the result: the bytes or operations that cannot be avoided
    exponent: int = 1
    target: str = ""
    with_dcor: Callable | None = None

    def timed(self, prepare, enough, sizes=None):
        """(seconds, the size that was run, and a remark if that is not the whole)"""
        whole = self.sizes[-1]
        seconds, size = scaled_seconds(prepare, sizes or self.sizes, whole, self.exponent, enough)
        return seconds, size, f"scaled from {size:,} {self.unit}" * (size < whole)


@cache
def sample(n, p, kind="normal"):
    return getattr(np.random.default_rng(n + p), kind)(size=(2, n, p))


def on_cupy(function, n, p, **options):
    import cupy

    x, y = map(cupy.asarray, sample(n, p))
    return lambda: float(getattr(found := function(x, y, **options), "statistic", found))


def permutations(test, n, p, kind="normal", target=""):
    def prepare(count):
        options = {"null": "permutation", "method": "exact", "n_resamples": count, "rng": 0}
        return partial(getattr(gpudep, test), *sample(n, p, kind), **options)

    def with_dcor(count):
        from dcor.independence import distance_covariance_test

        return on_cupy(distance_covariance_test, n, p, num_resamples=count)

    title = f"{NAMES[test]}, 999 permutations, n = {n:,}, {p}-D {kind}"
    work = partial(Work, prepare=prepare, sizes=(1, 4, 16, 64, 256, 999), target=target)
    work = partial(work, unit="permutations")
    if test == "mgc":  # one 8-byte word of y per ordered pair and permutation
        title += ", every scale"
        return work(title, limit="bandwidth", least=lambda count, _: 8 * n * n * (count + 1))
    peer = with_dcor if test == "dcor" else None
    return work(title, limit="arithmetic", least=lambda count, _: n * n * count, with_dcor=peer)


def large(title, test, n, p, *, steps, target="", **options):
    """A test whose cost is its pairs: each takes a multiply-add per column, and one more."""
    exponent = 1 if p == 1 or options["method"] == "blocks" else 2

    def prepare(size):
        x, y = sample(size, p).copy()
        y[:, 0] += x[:, 0] ** 2  # plain dependence, so that no null stops early
        return partial(getattr(gpudep, test), x, y, rng=0, **options)

    def with_dcor(size):
        from dcor import u_distance_correlation_sqr

        return on_cupy(u_distance_correlation_sqr, size, p)

    return Work(
        title.format(f"n = {n:,}, {p}-D"),
        prepare,
        tuple(n >> step * 2 // exponent for step in reversed(range(steps))),
        "samples",
        *(
            ("arithmetic", lambda size, _: size * size * (2 * p + 1))
            if exponent == 2
            else ("bandwidth", lambda size, _: 16 * size * p)
        ),
        exponent,
        target,
        with_dcor if test == "dcor" and exponent == 2 else None,
    )


def screen(target):
    def prepare(genes):
        y = phenotype(phenotypes(CELLS, 10)[PLANTED], "labels")
        return partial(gpudep.screen, counts()[:, :genes], y, rng=0)

    def additions(_, table):
        return float(table["nonzero"].astype(float) @ table["n_resamples"])

    title = f"screen, {GENES:,} genes x {CELLS:,} cells, 10 labels, {PLANTED} planted"
    sizes = tuple(GENES >> shift for shift in (6, 4, 2, 0))
    return Work(title, prepare, sizes, "genes", "arithmetic", additions, target=target)


ALL_PAIRS = partial(large, "MGC test, {}, all pairs", "mgc", method="grid")
EXACT = partial(large, "Dcor test, {}, exact statistic", "dcor", method="exact")
ALONE = partial(large, "Dcor statistic, {}", "dcor", method="exact", null=None)
WORKS = {
    "mgc-1000": permutations("mgc", 1000, 3, target="25 ms"),
    "mgc-10000": permutations("mgc", 10_000, 3, target="3 s"),
    "mgc-100000": ALL_PAIRS(100_000, 5, steps=5, target="3 s"),
    "dcor-10000": permutations("dcor", 10_000, 10, target="0.2 s, 10x dcor"),
    "hsic-10000": permutations("hsic", 10_000, 10, target="0.2 s"),
    "dcor-1000000": EXACT(10**6, 10, steps=8, target="5 s, 10x dcor"),
    "screen": screen("10 s"),
    "dcor-statistic": ALONE(20_000, 10, steps=3, target="10x dcor"),
    **{f"mgc-{n}": permutations("mgc", n, 3) for n in (100, 300, 3000)},
    "mgc-skewed": permutations("mgc", 1000, 3, "lognormal"),
    "mgc-blocks": large("MGC test, {}, blocks", "mgc", 10**6, 5, steps=4, method="blocks"),
    "dcor-1000": permutations("dcor", 1000, 10),
    "dcor-line": EXACT(10**6, 1, steps=2),
}
EVERY_WORK = pytest.mark.parametrize("name", WORKS)


@cache
def rates():
    """The card's bytes per second in a large copy, and float64 operations in a matrix product."""
    import cupy

    def best(step):
        def ten():
            for _ in range(10):
                step()
            cupy.cuda.get_current_stream().synchronize()

        return min(best_seconds(ten, 0.1) for _ in range(2)) / 10

    (source, target), square = cupy.ones((2, 1 << 26)), cupy.ones((4096, 4096))
    return {
        "bandwidth": 2 * source.nbytes / best(lambda: cupy.copyto(target, source)),
        "arithmetic": 2 * len(square) ** 3 / best(lambda: square @ square),
    }


@pytest.fixture(autouse=True)
def in_time_and_with_an_empty_pool():
    if time.monotonic() > LAST_START:
        pytest.skip("out of time: choose the rest with -k")
    pytest.importorskip("cupy").get_default_memory_pool().free_all_blocks()


@EVERY_WORK
def test_on_the_gpu(row, benchmark, name):
    work, results = WORKS[name], {}

    def prepare(size):
        call = work.prepare(size)
        return lambda: results.update({size: call(device="cuda")})

    seconds, size, remark = work.timed(prepare, 5.0, work.sizes[-3:])
    least = work.least(size, results[size]) * (work.sizes[-1] / size) ** work.exponent
    share = f"{100 * least / rates()[work.limit] / seconds:.2g}% of {work.limit}"
    null = {"null": results[size].null or ""} if work.unit == "samples" else {}
    title = ", ".join(filter(None, (work.title, remark)))
    row(title, seconds, target=work.target, of_the_limit=share, **null)
    ROWS[name] = benchmark.extra_info


def compare(name, peer, prepare, sizes=None):
    if name not in ROWS:
        pytest.skip("this work has no time on the GPU")
    seconds, _, remark = WORKS[name].timed(prepare, 0.7, sizes)
    ROWS[name]["peers"][f"{peer}, {remark}," if remark else peer] = seconds


@pytest.mark.parametrize(
    ("name", "peer"),
    [
        (name, peer)
        for name, work in WORKS.items()
        for peer in ("cpu", "array-api", *["dcor"] * (work.with_dcor is not None))
    ],
)
def test_beside(name, peer):
    work, cores = WORKS[name], usable_cores()
    if peer == "cpu":
        sizes = work.sizes
        if work.unit == "permutations":  # fewer would leave cores idle
            sizes = [size for size in sizes if size >= min(cores, sizes[-2])]
        compare(name, f"{cores} CPU cores", work.prepare, sizes)
    elif peer == "array-api":
        with gpudep.array_api_only():
            compare(name, "array-API path", lambda size: partial(work.prepare(size), device="cuda"))
    else:
        pytest.importorskip("dcor")
        sizes = [size for size in work.sizes if size <= MOST_FOR_DCOR]
        compare(name, "dcor on CuPy", work.with_dcor, sizes)
