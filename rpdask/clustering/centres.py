"""Centres in the forms that labelling needs."""

import threading
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from rpdask.clustering.frame import Frame
from rpdask.clustering.nearest import Nearest, two_nearest
from rpdask.clustering.screens import TRIAL_ROWS, Screen, most_directions, screening_pays
from rpdask.graphs.blas import one_blas_thread

# Finding the centres' directions costs about as much as ranking this many rows for each.
_ROWS_FOR_A_DIRECTION = 8


class Centres:
    """Each form is made on first use, in the process that needs it."""

    def __init__(self, centres: np.ndarray, cosine: bool) -> None:
        frame = Frame.around(centres, cosine)
        self.__setstate__({"given": np.array(centres, order="C"), "frame": frame})

    def __getstate__(self) -> dict[str, Any]:
        return {"given": self.given, "frame": self.frame}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.given, self.frame = state["given"], state["frame"]
        self._rows_seen, self._trial = 0, threading.Lock()
        self._narrow: Screen | None = None

    @cached_property
    def exact(self) -> np.ndarray:
        return self.given.astype(np.float64)

    @cached_property
    def columns(self) -> np.ndarray:
        return np.ascontiguousarray(self.exact.T)

    def rank(self, points: np.ndarray, norms: np.ndarray) -> Nearest:
        """In standard coordinates. A second distance may be overstated unless it is a near tie.

        Each way of ranking takes the points that the cheaper one before it gave up on.
        """
        ids, distances = found = Nearest.empty(len(points))
        done, norms = 0, np.fmax(norms, 0)
        for screen in self._screens(points):
            done += screen.rank(points[done:], norms[done:], (ids[done:], distances[done:]))
            if done == len(points):
                return found
        centres, lengths = self._standard
        ids[done:], distances[done:] = two_nearest(points[done:], centres, norms=lengths)
        return found

    def _screens(self, points: np.ndarray) -> Iterator[Screen]:
        if not screening_pays(*self.given.shape):
            return
        self._rows_seen += len(points)
        is_due = self._rows_seen >= _ROWS_FOR_A_DIRECTION * most_directions(*self.given.shape)
        # Never released, so there is one trial, and other threads go on without its result.
        if is_due and len(points) >= TRIAL_ROWS and self._trial.acquire(blocking=False):
            with one_blas_thread:
                self._narrow = Screen.narrow(*self._standard, points)
        if self._narrow:
            yield self._narrow
        yield self._whole

    @cached_property
    def _standard(self) -> tuple[np.ndarray, np.ndarray]:
        return self.frame.narrowed(self.given)

    @cached_property
    def _whole(self) -> Screen:
        return Screen(*self._standard)
