import time

import pytest

from gpudep.runtime.devices import Execution
from gpudep.screening.scheduler import Scheduler


def fail_first(folder, number):
    """Each task leaves a file, and the first to start fails."""
    is_first = not any(folder.iterdir())
    (folder / str(number)).touch()
    if is_first:
        raise ValueError("a bad block")
    time.sleep(0.05)


def test_a_failed_task_stops_the_rest_on_a_cluster(tmp_path_factory, local_cluster):
    folder = tmp_path_factory.mktemp("started")
    client = local_cluster(1)
    scheduler = Scheduler(lambda place: folder, Execution(), client)
    # A notebook keeps the traceback, and with it the futures.
    with pytest.raises(ValueError, match="a bad block") as kept:
        scheduler.run(fail_first, range(100), lambda item, outcome: None)
    while any(client.processing().values()):
        time.sleep(0.05)
    assert len(list(folder.iterdir())) < 100, kept
