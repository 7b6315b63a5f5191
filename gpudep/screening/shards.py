"""Runs a step of a screen on blocks of tests: on threads, or on a Dask cluster."""

import math
import pickle
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpudep.nulls.resampling import Codes
from gpudep.runtime import threads
from gpudep.runtime.devices import Execution
from gpudep.runtime.extras import require
from gpudep.runtime.progress import progress_bar
from gpudep.screening.by_unit import ByUnit
from gpudep.screening.chained import Chained
from gpudep.screening.checkpoint import Checkpoint
from gpudep.screening.one_by_one import OneByOne
from gpudep.screening.plan import Plan
from gpudep.screening.records import Records, Tests
from gpudep.screening.rounds import State, Step
from gpudep.screening.study import Study

BLOCK_BYTES = 48 << 20  # as stored
MOST_VALUES = 1 << 23  # in a dense block
MOST_ONE_BY_ONE = 64
THREADS_FEEDING_A_GPU = 8


def _on_host(plan: Plan, step: Step) -> bool:
    """Whether the step works on sorted features or small tables, which never leave the host."""
    return plan.chained and not (step.kind == "permute" and step.limit)


def _take(step: Step, tests: Tests, records: Records) -> Records:
    if step.kind == "permute":
        tests.permute(records, int(step.limit))
    elif step.kind == "bound":
        tests.bound(records, step.limit)
    else:
        tests.estimate(records)
    return records


def run_block(
    plan: Plan, execution: Execution, step: Step, tests: Codes, records: Records
) -> Records:
    """The records of `tests` after `step`. It has no side effect, so it can be run again."""
    records = records.copy()
    if _on_host(plan, step):
        execution = replace(execution, device="cpu")
    # On a cluster, "auto" takes any GPU.
    with execution.running((), math.inf) as place, threads.serial_blas():
        singly = np.ones(len(tests), dtype=bool)
        if plan.chained:
            together = (Chained if plan.study.units is None else ByUnit)(plan, tests, place)
            _take(step, together, records)
            singly = together.left
        if singly.any():
            records[singly] = _take(step, OneByOne(plan, tests[singly], place), records[singly])
    return records


def _blocks(plan: Plan, step: Step, tests: Codes, workers: int) -> list[Codes]:
    features = plan.study.features
    width = BLOCK_BYTES / max(features.bytes_per_feature, 1)
    if not features.sparse:
        width = min(width, MOST_VALUES / features.n_samples)
    # Tests that take milliseconds each go in small blocks, to share the work and to be saved.
    if not plan.chained or (step.kind != "permute" and plan.study.units is not None):
        width = min(width, MOST_ONE_BY_ONE, len(tests) / (4 * workers))
    count = int(np.ceil(len(tests) / max(width, 1)))
    # Each block draws the round's permutations anew, so few tests are not worth dividing.
    if step.kind != "permute" or len(tests) > 256 * workers:
        count = workers * -(-count // workers)
    return np.array_split(tests, min(count, len(tests)))


def _label(step: Step, tests: int) -> str:
    if step.kind != "permute":
        return f"{tests:,} small p-values"
    return f"{tests:,} tests" + (f", to permutation {step.limit:,}" if step.limit else "")


@contextmanager
def runner(
    study: Study, state: State, execution: Execution, client: Any, file: Checkpoint | None
) -> Iterator[Callable[[Step, NDArray[np.bool_]], None]]:
    """Yield the function that runs a step."""
    lock, records, plan = threading.Lock(), state.records, Plan(study)
    each = replace(execution, progress=False)

    def keep(tests: Codes, updated: Records) -> None:
        with lock:
            records[tests] = updated
            if file is not None:
                file.save(state)

    def on_threads(step: Step, tests: Codes) -> None:
        def run(block: Codes) -> None:
            mine = replace(each, workers=threads.workers.get())
            keep(block, run_block(plan, mine, step, block, records[block]))

        count = threads.workers.get()
        if execution.device != "cpu" and not _on_host(plan, step):
            count = min(count, THREADS_FEEDING_A_GPU if plan.chained else 1)
        token = threads.workers.set(count)
        try:
            threads.spread(run, _blocks(plan, step, tests, count), _label(step, len(tests)))
        finally:
            threads.workers.reset(token)

    def on_cluster(step: Step, tests: Codes) -> None:
        blocks = _blocks(plan, step, tests, max(1, sum(client.nthreads().values())))
        mine = replace(each, workers=execution.workers or 1)
        futures = {
            client.submit(run_block, shared, mine, step, block, records[block], pure=False): block
            for block in blocks
        }
        try:
            with progress_bar(len(blocks), _label(step, len(tests))) as advance:
                for future in distributed.as_completed(futures, loop=client.loop):
                    keep(futures[future], future.result())
                    advance(1)
        finally:
            client.cancel(list(futures))

    def run(step: Step, chosen: NDArray[np.bool_]) -> None:
        if chosen.any():
            (on_threads if client is None else on_cluster)(step, np.flatnonzero(chosen))

    if client is not None:
        distributed = require("distributed", "dask")
        if not isinstance(client, distributed.Client):
            raise TypeError(f"client must be a distributed.Client, not {type(client).__name__}")
        # Unlike scattered data, a task's result is made again when its worker dies.
        # As bytes, the study passes through the scheduler without its files being opened there.
        shared = client.submit(pickle.loads, require("cloudpickle", "dask").dumps(plan), pure=False)
    with replace(execution, device="cpu").running((), 0.0):
        yield run
