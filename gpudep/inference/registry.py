"""The tests of independence, each described once.

`screen`, `pairwise`, `lagged`, `power` and the command line take their `test=` from `TESTS`. To add
a statistic:

1. Write a class in a module under `statistics/`. It is made as `Statistic` below says, from two
   dissimilarities, whose `block()` is the (n, n) matrix. It has the four members of
   `nulls.permutation.Permutable`. Its values are at most 1 in size, and large under dependence.
2. Add `"name": IndependenceTest("Title", TheClass)` to `TESTS`.

tests/inference/test_registry.py does this for Mantel's test. Its p-values come from permutations,
which keep to the strata, so the class may ignore `strata` at some cost in power. Its arrays are
CuPy's on a GPU. Covariates, `markers`, `screen_many` and `pairwise(fdr=)` need an embedding, so
they take only Dcor and HSIC.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.geometry.measure import Bandwidth, Kernel, Measure, Metric, measures
from gpudep.inference.distance_correlation import dcor, hsic
from gpudep.inference.graph_correlation import mgc
from gpudep.inference.pairing import Design, paired
from gpudep.inference.results import Result, null_fields
from gpudep.inputs.options import check_choice, check_count
from gpudep.nulls.permutation import NO_NULL, Permutable, permutation_null
from gpudep.nulls.resampling import RandomSource
from gpudep.planning.rules import ALWAYS_EXACT, ONLY_PERMUTATION, Plan, choose
from gpudep.runtime.devices import Execution
from gpudep.runtime.groups import Codes
from gpudep.statistics.dcor.statistic import DistanceCovariance
from gpudep.statistics.mgc.exact import exact_mgc
from gpudep.statistics.mgc.variable import MgcVariable


class Statistic(Protocol):
    """What prepares a pair's exact statistic. About `resamples` permutations will follow."""

    def __call__(
        self, x: Dissimilarity, y: Dissimilarity, *, strata: Codes | None, resamples: int
    ) -> Permutable: ...


@dataclass(frozen=True)
class IndependenceTest:
    """What the rest of the package needs to know of a test."""

    title: str  # as results print it
    statistic: Statistic
    fewest_samples: int = 4
    takes_kernel: bool = False
    default_kernel: str | None = None
    uses_ranks: bool = False  # whether the statistic ranks the distances
    is_dcor: bool = False  # whether it is Dcor of its dissimilarities, as an embedding gives it
    function: Callable[..., Result] | None = None  # its public function, if it has its own

    def measures(
        self, metric: Metric = "euclidean", kernel: Kernel = None, bandwidth: Bandwidth = None
    ) -> tuple[Measure, ...]:
        """How x's and y's samples are compared."""
        if kernel is None:
            kernel = self.default_kernel
        elif not self.takes_kernel:
            others = " and ".join(f'test="{name}"' for name in TESTS if TESTS[name].takes_kernel)
            raise ValueError(f"kernel applies to {others}, not to {self.title}")
        return measures(metric, kernel, bandwidth, for_ranks=self.uses_ranks)

    def run(self, x: Any, y: Any, **options: Any) -> Result:
        """Test x against y, with the keywords of the public function."""
        return (self.function or self._by_permutation)(x, y, **options)

    def _by_permutation(
        self,
        x: Any,
        y: Any,
        *,
        metric: Metric = "euclidean",
        kernel: Kernel = None,
        bandwidth: Bandwidth = None,
        null: str | None = "auto",
        n_resamples: int = 999,
        strata: Any = None,
        units: Any = None,
        nan_policy: str = "raise",
        rng: RandomSource = None,
        **execution: Any,
    ) -> Result:
        check_choice("null", null, ("auto", "permutation", None))
        resamples = check_count("n_resamples", n_resamples) if null else 0
        with paired(
            x,
            y,
            self.measures(metric, kernel, bandwidth),
            Design(strata, units, nan_policy, rng),
            Execution(**execution),
            fewest=self.fewest_samples,
            cpu_seconds=lambda n: 1e-9 * n * n * (1 + resamples),
        ) as pair:
            statistic = self.statistic(pair.x, pair.y, strata=pair.strata, resamples=resamples)
            drawn = permutation_null(statistic, pair.shuffles, resamples) if null else NO_NULL
            return Result(
                test=self.title,
                statistic=statistic.observed,
                method="exact",
                _plan=Plan(ALWAYS_EXACT, choose(ONLY_PERMUTATION, None, null)),
                **pair.sizes,
                **null_fields(drawn, pair.home),
            )


def _exact_mgc(
    x: Dissimilarity, y: Dissimilarity, *, strata: Codes | None, resamples: int
) -> Permutable:
    return exact_mgc(MgcVariable(x, strata), MgcVariable(y, strata))


TESTS = {
    "dcor": IndependenceTest("Dcor", DistanceCovariance, is_dcor=True, function=dcor),
    "hsic": IndependenceTest(
        "HSIC",
        DistanceCovariance,
        takes_kernel=True,
        default_kernel="gaussian",
        is_dcor=True,
        function=hsic,
    ),
    "mgc": IndependenceTest(
        "MGC", _exact_mgc, fewest_samples=5, takes_kernel=True, uses_ranks=True, function=mgc
    ),
}


def named_test(name: str) -> IndependenceTest:
    """The test that a caller's `test=` names."""
    check_choice("test", name, TESTS)
    return TESTS[name]
