"""The file from which a killed screen resumes.

It is a NumPy archive of the records, and a JSON header that says which screen they belong to.
Format 1 had only permutation screens, and no covariates, kinship, sex or standardised y. Such a
file goes on as that screen, under the header's flag "begun in format 1".
"""

import json
import math
import os
import time
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from gpudep.primitives.shuffle import Seed
from gpudep.runtime.atomic import replacing
from gpudep.screening.design.study import Study
from gpudep.screening.engine.records import RECORD, Records, new_records
from gpudep.screening.function_digest import function_digest
from gpudep.screening.rounds import State

FORMAT = "gpudep screen checkpoint"
VERSION = 2
FROM_FORMAT_1 = "begun in format 1"
KEPT_OF_FORMAT_1 = ("open", "resamples", "reached")
SECONDS_BETWEEN_SAVES = 2.0
SAVING_SHARE = 0.05  # of the running time, at most
DIGEST_SECONDS = 5e-10  # for one sample's value of one feature, in packed or sparse data
LONGEST_UNSAVED_SECONDS = 30.0


class Checkpoint:
    """Without a `path`, nothing is saved.

    A `temporary` one is to be deleted after the screen, so a short screen need not write it, nor
    take the digest of its data.
    """

    def __init__(self, path: str | os.PathLike[str] | None, *, temporary: bool = False) -> None:
        self.path = Path(path or "")
        self._temporary = temporary
        self._earliest = math.inf if path is None else 0.0  # time of any save
        self._due = 0.0  # time of the next regular one
        self._header: dict[str, Any] = {}
        self._records: Records | None = None
        if path is None or not self.path.exists():
            return
        try:
            with self.path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                self._header = json.loads(str(archive["header"]))
                self._records = archive["records"]
            version = self._header[FORMAT]
            self._header.setdefault("kinship", None)
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise self._refusal("is not a checkpoint of a screen, or is damaged") from error
        if version not in (1, VERSION):
            raise self._refusal(f"is a checkpoint of format {version}, and this is {VERSION}")

    def _refusal(self, cause: str) -> ValueError:
        return ValueError(f"{self.path} {cause}. Delete it to start afresh, or name another file")

    @property
    def from_format_1(self) -> bool:
        return self._header.get(FORMAT) == 1 or bool(self._header.get(FROM_FORMAT_1))

    def start_again(self, study: Study, settings: dict[str, Any]) -> None:
        """Set aside a file of format 1 with strata or units, if it is this screen's."""
        self._check(study, settings)
        warnings.warn(
            f"{self.path} was begun by gpudep 0.1, whose statistic with strata or units was "
            "another. The screen starts again.",
            stacklevel=3,
        )
        self._header = {}
        self._records = None

    def _check(self, study: Study, settings: dict[str, Any]) -> dict[str, Any]:
        """All that identifies the screen, once it is known to match the file."""
        digests = {"functions": function_digest(study.measures), "inputs": study.fingerprint()}
        for name, value in (settings | digests).items():
            if self._header.get(name, value) != value:
                raise self._refusal(f"is the checkpoint of another screen: it differs in {name}")
        return settings | digests

    def resume(
        self, study: Study, settings: dict[str, Any], *, any_seed: bool
    ) -> tuple[State, Seed]:
        """The state and seed to go on from. With `any_seed`, a saved seed replaces the study's."""
        self._study = study
        state = State(new_records(len(study.names)))
        seed = study.seed
        if self._records is not None:
            settings = self._check(study, settings)
            seed = tuple(self._header["seed"])
            if seed != study.seed and not any_seed:
                raise self._refusal("is the checkpoint of another screen: it differs in seed")
            # Of format 1 the permutations' counts are kept. All else is quick to work out again.
            kept = RECORD.names if self._header[FORMAT] == VERSION else KEPT_OF_FORMAT_1
            for name in kept or ():
                state.records[name] = self._records[name]
            state.stop = self._header["stop"]
        elif self._temporary:
            cost = DIGEST_SECONDS * study.features.n_samples * study.features.n_features
            self._earliest = time.monotonic() + min(cost / SAVING_SHARE, LONGEST_UNSAVED_SECONDS)
        self._header = {FORMAT: VERSION, FROM_FORMAT_1: self.from_format_1, "seed": seed} | settings
        self.save(state)
        return state, seed

    def save(self, state: State, *, now: bool = False) -> None:
        if time.monotonic() < max(self._earliest, 0.0 if now else self._due):
            return
        if "inputs" not in self._header:
            self._header |= self._check(self._study, {})
        started = time.monotonic()
        with replacing(self.path) as file:
            header = json.dumps({**self._header, "stop": state.stop})
            np.savez(file, header=header, records=state.records)
        took = time.monotonic() - started
        self._due = started + max(SECONDS_BETWEEN_SAVES, took / SAVING_SHARE)
