import numpy as np
import pytest

from gpudep.statistics.blocks import Blocks


@pytest.mark.parametrize(("n", "most"), [(5, 10), (100, 10), (1003, 64)])
def test_every_sample_is_in_one_block_of_nearly_equal_size(n, most):
    blocks = Blocks.of(n, most)
    sizes = np.bincount(blocks.codes)
    assert sorted(blocks.order) == list(range(n))
    assert sizes.max() <= most and np.ptp(sizes) <= 1
    for block, size in enumerate(sizes):
        members = blocks.members(block)
        assert (blocks.codes[members] == block).all()
        assert blocks.places[members].tolist() == list(range(size))


def test_each_block_spans_the_range_of_sorted_rows():
    assert all(np.ptp(row) > 9000 for row in Blocks.of(10_000, 200).order.reshape(-1, 200))


def test_matched_pairs_stay_together_and_large_strata_change_nothing():
    pairs, halves = np.arange(10_000) // 2, np.arange(10_000) % 2
    crossed = Blocks.of(10_000, 100, pairs).crossed(pairs)
    assert (crossed[::2] == crossed[1::2]).mean() > 0.98
    assert (Blocks.of(10_000, 100, halves).order == Blocks.of(10_000, 100).order).all()
