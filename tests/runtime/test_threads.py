import threading
import time

import pytest

from gpudep.runtime import threads
from gpudep.runtime.devices import Execution


@pytest.fixture(params=[1, 3])
def workers(request):
    with Execution(workers=request.param).running((), 0):
        yield request.param


def test_every_worker_takes_part_and_outcomes_keep_their_order(workers):
    together = threading.Barrier(workers, timeout=30)

    def square(item):
        together.wait()
        return item * item

    assert threads.spread(square, range(9)) == [item * item for item in range(9)]


def test_a_failure_is_raised_and_stops_the_tasks_under_way(workers):
    started = []

    def task(item):
        started.append(item)
        if item == 0:
            raise KeyboardInterrupt
        for _ in range(3000):
            threads.stop_if_failed()
            time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt):
        threads.spread(task, range(100))
    assert len(started) <= workers
