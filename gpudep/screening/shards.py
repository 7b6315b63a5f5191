"""Runs a step of a screen on blocks of tests: on threads, or on a Dask cluster."""

import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpudep.inference.registry import named_test
from gpudep.runtime import threads
from gpudep.runtime.devices import Execution
from gpudep.runtime.extras import require
from gpudep.runtime.groups import Codes
from gpudep.runtime.progress import progress_bar
from gpudep.screening.checkpoint import Checkpoint
from gpudep.screening.design.parts import Part
from gpudep.screening.engine.block import Engines, is_sortable, run_block
from gpudep.screening.engine.records import Records
from gpudep.screening.rounds import State, Step

BLOCK_BYTES = 64 << 20  # as stored
FEWEST_BLOCKS = 16  # of a large screen, for the workers to share
SMALLEST_BLOCK = 256  # of sorted features. In fewer, the time goes to Python
SLOW_BLOCK = 16  # the smallest, of tests that take milliseconds each
THREADS_FEEDING_A_GPU = 4  # so that some read their blocks while another's is computed
CUDA_FACTOR = 4  # a block takes about a thousand launches, however small it is

Block = tuple[int, Codes]  # a part's number, and some of its tests


def _blocks(parts: list[Part], step: Step, chosen: NDArray[np.bool_], factor: int) -> list[Block]:
    """They do not depend on the workers, so every split of the work rounds alike."""
    found = []
    for number, part in enumerate(parts):
        study = part.study
        tests = part.tests[chosen[part.tests]]
        width = max(len(part.tests) // FEWEST_BLOCKS + 1, SMALLEST_BLOCK)
        if step.kind != "describe":
            width = SMALLEST_BLOCK
        if not (is_sortable(study) and named_test(study.test).is_dcor):
            width = min(max(len(part.tests) // (8 * FEWEST_BLOCKS), SLOW_BLOCK), SMALLEST_BLOCK)
        width = min(width, int(BLOCK_BYTES / max(study.features.bytes_per_feature, 1)))
        found += [(number, tests[span]) for span in threads.spans(len(tests), factor * width)]
    return found


def _label(step: Step, tests: int) -> str:
    if step.kind == "estimate":
        return f"{tests:,} small p-values"
    return f"{tests:,} tests" + (f", to permutation {step.stop:,}" if step.stop else "")


@contextmanager
def runner(
    parts: list[Part],
    state: State,
    execution: Execution,
    client: Any,
    file: Checkpoint | None,
    engines: Engines | None = None,
) -> Iterator[Callable[[Step, NDArray[np.bool_]], None]]:
    """Yield the function that runs a step."""
    records = state.records
    engines = engines or Engines(parts)

    def keep(block: Block, updated: Records) -> None:
        records[block[1]] = updated
        if file is not None:
            file.save(state)

    def run(step: Step, chosen: NDArray[np.bool_]) -> None:
        if chosen.any():
            blocks = _blocks(parts, step, chosen, CUDA_FACTOR if execution.names_a_gpu else 1)
            label = _label(step, int(chosen.sum()))
            spread(run_block, blocks, lambda block: (step, *block, records[block[1]]), keep, label)

    with spreader(engines, execution, client) as spread:
        yield run


@contextmanager
def spreader(shared: Any, execution: Execution, client: Any) -> Iterator[Callable[..., None]]:
    """Yield `spread(task, items, arguments, keep, label)`.

    For each item it calls `keep(item, task(shared, execution, *arguments(item)))`. The tasks run
    side by side, and `keep` runs for one at a time, in any order.
    """
    lock = threading.Lock()

    def on_threads(task: Any, items: Sequence[Any], arguments: Any, keep: Any, label: str) -> None:
        def run(item: Any) -> None:
            share = cores if execution.names_a_gpu else threads.workers.get()
            mine = replace(execution, workers=max(share // threads.side_by_side.get(), 1))
            outcome = task(shared, mine, *arguments(item))
            with lock:
                keep(item, outcome)

        threads.spread(run, items, label)

    def on_cluster(task: Any, items: Sequence[Any], arguments: Any, keep: Any, label: str) -> None:
        mine = replace(execution, workers=execution.workers or 1)
        futures = {
            client.submit(task, sent, mine, *arguments(item), pure=False): item for item in items
        }
        try:
            with progress_bar(len(items), label) as advance:
                for future in distributed.as_completed(futures, loop=client.loop):
                    keep(futures[future], future.result())
                    advance(1)
        finally:
            client.cancel(list(futures))

    if client is not None:
        distributed = require("distributed", "dask")
        if not isinstance(client, distributed.Client):
            raise TypeError(f"client must be a distributed.Client, not {type(client).__name__}")
        # Unlike scattered data, a task's result is made again when its worker dies.
        # As bytes, the study passes through the scheduler without its files being opened there.
        as_bytes = require("cloudpickle", "dask").dumps(shared)
        sent = client.submit(pickle.loads, as_bytes, pure=False)
    with execution.on_host():
        cores = threads.workers.get()
        if execution.names_a_gpu:
            threads.workers.set(min(cores, THREADS_FEEDING_A_GPU))
        yield on_threads if client is None else on_cluster
