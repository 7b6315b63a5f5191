import os

import numpy as np
import pandas as pd
import pytest

import gpudep
from gpudep.screening import shards

distributed = pytest.importorskip("distributed")


class DiesOnce(distributed.WorkerPlugin):
    """Ends the first worker that is about to run a block."""

    def __init__(self, marker):
        self.marker = marker

    def transition(self, key, start, finish, **_):
        if finish == "executing" and str(key).startswith("run_task") and not self.marker.exists():
            self.marker.touch()
            os._exit(1)


@pytest.mark.slow
def test_a_cluster_gives_the_same_table_even_if_a_worker_dies(tmp_path, monkeypatch, local_cluster):
    g = np.random.default_rng(0)
    y = g.integers(2, size=90).astype(bool)
    x = g.poisson(0.5 + y[:, None] * (np.arange(24) % 4 == 0), (90, 24))
    monkeypatch.setattr(shards, "BLOCK_BYTES", x.nbytes // 6)
    expected = gpudep.screen(x, y, rng=0)
    client = local_cluster(2, processes=True)
    client.register_plugin(DiesOnce(tmp_path / "died"))
    table = gpudep.screen(x, y, rng=0, client=client)
    assert (tmp_path / "died").exists()
    pd.testing.assert_frame_equal(table, expected, check_exact=True)
