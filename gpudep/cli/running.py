"""Where a command's work runs."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpudep.cli.destinations import check_outputs
from gpudep.runtime.devices import Execution
from gpudep.runtime.extras import require

CONNECT_SECONDS = 15


@contextmanager
def running(options: Namespace) -> Iterator[dict[str, Any]]:
    """Yield the keywords for the work. Outputs, GPU and cluster are tried before files are read."""
    check_outputs(options)
    keywords = {"device": options.device, "workers": options.workers, "progress": options.progress}
    address = options.scheduler
    if address is None:
        with Execution(**keywords).running((), cpu_seconds=0):
            yield keywords
        return
    is_file = address.endswith(".json") or Path(address).is_file()
    if is_file:
        Path(address).stat()  # Dask would wait for it to appear
    place = {"scheduler_file" if is_file else "address": address}
    try:
        client = require("distributed", "dask").Client(**place, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise OSError(f"cannot reach a Dask scheduler at {address}: {error}") from error
    with client, Execution(progress=options.progress).running((), cpu_seconds=0):
        yield {**keywords, "client": client}
