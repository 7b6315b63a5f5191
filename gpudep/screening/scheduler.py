"""Runs tasks that share their setup: on threads, or on a Dask cluster."""

import pickle
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Generic, TypeVar

from gpudep.runtime import threads
from gpudep.runtime.devices import Execution, Place
from gpudep.runtime.extras import require
from gpudep.runtime.progress import progress_bar

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

THREADS_FEEDING_A_GPU = 4  # so that some read their blocks while another's is computed


class _Setup(Generic[Shared]):
    """What the tasks share. Each process has a copy, and prepares it once for each device."""

    def __init__(self, prepare: Callable[[Place], Shared]) -> None:
        self._prepare = prepare
        self._prepared: dict[str, Shared] = {}

    def run_task(
        self, task: Callable[[Shared, Item], Outcome], item: Item, execution: Execution
    ) -> Outcome:
        with execution.in_task() as place:
            shared = self._prepared.setdefault(str(place.device), self._prepare(place))
            return task(shared, item)


class Scheduler(Generic[Shared]):
    """`prepare` may be called for every task, so it should leave its work to cached properties."""

    def __init__(self, prepare: Callable[[Place], Shared], execution: Execution, client: Any):
        self._execution = execution
        self._client = client
        self._setup = _Setup(prepare)
        if client is None:
            return
        if not isinstance(client, require("distributed", "dask").Client):
            raise TypeError(f"client must be a distributed.Client, not {type(client).__name__}")
        # Unlike scattered data, a task's result is made again when its worker dies.
        # As bytes, the study passes through Dask's scheduler without its files being opened there.
        as_bytes = require("cloudpickle", "dask").dumps(self._setup)
        self._sent = client.submit(pickle.loads, as_bytes, pure=False)

    def run(
        self,
        task: Callable[[Shared, Item], Outcome],
        items: Sequence[Item],
        keep: Callable[[Item, Outcome], None],
        label: str | None = None,
    ) -> None:
        """Call `keep(item, task(shared, item))` for each item.

        The tasks run side by side, and may be run twice. `keep` runs for one item at a time, in
        any order.
        """
        run = self._on_threads if self._client is None else self._on_cluster
        with self._execution.on_host():
            run(task, items, keep, label)

    def _on_threads(self, task: Any, items: Sequence[Any], keep: Any, label: str | None) -> None:
        lock = threading.Lock()
        cores = threads.workers.get()
        if self._execution.names_a_gpu:
            threads.workers.set(min(cores, THREADS_FEEDING_A_GPU))

        def run(item: Any) -> None:
            own_cores = max(cores // threads.side_by_side.get(), 1)
            outcome = self._setup.run_task(task, item, replace(self._execution, workers=own_cores))
            with lock:
                keep(item, outcome)

        threads.spread(run, items, label)

    def _on_cluster(self, task: Any, items: Sequence[Any], keep: Any, label: str | None) -> None:
        client = self._client
        execution = replace(self._execution, workers=self._execution.workers or 1)
        futures = {
            client.submit(_Setup.run_task, self._sent, task, item, execution, pure=False): item
            for item in items
        }
        finished = require("distributed", "dask").as_completed(futures, loop=client.loop)
        try:
            with progress_bar(len(items), label) as advance:
                for future in finished:
                    keep(futures[future], future.result())
                    advance(1)
        finally:
            client.cancel(list(futures))
