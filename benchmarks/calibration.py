"""False-positive rates and power of the nulls that large samples get.

    python -m benchmarks.calibration rates --json calibration.json
    python -m benchmarks.calibration power --json calibration.json
    python -m benchmarks.calibration report --json calibration.json

`--tests`, `--data` and `--sizes` cut a table into pieces, which all append to the file. Pieces
with different `--seed`s are pooled. A cell gives the false-positive rate over the level, and
in brackets its upper 95% bound, with a * where that bound does not show the limit to hold.
It is drawn in up to five rounds, until its bounds show that.
"""

import argparse
import itertools
import json
import time
import warnings
from collections import defaultdict
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy import stats

import gpudep
from benchmarks.chi_square_tails import critical_values, print_row, statistic_of
from benchmarks.rotations import rotator
from gpudep.planning import mgc as mgc_rules
from gpudep.runtime.atomic import replacing

FORMAT = 1
LEVELS = np.array([0.5, 0.2, 0.05, 0.01, 0.001])
LIMITS = np.array([1.2, 1.2, 1.2, 1.5, 1.5])
RESAMPLES = 999
SIZES = [500, 5000, 20_000]
ROUNDS, STANDARD_ERRORS = 5, 2.122  # a one-sided 95% bound after five looks (Pocock, 1977)
# A first look only ends tests whose p-value is large, and would leave too few draws.
NO_FIRST_LOOK = patch.object(mgc_rules, "PLAINLY_LARGE", 1)

SHAPES = {
    "normal": lambda g, size: g.normal(size=size),
    "lognormal": lambda g, size: g.lognormal(size=size),
    "cauchy": lambda g, size: g.standard_cauchy(size=size),
    "counts": lambda g, size: g.negative_binomial(1, 0.1, size=size),
    "zeros": lambda g, size: g.lognormal(size=size) * (g.random(size) < 0.01),
}
DATA = [f"{shape}-{p}" for shape in (*SHAPES, "labels") for p in (1, 20)]
# (x, the part of y that follows it, noise over √n): a power near a half, where methods differ most.
ALTERNATIVES = {
    "linear": lambda z, t: (z, z, 0.35),
    "quadratic": lambda z, t: (z, z**2, 0.24),
    "spiral": lambda z, t: (t * np.cos(np.pi * t), t * np.sin(np.pi * t), 0.076),
}


def independent(data, n, g):
    """x and y of one shape, or for "labels" a normal x and classes of 90%, 9% and 1%."""
    shape, p = data.split("-")
    if shape == "labels":
        return g.normal(size=(n, int(p))), g.choice(list("abc"), n, p=[0.9, 0.09, 0.01])
    return SHAPES[shape](g, (n, int(p))), SHAPES[shape](g, (n, int(p)))


def rejections(statistics, reference):
    """(statistics, levels) chances that 999 draws from the reference give a p-value that small."""
    tail = 1 - np.searchsorted(np.sort(reference), statistics - 1e-12) / len(reference)
    return stats.binom.cdf(np.round(LEVELS * (RESAMPLES + 1)) - 1, RESAMPLES, tail[:, None])


def named(null, options):
    return {"null": null, "subsample_size": options.subsample_size if null == "subsample" else None}


def upper_bounds(rate, error, draws):
    return np.maximum(rate + STANDARD_ERRORS * error, 3 / draws) / LEVELS


def rounds(test, x, y, used, run, options, g):
    """After each round: every draw's chances of rejection, and the factor on their variance."""
    n, count = len(x), options.draws // ROUNDS
    shifts = options.device is None and used.method == ("grid" if test == "mgc" else "exact")
    if x.shape[1] == 1 and test != "mgc":  # sorting or ties make plain permutations cheaper
        shifts &= test == "hsic" and len(np.unique(x)) > n // 10

    def under(null, count):
        settings = {**named(null, options), "method": used.method, "n_resamples": int(count)}
        result = run(y, **settings)
        assert null != "auto" or result.null == used.null
        return result.null_distribution

    def permutations():
        if not shifts:
            return under("permutation", count)
        rotated = rotator(test, x, y)
        orders = ((g.permutation(n), g.permutation(n)) for _ in range(-(-count // n)))
        return np.concatenate([rotated(*pair) for pair in orders])[:count]

    truth, reference, rejected = np.empty(0), np.empty(0), np.empty((0, len(LEVELS)))
    drawn = options.reference
    while True:
        if options.whole:
            asked = {**named(options.null, options), "method": options.method}
            pvalues = np.array([run(g.permutation(y), **asked).pvalue for _ in range(count)])
            rejected = np.concatenate([rejected, pvalues[:, None] <= LEVELS])
            yield rejected, 1
        elif used.method == "blocks" or used.null.endswith("-permutation"):
            # These draws are exchangeable only within one call.
            with NO_FIRST_LOOK:
                values = under("auto", count * (1 + drawn))
            rejected = np.concatenate([rejected, rejections(values[:count], values[count:])])
            yield rejected, 1 + 1 / drawn
        elif used.null.startswith("chi2"):
            null = "bound" if used.null == "chi2" else "matched"
            critical = critical_values(null, statistic_of(x, y, test).limit_law, LEVELS)
            rejected = np.concatenate([rejected, permutations()[:, None] >= critical])
            yield rejected, 1
        else:
            truth = np.concatenate([truth, permutations()])
            reference = np.concatenate([reference, under(used.null, count * drawn)])
            yield rejections(truth, reference), 1 + 1 / drawn


def rates(test, data, n, options):
    """How often the test rejects over permutations of one data set."""
    g = np.random.default_rng([options.seed, n, DATA.index(data)])
    x, y = independent(data, n, g)
    run = partial(getattr(gpudep, test), x, device=options.device, rng=g, progress=False)
    asked = {**named(options.null, options), "method": options.method}
    used = run(y, **asked, n_resamples=RESAMPLES)
    for rejected, noise in itertools.islice(rounds(test, x, y, used, run, options, g), ROUNDS):
        rate, variance = rejected.mean(axis=0), rejected.var(axis=0) * noise / len(rejected)
        if (upper_bounds(rate, np.sqrt(variance), len(rejected)) <= LIMITS).all():
            break
    name = [used.method] * (used.method != "exact") + [used.null]
    name[-1] += f" of {options.subsample_size}" * bool(asked["subsample_size"])
    forced = " (forced)" * ((options.null, options.method) != ("auto", "auto"))
    return {
        "cell": [test, data, n, ", ".join(name + ["whole tests"] * options.whole) + forced],
        "draws": len(rejected),
        "rates": rate.tolist(),
        "variances": variance.tolist(),
    }


def power(alternative, n, options):
    """Rejections at 0.05. Samples differ only in their pairing, so one null serves them all."""
    g = np.random.default_rng([options.seed, n, len(alternative)])

    def sample():
        x, signal, noise = ALTERNATIVES[alternative](g.normal(size=n), g.uniform(0, 5, n))
        return x, signal + noise * np.sqrt(n) * g.normal(size=n)

    run = partial(gpudep.mgc, device=options.device, rng=g, progress=False)
    x, y = map(np.sort, sample())
    # One seed, so that the two permutation nulls share their Monte Carlo error.
    drawn = partial(run, x, y, n_resamples=4000, rng=options.seed)
    nulls = [
        ("exact", drawn(method="exact", null="permutation").null_distribution),
        ("grid", drawn(method="grid", null="permutation").null_distribution),
        ("grid", drawn(method="grid", **named("subsample", options)).null_distribution),
    ]
    rows, deadline = [], time.perf_counter() + options.seconds
    while not rows or (len(rows) < options.draws and time.perf_counter() < deadline):
        u, v = sample()
        paired = y[np.argsort(np.argsort(v))[np.argsort(u)]]
        found = {m: np.array([run(x, paired, method=m, null=None).statistic]) for m, _ in nulls[:2]}
        row = [rejections(found[method], null)[0, 2] for method, null in nulls]
        rows.append([*row, run(x, paired, method="blocks", n_resamples=199).pvalue <= 0.05])
    cell = ["power", alternative, n]
    return {"cell": cell, "draws": len(rows), "rates": np.mean(rows, axis=0).tolist()}


def pooled(records):
    """Each cell's draws, rates and standard errors."""
    cells = defaultdict(dict)
    for record in records:
        cells[tuple(record["cell"])][record["seed"]] = record
    for cell, by_seed in cells.items():
        draws = np.array([record["draws"] for record in by_seed.values()])
        share = draws / draws.sum()
        variances = share**2 @ [record.get("variances", [0]) for record in by_seed.values()]
        yield cell, draws.sum(), share @ [r["rates"] for r in by_seed.values()], np.sqrt(variances)


def print_cell(cell, draws, rate, error):
    if cell[0] == "power":
        print_row(cell[1], f"{cell[2]:,}", f"{draws:,}", *map("{:.3f}".format, rate))
        return
    test, data, n, name = cell
    upper = upper_bounds(rate, error, draws)
    marks = np.where(upper > LIMITS, "*", "")
    figures = map("{:.2f} ({:.2f}){}".format, rate / LEVELS, upper, marks)
    print_row(test, data.replace("-", ", ") + "-D", f"{n:,}", name, f"{draws:,}", *figures)


def report(records):
    cells = sorted(pooled(records), key=lambda row: row[0])
    headers = {
        False: ("test", "data", "n", "null", "draws", *LEVELS),
        True: ("alternative", "n", "samples", "exact", "grid", "grid, subsample", "blocks"),
    }
    for is_power, header in headers.items():
        if rows := [row for row in cells if (row[0][0] == "power") == is_power]:
            print()
            print_row(*header)
            print_row(*["---"] * len(header))
            for row in rows:
                print_cell(*row)


def stored(path):
    if path is None or not path.exists():
        return []
    content = json.loads(path.read_text())
    if content.get("format") != FORMAT:
        raise SystemExit(f"{path} is not a calibration file of format {FORMAT}")
    return content["records"]


def main(options):
    jobs = []
    if options.table == "rates":
        cells = itertools.product(options.tests, options.data, options.sizes or SIZES)
        jobs = [partial(rates, *cell) for cell in cells]
    elif options.table == "power":
        cells = itertools.product(options.alternatives, options.sizes or [4000])
        jobs = [partial(power, *cell) for cell in cells]
    stored(options.json)  # refuses another kind of file before any work
    for job in jobs:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*p-value")  # a forced null that fails its check
            record = {**job(options), "seed": options.seed}
        print_cell(*next(pooled([record])))
        if options.json:
            records = [*stored(options.json), record]
            with replacing(options.json) as file:
                file.write(json.dumps({"format": FORMAT, "records": records}).encode())
    if not jobs:
        report(stored(options.json))


def parser():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("table", choices=["rates", "power", "report"])
    add("--tests", nargs="+", choices=["mgc", "dcor", "hsic"], default=["mgc", "dcor", "hsic"])
    add("--data", nargs="+", choices=DATA, default=DATA)
    add("--sizes", nargs="+", type=int)
    add("--null", choices=["auto", "permutation", "chi2", "subsample"], default="auto")
    add("--method", choices=["auto", "exact", "grid", "blocks"], default="auto")
    add("--subsample-size", type=int)
    add("--alternatives", nargs="+", choices=ALTERNATIVES, default=ALTERNATIVES)
    add("--draws", type=int, default=100_000, help="at most this many for each cell")
    add("--reference", type=float, default=1.5, help="the null's own draws for each of those")
    add("--whole", action="store_true", help="make each draw a whole test")
    add("--seconds", type=float, default=30, help="about this long for each cell of power")
    add("--seed", type=int, default=0)
    add("--device")
    add("--json", type=Path)
    return parser


if __name__ == "__main__":
    main(parser().parse_args())
