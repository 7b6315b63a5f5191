"""The file from which a killed screen resumes."""

import json
import os
import time
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from gpudep.primitives.shuffle import Seed
from gpudep.runtime.atomic import replacing
from gpudep.screening.rounds import State

FORMAT, VERSION = "gpudep screen checkpoint", 1
SECONDS_BETWEEN_SAVES = 2.0
SAVING_SHARE = 0.05  # of the running time, at most


class Checkpoint:
    """A NumPy archive of the records, and a JSON header that says which screen they belong to."""

    def __init__(self, path: str | os.PathLike[str], settings: dict[str, Any], seed: Seed) -> None:
        self.path, self.settings, self.seed = Path(path), settings, seed
        self._due = 0.0

    def _refusal(self, cause: str) -> ValueError:
        return ValueError(f"{self.path} {cause}. Delete it to start afresh, or name another file")

    def load(self, *, any_seed: bool) -> State | None:
        """The saved state, if there is one. With `any_seed`, its seed becomes this screen's."""
        if not self.path.exists():
            return None
        try:
            with self.path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                header, records = json.loads(str(archive["header"])), archive["records"]
            version = header[FORMAT]
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise self._refusal("is not a checkpoint of a screen, or is damaged") from error
        if version != VERSION:
            raise self._refusal(f"is a checkpoint of format {version}, and this is {VERSION}")
        other = [name for name, value in self.settings.items() if header[name] != value]
        if not any_seed and tuple(header["seed"]) != self.seed:
            other.append("seed")
        if other:
            raise self._refusal(f"is the checkpoint of another screen: it differs in {other[0]}")
        self.seed = tuple(header["seed"])
        return State(records, header["stop"])

    def save(self, state: State, *, now: bool = False) -> None:
        started = time.monotonic()
        if now or started >= self._due:
            header = {FORMAT: VERSION, **self.settings, "seed": self.seed, "stop": state.stop}
            with replacing(self.path) as file:
                np.savez(file, header=json.dumps(header), records=state.records)
            took = time.monotonic() - started
            self._due = started + max(SECONDS_BETWEEN_SAVES, took / SAVING_SHARE)
