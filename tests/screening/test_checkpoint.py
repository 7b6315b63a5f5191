import numpy as np
import pandas as pd
import pytest

import gpudep
from gpudep.screening import checkpoint, rounds, shards

G = np.random.default_rng(0)
Y = G.integers(2, size=90).astype(bool)
X = G.poisson(0.5 + 2 * Y[:, None] * (np.arange(12) % 4 == 0), (90, 12))


def test_a_screen_resumes_from_every_block_to_the_same_table(tmp_path, monkeypatch):
    monkeypatch.setattr(rounds, "MOST_RESAMPLES", 1024)
    options, path = {"fdr": 0.001, "workers": 1}, tmp_path / "state"
    expected = gpudep.screen(X, Y, rng=5, **options)
    monkeypatch.setattr(shards, "BLOCK_BYTES", X.nbytes // 6)
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(checkpoint, "SAVING_SHARE", np.inf)
    run_block, calls = shards.run_block, []

    def every_other(*arguments):
        calls.append(arguments[2].kind)
        if len(calls) % 2 == 0:
            raise KeyboardInterrupt
        return run_block(*arguments)

    monkeypatch.setattr(shards, "run_block", every_other)
    table = None
    while table is None and len(calls) < 99:
        try:  # without a seed, the checkpoint's own is used
            table = gpudep.screen(X, Y, rng=None if calls else 5, checkpoint=path, **options)
        except KeyboardInterrupt:
            continue
    assert set(calls) == {"permute", "bound", "estimate"}
    pd.testing.assert_frame_equal(table, expected, check_exact=True)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"features": X[::-1]}, "inputs"),
        ({"y": np.roll(Y, 1)}, "inputs"),
        ({"strata": np.arange(90) % 2}, "inputs"),
        ({"rng": 1}, "seed"),
        ({"fdr": 0.1}, "fdr"),
        ({"test": "hsic"}, "test"),
    ],
)
def test_the_checkpoint_of_another_screen_is_refused_and_kept(tmp_path, change, cause):
    arguments = {"features": X, "y": Y, "rng": 0, "checkpoint": tmp_path / "state"}
    gpudep.screen(**arguments)
    saved = (tmp_path / "state").read_bytes()
    with pytest.raises(ValueError, match=f"differs in {cause}"):
        gpudep.screen(**arguments | change)
    assert (tmp_path / "state").read_bytes() == saved


def test_other_files_and_formats_are_refused(tmp_path, monkeypatch):
    path = tmp_path / "state"
    gpudep.screen(X, Y, checkpoint=path)
    monkeypatch.setattr(checkpoint, "VERSION", 2)
    with pytest.raises(ValueError, match="format 1"):
        gpudep.screen(X, Y, checkpoint=path)
    for content in (path.read_bytes()[:200], b"gene,value\n"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a checkpoint"):
            gpudep.screen(X, Y, checkpoint=path)
        assert path.read_bytes() == content
