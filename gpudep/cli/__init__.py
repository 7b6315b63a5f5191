"""The `gpudep` command. Each subcommand is a module with a `run`, imported only when chosen.

Start at markers.py, the shortest that has every step: running.py checks the outputs and the device,
choosing.py reads the data, design.py its variables, and printing.py shows the result.
"""

import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from gpudep.cli.arguments import parse

FAILED = 1
INTERRUPTED = 128 + signal.SIGINT


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code. Wrong usage exits with 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name never stops the summary
    options = parse(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            if options.data or options.file:
                import_module("gpudep.io")  # first, since it names the extra if that is missing
            import_module(f"gpudep.cli.{options.command.replace('-', '_')}").run(options)
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`; Python would complain again when it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except KeyboardInterrupt as interrupt:
        _say("interrupted", interrupt)
        return INTERRUPTED
    except Exception as error:
        if options.debug:
            raise
        _say(f"error: {_explain(error)}", error)
        return FAILED
    return 0


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return f"out of memory. {error}".strip()
    if isinstance(error, ImportError | OSError | RuntimeError | ValueError):
        return str(error)
    return f"{type(error).__name__}: {error}. This is a fault in gpudep: --debug shows where"


def _say(message: str, cause: BaseException | None = None) -> None:
    print(f"gpudep: {message}", *getattr(cause, "__notes__", ()), sep="\n", file=sys.stderr)
