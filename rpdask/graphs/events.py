"""The one stream of events that a run emits and every display reads."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

Event = dict[str, Any]
Listener = Callable[[Event], None]

_listeners: ContextVar[tuple[Listener, ...]] = ContextVar("listeners", default=())


def emit(kind: str, **facts: Any) -> None:
    """Tell the listeners. Facts are plain Python values, as JSON holds them."""
    for listener in _listeners.get():
        listener({"kind": kind, "time": time.time(), **facts})


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listeners.set((*_listeners.get(), listener))
    try:
        yield
    finally:
        _listeners.reset(token)
