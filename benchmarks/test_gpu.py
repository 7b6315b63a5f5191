"""The CUDA path, beside the array-API path on the same card, the CPU, and dcor on CuPy arrays.

    pytest benchmarks/test_gpu.py --rows=gpu.json

Every GPU time is taken before any comparison, and the rows with a target come first. Work that
would be slow is scaled from a smaller size, which its row names. Nothing starts after `LAST_START`.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from scipy import sparse

import gpudep
from benchmarks.conftest import best_seconds
from benchmarks.scaling import scaled_seconds
from gpudep.runtime.threads import usable_cores

pytestmark = pytest.mark.cuda
LAST_START = time.monotonic() + 420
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
    exponent = 1 if p == 1 or options.get("method") in (None, "blocks") else 2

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


@cache
def scratch():
    return TemporaryDirectory()


def bed(snps, people):
    """The path of a .bed file with frequencies from 5% to 50%. Its SNPs are 500, shifted."""
    g, path = np.random.default_rng(0), Path(scratch().name, "people.bed")
    calls = np.uint8([3, 2, 0])[g.binomial(2, g.uniform(0.05, 0.5, (500, 1)), (500, people))]
    packed = sum(calls[:, i::4] << 2 * i for i in range(4))
    with path.open("wb") as file:
        file.write(bytes([0x6C, 0x1B, 1]))
        for shift, start in enumerate(range(0, snps, 500)):
            file.write(np.roll(packed[: snps - start], shift, axis=1).tobytes())
    path.with_suffix(".fam").write_text("".join(f"p{i} p{i} 0 0 0 -9\n" for i in range(people)))
    path.with_suffix(".bim").write_text("".join(f"1\trs{i}\t0\t{i}\tA\tC\n" for i in range(snps)))
    return path


def counts(genes, cells):
    """Cells by genes, with 5% of the counts above zero."""
    g, each = np.random.default_rng(0), cells // 20
    rows = g.integers(20, size=(genes, each), dtype=np.int32)
    rows += 20 * np.arange(each, dtype=np.int32)
    values = np.ceil(g.standard_exponential(genes * each, dtype=np.float32) + np.float32(1e-6))
    starts = each * np.arange(genes + 1, dtype=np.int32)
    return sparse.csc_array((values, rows.ravel(), starts), shape=(cells, genes))


def by_features(title, prepare, whole, unit, limit, least, target, exponent=1):
    sizes = tuple(whole >> shift // exponent for shift in (8, 6, 4, 2, 0))
    title = title.format(f"{whole:,} {unit}")
    return Work(title, prepare, sizes, unit, limit, lambda size, _: least(size), exponent, target)


def genome(snps, people, target):
    def prepare(size):
        path, columns = bed(size, people), np.random.default_rng(1).normal(size=(people, 13))
        options = {"covariates": columns[:, 1:], "kinship": None, "rng": 0}
        y = columns.sum(axis=1)
        return lambda **on: gpudep.screen(gpudep.io.read_features(path), y, **options, **on)

    title = f"screen, {{}} x {people:,} people, 12 covariates, from a cached .bed"
    return by_features(title, prepare, snps, "SNPs", "bandwidth", lambda k: k * people / 4, target)


def many(snps, phenotypes, people, target):
    def prepare(size):
        ys = np.random.default_rng(1).normal(size=(people, phenotypes))
        return partial(gpudep.screen_many, gpudep.io.read_features(bed(size, people)), ys, rng=0)

    title = f"screen_many, {{}} x {phenotypes:,} phenotypes x {people:,} people"
    each = 2 * phenotypes * people
    return by_features(title, prepare, snps, "SNPs", "arithmetic", lambda k: k * each, target)


def by_group(name, genes, cells, groups, target=""):
    def prepare(size):
        labels = np.random.default_rng(1).integers(groups, size=cells).astype(str)
        return partial(getattr(gpudep, name), counts(size, cells), labels, rng=0)

    title = f"{name}, {{}} x {cells:,} cells, 5% non-zero, {groups} groups"
    each = 8 * cells / 20
    return by_features(title, prepare, genes, "genes", "bandwidth", lambda k: k * each, target)


def pairs(genes, cells, target):
    def prepare(size):
        return partial(gpudep.pairwise, counts(size, cells), fdr=0.05, rng=0)

    title = f"all pairs of {{}} x {cells:,} cells, with p-values"
    return by_features(
        title, prepare, genes, "genes", "arithmetic", lambda k: k * k * cells, target, exponent=2
    )


ALL_PAIRS = partial(large, "MGC test, {}, all pairs", "mgc", method="grid")
EXACT = partial(large, "Dcor test, {}, exact statistic", "dcor", method="exact")
ALONE = partial(large, "Dcor statistic, {}", "dcor", method="exact", null=None)
WORKS = {
    "smallest": permutations("mgc", 20, 1, target="2 ms"),
    "mgc-1000": permutations("mgc", 1000, 3, target="12 ms"),
    "mgc-10000": permutations("mgc", 10_000, 3, target="2 s"),
    "mgc-100000": ALL_PAIRS(100_000, 5, steps=5, target="1.5 s"),
    "dcor-default": large("Dcor test, {}", "dcor", 10**6, 10, steps=3, target="0.2 s"),
    "dcor-exact": EXACT(10**6, 10, steps=8, target="5 s, 10x dcor"),
    "genome": genome(10**6, 50_000, target="15 s"),
    "many": many(100_000, 20_000, 1000, target="10 s"),
    "markers": by_group("markers", 20_000, 10**6, 30, target="10 s"),
    "pairs": pairs(20_000, 5000, target="10 s"),
    "dcor-10000": permutations("dcor", 10_000, 10, target="0.2 s, 10x dcor"),
    "hsic-10000": permutations("hsic", 10_000, 10, target="0.2 s"),
    "dcor-statistic": ALONE(20_000, 10, steps=3, target="10x dcor"),
    "screen": by_group("screen", 20_000, 100_000, 10),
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
        if peer == "cpu" or work.unit in ("permutations", "samples")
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
