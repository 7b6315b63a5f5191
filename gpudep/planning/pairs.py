"""How `screen_many` and `pairwise` find their p-values and statistics."""

from typing import NamedTuple

from gpudep.planning.rules import Rule, always

MOST_LISTED = 10_000  # pairs, up to which `pairwise` keeps and lists every one
KEPT_NULL_PAIRS = 1 << 18  # how many pairs a search keeps by chance, besides the hits
# Only a promising pair can get an exact tail. Its p-value by the formula is between these two,
FAR_P = 1e-8
LARGE_P = 0.15
PROMISING = 30  # and at most this many times the largest hit's. The formula errs by less
# How far the formula may overstate log p, where a few samples decide a pair.
ERROR = 0.4
LARGE_ERROR = 1.0
TAIL_STEPS = 2_000_000  # exact tails times (items + 100): about 15 s on one core
FEWEST_TAILS = 500  # that are always affordable
FEW_DEGREES = 30  # of freedom. With fewer, p-values are too coarse for the formula to be safe


class Facts(NamedTuple):
    doubtful: int  # promising pairs beyond ERROR
    worst: int  # those beyond LARGE_ERROR
    items: int  # samples, or units if there are any
    degrees: int  # of freedom, after the regression

    @property
    def affordable(self) -> float:
        return max(TAIL_STEPS / (self.items + 100), FEWEST_TAILS)


NULLS: tuple[Rule[Facts], ...] = (
    Rule(
        "exact tail",
        f"the promising pairs whose log p may be {ERROR} too large are at most {TAIL_STEPS:,} / "
        f"(n + 100) or {FEWEST_TAILS}, or there are fewer than {FEW_DEGREES} degrees of freedom",
        lambda facts: facts.doubtful <= facts.affordable or facts.degrees < FEW_DEGREES,
        "all other pairs keep the chi-square",
    ),
    Rule(
        "exact tail of the worst",
        f"those whose log p may be {LARGE_ERROR} too large are that few",
        lambda facts: facts.worst <= facts.affordable,
        "the others keep the chi-square, and may be up to 3 times too large",
    ),
    Rule(
        "chi2",
        "hits are then so many that erring on the safe side loses few of them",
        always,
        "p-values may be several times too large, and a note says so",
    ),
)


def as_one_product(n: int, rows: int, columns: int, *, kernel: bool, on_gpu: bool) -> bool:
    """Whether a matrix of exact statistics is less work as one product than a row at a time.

    The work is in the steps of `dcor_work`. Both ways give the same statistics.
    """
    pairs = rows * columns
    # For each two samples: an entry of every column, and a term of every pair at the speed of BLAS.
    product = n * n * (9 * (rows + columns) + 0.03 * pairs)
    # A row is prepared as a screen's y. A pair then takes a pass over its sorted samples.
    each_pair = (12_000 + 270 * n) * (10 if kernel else 1)
    by_rows = 6e6 * rows + pairs * each_pair
    return product < by_rows * (50 if on_gpu else 1)  # a GPU gains far more on the product
