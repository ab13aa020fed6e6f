"""The one stream of events that a run emits and every display reads."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

Event = dict[str, Any]
Listener = Callable[[Event], None]

_listeners: ContextVar[tuple[Listener, ...]] = ContextVar("listeners", default=())


def emit(kind: str, **facts: Any) -> None:
    """Tell the listeners, also from inside a task. They get plain values, as JSON holds them."""
    for listener in _listeners.get():
        listener({"kind": kind, "time": time.time(), **{k: _plain(v) for k, v in facts.items()}})


def _plain(fact: Any) -> Any:
    """Dask refuses an event that holds a NumPy number, and the task that sent it would fail."""
    if isinstance(fact, list):
        return list(map(_plain, fact))
    return fact.tolist() if hasattr(fact, "tolist") else fact


def listeners() -> tuple[Listener, ...]:
    return _listeners.get()


def listening(listener: Listener) -> AbstractContextManager[None]:
    """Add a listener. It may be called from any thread, one call at a time, and must not block."""
    return heard_by(*_listeners.get(), listener)


def heard_by(*only: Listener) -> AbstractContextManager[None]:
    return setting(_listeners, only)


@contextmanager
def setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
