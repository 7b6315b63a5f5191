import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpudep
from gpudep.screening import checkpoint, rounds, shards

G = np.random.default_rng(0)
Y = G.integers(2, size=90).astype(bool)
X = G.poisson(0.5 + 2 * Y[:, None] * (np.arange(12) % 4 == 0), (90, 12))


@pytest.mark.parametrize(
    ("null", "steps"),
    [("auto", {"describe"}), ("permutation", {"describe", "permute", "estimate"})],
)
def test_a_screen_resumes_from_every_block_to_the_same_table(null, steps, tmp_path, monkeypatch):
    monkeypatch.setattr(rounds, "MOST_RESAMPLES", 1024)
    options, path = {"fdr": 0.001, "null": null, "workers": 1}, tmp_path / "state"
    monkeypatch.setattr(shards, "BLOCK_BYTES", X.nbytes // 6)
    expected = gpudep.screen(X, Y, rng=5, **options)
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(checkpoint, "SAVING_SHARE", np.inf)
    run_block, calls = shards.run_block, []

    def every_other(engines, item):
        step = item[1].step
        calls.append("describe" if step.describe else "permute" if step.stop else "estimate")
        if len(calls) % 2 == 0:
            raise KeyboardInterrupt
        return run_block(engines, item)

    monkeypatch.setattr(shards, "run_block", every_other)
    table = None
    while table is None and len(calls) < 99:
        try:  # without a seed, the checkpoint's own is used
            table = gpudep.screen(X, Y, rng=None if calls else 5, checkpoint=path, **options)
        except KeyboardInterrupt:
            continue
    assert set(calls) == steps
    pd.testing.assert_frame_equal(table, expected, check_exact=True)


def test_a_screen_resumes_in_the_round_in_which_it_was_saved(tmp_path, monkeypatch):
    g = np.random.default_rng(1)
    x = g.normal(size=(90, 40)) + Y[:, None] * np.linspace(0, 1, 40)
    monkeypatch.setattr(shards, "BLOCK_BYTES", x.nbytes // 4)
    saved = []

    def save_and_copy(self, state, *, now=False, save=checkpoint.Checkpoint.save):
        save(self, state, now=True)
        if state.stop > rounds.FIRST_ROUND:
            saved.append(self.path.read_bytes())

    path = tmp_path / "state"
    options = {"fdr": 0.01, "null": "permutation", "rng": 0, "workers": 1, "checkpoint": path}
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint.Checkpoint, "save", save_and_copy)
        expected = gpudep.screen(x, Y, **options)
    assert len(saved) > 4
    for content in saved:
        path.write_bytes(content)
        pd.testing.assert_frame_equal(gpudep.screen(x, Y, **options), expected, check_exact=True)


def test_a_block_leaves_its_input_alone_so_that_it_can_be_run_again(monkeypatch):
    run_block = shards.run_block

    def checked(engines, item):
        before = item[1].records.tobytes()
        updated = run_block(engines, item)
        assert item[1].records.tobytes() == before != updated.tobytes()
        return updated

    monkeypatch.setattr(shards, "run_block", checked)
    assert gpudep.screen(X, Y, null="permutation", rng=0)["significant"].any()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"features": X[::-1]}, "inputs"),
        ({"y": np.roll(Y, 1)}, "inputs"),
        ({"strata": np.arange(90) % 2}, "inputs"),
        ({"covariates": np.arange(90)}, "inputs"),
        ({"null": "permutation"}, "null"),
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
    monkeypatch.setattr(checkpoint, "VERSION", 3)
    with pytest.raises(ValueError, match="format 2"):
        gpudep.screen(X, Y, checkpoint=path)
    for content in (path.read_bytes()[:200], b"gene,value\n"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a checkpoint"):
            gpudep.screen(X, Y, checkpoint=path)
        assert path.read_bytes() == content


def released(name, tmp_path):
    """A checkpoint that a release left in mid-run, and the arguments of its screen."""
    g = np.random.RandomState(0)
    y = np.arange(90) % 3 == 0
    x = g.poisson(0.5 + 0.9 * y[:, None] * (np.arange(12) % 4 == 0), (90, 12)).astype(float)
    x[::7, 1::3] = np.nan
    path = shutil.copy(Path(__file__).with_name("checkpoints") / name, tmp_path)
    return {"features": x, "y": y, "fdr": 0.01, "checkpoint": path}


def test_a_checkpoint_of_format_1_finishes_as_the_permutation_screen_that_it_was(tmp_path):
    arguments = released("version1.checkpoint", tmp_path)
    expected = pd.read_csv(Path(__file__).with_name("checkpoints") / "version1_finished.csv")
    same = ["statistic", "pvalue_bound", "significant", "n_resamples"]
    for _ in range(2):  # the second time, from the file that the first has migrated
        table = gpudep.screen(**arguments).reset_index()
        pd.testing.assert_frame_equal(table[same], expected[same])


def test_a_checkpoint_of_format_1_with_strata_starts_again(tmp_path):
    arguments = released("version1_strata.checkpoint", tmp_path) | {"rng": 5}
    with pytest.raises(ValueError, match="differs in inputs"):
        gpudep.screen(**arguments, strata=np.arange(90) % 5)
    arguments["strata"] = np.arange(90) % 2
    with pytest.warns(UserWarning, match="starts again"):
        table = gpudep.screen(**arguments)
    pd.testing.assert_frame_equal(table, gpudep.screen(**arguments | {"checkpoint": None}))


def test_a_stored_checkpoint_of_format_2_goes_on_from_its_records(tmp_path):
    """It was stopped after its first six features, whose statistics were then set to 0.5."""
    arguments = released("version2.checkpoint", tmp_path) | {"covariates": np.arange(90) % 4}
    table = gpudep.screen(**arguments)
    afresh = gpudep.screen(**arguments | {"checkpoint": None, "rng": 5})
    assert table["statistic"][:6].tolist() == [0.5] * 6
    np.testing.assert_allclose(table["statistic"][6:], afresh["statistic"][6:])


POWER = 1.0


def powered(points, power=None):
    return np.abs(points - points.T) ** (power or POWER)


def test_a_metric_that_cannot_be_identified_is_refused(tmp_path, monkeypatch):
    path = tmp_path / "state"
    for metric in (lambda u, v: abs(u - v).sum(), partial(powered, power=0.5)):
        with pytest.raises(ValueError, match="a checkpoint cannot tell"):
            gpudep.screen(X, Y, metric=metric, checkpoint=path)
    first = gpudep.screen(X, Y, metric=powered, checkpoint=path)
    pd.testing.assert_frame_equal(gpudep.screen(X, Y, metric=powered, checkpoint=path), first)
    monkeypatch.setitem(globals(), "POWER", 0.5)
    with pytest.raises(ValueError, match="differs in functions"):
        gpudep.screen(X, Y, metric=powered, checkpoint=path)
