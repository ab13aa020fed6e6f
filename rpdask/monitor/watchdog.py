"""The clock of the live displays, which also notices when a run stands still."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event as Flag
from threading import Thread
from typing import Any

from rpdask.graphs.events import Listener
from rpdask.graphs.internals import last_heartbeats
from rpdask.monitor.state import Run

TICK_SECONDS = 0.5
# Longer than the pauses of a busy but healthy process, such as those for imports.
STALL_SECONDS = 4
# Blocks take unequal times, so a phase may be silent for this many times its longest silence.
_PATIENCE = 4


@contextmanager
def watched(run: Run, client: Any, tell: Listener) -> Iterator[None]:
    """`tell` gets a "tick" twice a second, and any "waiting", "stalled" or "recovered"."""
    ended, watchdog = Flag(), _Watchdog(run, client, tell)

    def keep_time() -> None:
        while not ended.wait(TICK_SECONDS):
            watchdog.tick()

    Thread(target=keep_time, name="rpdask-watchdog", daemon=True).start()
    try:
        yield
    finally:
        ended.set()


class _Watchdog:
    """Silences are counted in ticks, so that a pause of this process is blamed on no worker."""

    def __init__(self, run: Run, client: Any, tell: Listener) -> None:
        self._run, self._client, self._listener = run, client, tell
        self._ticked_at = time.time()
        self._halt: str | None = None
        self._position: Any = None
        self._heartbeats: Any = None
        # Seconds without progress, the most so far in this phase, and without a heartbeat.
        self._silence = self._longest_silence = self._unheard = 0.0

    def tick(self) -> None:
        if (pause := time.time() - self._ticked_at) > STALL_SECONDS:
            self._tell("recovered", seconds=pause)
        silence, halt = self._silence, self._diagnose()
        if halt and halt != self._run.delay:
            self._tell(halt)
        elif self._halt and not halt:
            self._tell("recovered", seconds=silence)
            self._silence = 0
        self._halt, self._ticked_at = halt, time.time()
        self._tell("tick")

    def _diagnose(self) -> str | None:
        phase = self._run.phase
        if not phase or not phase.running:
            return None
        if (position := (phase, phase.done, phase.rounds)) != self._position:
            if not self._position or self._position[0] is not phase:
                self._longest_silence = phase.worked
            elif not self._halt:
                self._longest_silence = max(self._longest_silence, self._silence)
            self._position, self._silence, self._unheard = position, 0, 0
            return None
        self._silence += TICK_SECONDS
        if self._client:
            heartbeats = last_heartbeats(self._client, timeout=TICK_SECONDS)
            if heartbeats == {} or (heartbeats is None and self._halt == "waiting"):
                return "waiting"
            is_new = heartbeats and heartbeats != self._heartbeats
            self._unheard = 0 if is_new else self._unheard + TICK_SECONDS
            self._heartbeats = heartbeats or self._heartbeats
        # Before the first block and after the last, nothing says how long a silence may be.
        is_reading = 0 < phase.done < phase.rows and self._run.delay != "compiling"
        patience = max(STALL_SECONDS, _PATIENCE * self._longest_silence)
        is_late = is_reading and self._silence > patience
        return "stalled" if is_late or self._unheard > STALL_SECONDS else None

    def _tell(self, kind: str, **facts: Any) -> None:
        self._listener({"kind": kind, "time": time.time(), **facts})
