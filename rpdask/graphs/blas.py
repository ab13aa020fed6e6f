"""One BLAS thread a task: tasks already fill the cores, and sums must not depend on threads."""

import sys
import threading
from functools import lru_cache

from threadpoolctl import ThreadpoolController


@lru_cache(maxsize=1)
def _libraries(modules_loaded: int) -> ThreadpoolController:
    """The search takes milliseconds, so it is repeated only after an import."""
    return ThreadpoolController().select(user_api="blas")


class _SharedLimit:
    """The limit is the whole process's, so the last thread to leave is the one to lift it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._before: dict[str, int] = {}
        # The threads that have set the limit since it was last lifted, and on how many libraries.
        self._set: set[tuple[threading.Thread, int]] = set()

    def __enter__(self) -> None:
        with self._lock:
            libraries = _libraries(len(sys.modules)).lib_controllers
            # By every thread, since some libraries keep a limit for each.
            if (setter := (threading.current_thread(), len(libraries))) not in self._set:
                for library in libraries:
                    self._before.setdefault(library.filepath, library.num_threads)
                _set_threads(dict.fromkeys(self._before, 1))
                self._set.add(setter)
            self._holders += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                _set_threads(self._before)
                self._before, self._set = {}, set()


def _set_threads(threads: dict[str, int]) -> None:
    libraries = _libraries(len(sys.modules))
    for library in libraries.lib_controllers:
        if library.filepath in threads:
            library.set_num_threads(threads[library.filepath])
    # threadpoolctl now ignores other threads' changes, until this thread leaves a limit's block.
    with libraries.limit(limits=None):
        pass


one_blas_thread = _SharedLimit()
