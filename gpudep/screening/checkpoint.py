"""The file from which a killed screen resumes.

It is a NumPy archive of the records, and a JSON header that says which screen they belong to.
Format 1 had only permutation screens, and no covariates, kinship, sex or standardised y. Such a
file goes on as that screen, under the header's flag "begun in format 1".
"""

import hashlib
import inspect
import json
import os
import time
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from gpudep.geometry.measure import Measure
from gpudep.primitives.shuffle import Seed
from gpudep.runtime.atomic import replacing
from gpudep.screening.design.study import Study
from gpudep.screening.engine.records import Records, new_records
from gpudep.screening.rounds import State

FORMAT = "gpudep screen checkpoint"
VERSION = 2
FROM_FORMAT_1 = "begun in format 1"
SECONDS_BETWEEN_SAVES = 2.0
SAVING_SHARE = 0.05  # of the running time, at most
DIGEST_SECONDS = 5e-10  # for one sample's value of one feature, in packed or sparse data
LONGEST_UNSAVED_SECONDS = 30.0


class Checkpoint:
    """A `temporary` one is to be deleted after the screen, so a short screen need not write it."""

    def __init__(self, path: str | os.PathLike[str], *, temporary: bool = False) -> None:
        self.path = Path(path)
        self._temporary = temporary
        self._unwritten: tuple[Study, float] | None = None  # and when it becomes worth writing
        self._due = 0.0
        self._header: dict[str, Any] = {}
        self._records: Records | None = None
        if not self.path.exists():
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
        digests = {"functions": _functions(study.measures), "inputs": study.fingerprint()}
        for name, value in (settings | digests).items():
            if self._header.get(name, value) != value:
                raise self._refusal(f"is the checkpoint of another screen: it differs in {name}")
        return settings | digests

    def resume(
        self, study: Study, settings: dict[str, Any], *, any_seed: bool
    ) -> tuple[State, Seed]:
        """The state and seed to go on from. With `any_seed`, a saved seed replaces the study's."""
        if self._temporary and self._records is None:
            cost = DIGEST_SECONDS * study.features.n_samples * study.features.n_features
            wait = min(cost / SAVING_SHARE, LONGEST_UNSAVED_SECONDS)
            self._unwritten = study, time.monotonic() + wait
        else:
            settings = self._check(study, settings)
        state = State(new_records(len(study.names)))
        seed = study.seed
        if self._records is not None:
            seed = tuple(self._header["seed"])
            if seed != study.seed and not any_seed:
                raise self._refusal("is the checkpoint of another screen: it differs in seed")
            current = self._header[FORMAT] == VERSION
            state = State(
                self._records if current else _from_format_1(self._records), self._header["stop"]
            )
        self._header = {
            FORMAT: VERSION,
            FROM_FORMAT_1: self.from_format_1,
            **settings,
            "seed": seed,
        }
        self.save(state)
        return state, seed

    def save(self, state: State, *, now: bool = False) -> None:
        if self._unwritten is not None:
            study, worthwhile = self._unwritten
            if time.monotonic() < worthwhile:
                return
            self._header |= self._check(study, {})
            self._unwritten = None
        started = time.monotonic()
        if now or started >= self._due:
            with replacing(self.path) as file:
                header = json.dumps({**self._header, "stop": state.stop})
                np.savez(file, header=header, records=state.records)
            took = time.monotonic() - started
            self._due = started + max(SECONDS_BETWEEN_SAVES, took / SAVING_SHARE)


def _from_format_1(old: Records) -> Records:
    """The permutations' counts are kept. All else is quick to work out again."""
    records = new_records(len(old))
    for name in ("open", "resamples", "reached"):
        records[name] = old[name]
    return records


def _functions(measures: Sequence[Measure]) -> str:
    """A digest of the metrics that are functions."""
    functions = [measure.metric for measure in measures if callable(measure.metric)]
    return hashlib.sha256(repr([_identity(f, set()) for f in functions]).encode()).hexdigest()


def _identity(value: Any, seen: set[int]) -> Any:
    """What a function computes: its code, and the constants and functions that it refers to."""
    if isinstance(value, str | bytes | int | float | complex | np.generic | None):
        return value
    if isinstance(value, tuple | list):
        return [_identity(item, seen) for item in value]
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, ModuleType | np.ufunc):
        return value.__name__
    named = inspect.isroutine(value) or inspect.isclass(value)
    if named and not inspect.ismethod(value) and "<" not in value.__qualname__:
        name = value.__module__, value.__qualname__
        if not isinstance(value, FunctionType) or id(value) in seen or _is_installed(value):
            return name
        seen.add(id(value))
        used = [value.__globals__[n] for n in _names(value.__code__) if n in value.__globals__]
        defaults = [value.__defaults__, sorted((value.__kwdefaults__ or {}).items())]
        return name, _code(value.__code__), _identity([used, defaults], seen)
    raise ValueError(
        f"a checkpoint cannot tell {getattr(value, '__qualname__', type(value).__name__)} from "
        "another like it. As a metric, pass a name or a function defined with def at the top of "
        "a module, which refers only to numbers, arrays, modules and other such functions"
    )


def _is_installed(function: FunctionType) -> bool:
    return bool({"site-packages", "dist-packages"} & set(Path(function.__code__.co_filename).parts))


def _names(code: CodeType) -> list[str]:
    inner = [name for c in code.co_consts if isinstance(c, CodeType) for name in _names(c)]
    return [*code.co_names, *inner]


def _code(code: CodeType) -> Any:
    constants = [_code(c) if isinstance(c, CodeType) else c for c in code.co_consts]
    return code.co_code, code.co_names, constants
