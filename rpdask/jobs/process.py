"""What a whole process needs around a job: a quick start, one-line errors, a quick exit."""

import gc
import logging
import os
import re
import signal
import sys
import warnings
from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any, NoReturn

from rpdask.graphs.events import Event, listening

INTERRUPTED = 128 + signal.SIGINT


class Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized"):  # What follows a misspelt flag may be a secret.
            message = re.sub(r"( --[a-z-]+)[ =].*", r"\1 ...", message, flags=re.DOTALL)
        self.exit(2, f"{self.prog}: {_one_line(message)} (see --help)\n")


def run_process(run: Callable[[Sequence[str]], int]) -> None:
    # Every task uses one BLAS thread, so the libraries need not start a pool as they load.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with _no_collection_until_work():
        status = run(sys.argv[1:])
    if status == INTERRUPTED:
        # A thread may still be in compiled code, which a normal exit would unload under it.
        os._exit(status)
    gc.freeze()
    sys.exit(status)


def _no_collection_until_work() -> AbstractContextManager[None]:
    """Imports make a million objects and little garbage, so the collector need never visit them."""

    def enable(event: Event) -> None:
        if event["kind"] == "phase" and not gc.isenabled():
            gc.freeze()
            gc.enable()

    gc.disable()
    return listening(enable)


def exit_status(program: str, work: Callable[[], None], debug: bool = False) -> int:
    """Do the work, with each warning and any error as one line on standard error."""

    def say(message: object) -> None:
        print(f"{program}: {_one_line(message)}", file=sys.stderr)

    def warn(message: Warning | str, *where: Any, **more: Any) -> None:
        say(f"warning: {message}")

    with warnings.catch_warnings(), ExitStack() as stack:
        if not debug:  # Failures arrive as exceptions, and logs would repeat them as tracebacks.
            stack.callback(logging.disable, logging.root.manager.disable)
            logging.disable()
        warnings.showwarning = warn
        try:
            work()
        except KeyboardInterrupt:
            say("interrupted")
            return INTERRUPTED
        except Exception as error:
            if debug:
                raise
            say(_explained(error))
            return 1
    return 0


def _one_line(message: object) -> str:
    """Without credentials, and without a terminal's control codes from a file or column name."""
    if "://" in (line := " ".join(str(message).split())):
        from rpdask.io.location import printable

        line = printable(line)
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def _explained(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, ValueError | OSError | RuntimeError | ImportError | MemoryError):
        return str(error) or type(error).__name__
    return f"{type(error).__name__}: {error} (--debug shows where)"
