"""Progress as text: a bar on a terminal, plain lines elsewhere, or one JSON object a line."""

import json
import shutil
from typing import Any, TextIO

from rpdask.graphs.events import Event
from rpdask.monitor.state import Phase, Run
from rpdask.monitor.wording import DELAYS, duration, figure, pace

SECONDS_BETWEEN_LINES = 10
_BAR_WIDTH = 16
_ERASE_LINE = "\r\x1b[K"


def print_json(stream: TextIO, event: Event) -> None:
    # JSON has no NaN or infinity: they become null.
    strict = json.loads(json.dumps(event, default=str), parse_constant=lambda name: None)
    print(json.dumps(strict), file=stream, flush=True)


class Terminal:
    def __init__(self, run: Run, stream: TextIO) -> None:
        self._run, self._stream = run, stream
        self._redraws = stream.isatty()
        self._shown: Phase | None = None
        self._shown_at = 0.0
        self._said: set[str] = set()

    def __call__(self, event: Event) -> None:
        match kind := event["kind"]:
            case "dashboard":
                self._say(f"dashboard: {event['url']}")
            case "step":
                self._close_phase()
                self._say(self._run.title.replace("→", "->"))
            case "phase" | "progress" | "phase_done":
                self._show_phase(event["time"])
            case "compiling" | "waiting" if kind not in self._said:
                self._say(DELAYS[kind])
            case "skipped":
                self._say(f"{event['step']} -> {event['output']}: unchanged, so skipped")
            case "resumed":
                self._close_phase()
                self._say(f"{_text(event['passes']):<9} done by an earlier run")
            case "retry":
                self._say(f"trying a task again after {event['error']}")
            case "result":
                self._close_phase()
                for name in (name for name in event if name not in ("kind", "time")):
                    self._say(f"{name.replace('_', ' ')}: {_text(event[name])}")
            case "end":
                self._close_phase()
                if self._run.status == "finished" and "result" not in self._said:
                    self._summarize()
        self._said.add(kind)

    def _show_phase(self, now: float) -> None:
        phase = self._run.phases[-1]
        is_new = phase is not self._shown
        if is_new:
            self._close_phase()
            self._shown = phase
        if self._redraws:
            self._draw_bar()
        elif is_new or (phase.running and now - self._shown_at >= SECONDS_BETWEEN_LINES):
            self._say(f"{phase.name:<9} {pace(phase)}")
            self._shown_at = now

    def _draw_bar(self) -> None:
        if phase := self._shown:
            bar = "#" * round(phase.share * _BAR_WIDTH)
            line = f"{phase.name:<9} [{bar:<{_BAR_WIDTH}}] {phase.share:4.0%} {pace(phase)}"
            if len(line) >= (columns := shutil.get_terminal_size().columns):
                line = line.replace(f"{phase.done:,} of {phase.rows:,} rows, ", "")
            # A line that wraps cannot be erased.
            print(_ERASE_LINE + line[: columns - 1], end="", file=self._stream, flush=True)

    def _close_phase(self) -> None:
        """A phase's last line waits until here, because another pass may continue the phase."""
        phase, self._shown = self._shown, None
        if phase:
            self._say(
                f"{phase.name:<9} " + ("stopped" if phase.running else f"done: {pace(phase)}")
            )

    def _summarize(self) -> None:
        if sizes := self._run.sizes:
            self._say(
                f"{len(sizes):,} clusters of {figure(min(sizes))} to {figure(max(sizes))} rows"
            )
        if self._run.phases:
            self._say(f"finished in {duration(sum(self._run.seconds.values()))}")

    def _say(self, line: str) -> None:
        # File and column names come from outside, and may hold a terminal's control codes.
        line = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
        print(_ERASE_LINE * self._redraws + line, file=self._stream, flush=True)
        if self._redraws:
            self._draw_bar()


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_text, value))
    return figure(value) if type(value) is int or isinstance(value, float) else str(value)
