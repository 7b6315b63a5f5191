import pytest

from gpudep.planning.pairs import NULLS, Facts, as_one_product
from gpudep.planning.rules import choose


@pytest.mark.parametrize(
    ("facts", "null"),
    [
        (Facts(doubtful=2000, worst=10, items=900, degrees=899), "exact tail"),
        (Facts(doubtful=2001, worst=2000, items=900, degrees=899), "exact tail of the worst"),
        (Facts(doubtful=2001, worst=2001, items=900, degrees=899), "chi2"),
        (Facts(doubtful=500, worst=500, items=10**6, degrees=10**6), "exact tail"),
        (Facts(doubtful=501, worst=501, items=10**6, degrees=10**6), "chi2"),
        (Facts(doubtful=10**6, worst=10**6, items=40, degrees=29), "exact tail"),
        (Facts(doubtful=10**6, worst=10**6, items=40, degrees=30), "chi2"),
    ],
)
def test_exact_tails_are_taken_while_they_are_affordable(facts, null):
    assert choose(NULLS, facts).name == null


def test_many_short_columns_are_one_product_and_a_few_long_ones_are_not():
    assert as_one_product(500, 200, 200, kernel=False, on_gpu=False)
    assert not as_one_product(10_000, 8, 8, kernel=False, on_gpu=False)
