"""Progress as text: plain lines for a log, with a bar under them on a terminal, or JSON."""

import json
from typing import Any, TextIO

from rpdask.graphs.events import Event
from rpdask.monitor.state import HALTS, Phase, Run
from rpdask.monitor.wording import DELAYS, duration, figure, pace

SECONDS_BETWEEN_LINES = 10


def print_json(stream: TextIO, event: Event) -> None:
    if event["kind"] == "tick":
        return
    # JSON has no NaN or infinity: they become null.
    strict = json.loads(json.dumps(event, default=str), parse_constant=lambda name: None)
    print(json.dumps(strict), file=stream, flush=True)


class Terminal:
    def __init__(self, run: Run, stream: TextIO) -> None:
        self._run, self._stream = run, stream
        self._bar = _new_bar(stream) if stream.isatty() else None
        self._shown: Phase | None = None
        self._shown_at = 0.0
        self._said: set[str] = set()

    def __call__(self, event: Event) -> None:
        if (kind := event["kind"]) in ("step", "resumed", "result", "end"):
            self._close_phase()
        match kind:
            case "dashboard":
                self._say(f"dashboard: {event['url']}")
            case "step":
                self._say(self._run.title.replace("→", "->"))
            case "phase" | "progress" | "phase_done":
                self._show_phase(self._run.phases[-1], event["time"])
            case "tick" if self._shown:
                self._show_phase(self._shown, event["time"])
            case "compiling" | "waiting" | "stalled" if kind not in self._said:
                self._say(DELAYS[kind])
            case "recovered":
                self._said -= set(HALTS)
                self._say(f"going on, after {duration(event['seconds'])} without progress")
            case "skipped":
                self._say(f"{event['step']} -> {event['output']}: unchanged, so skipped")
            case "resumed":
                self._say(f"{_text(event['passes']):<9} done by an earlier run")
            case "retry":
                self._say(f"trying a task again after {event['error']}")
            case "result":
                for name in (name for name in event if name not in ("kind", "time", "comparison")):
                    self._say(f"{name.replace('_', ' ')}: {_text(event[name])}")
                if table := event.get("comparison"):
                    for cells in (table[0], *(row.values() for row in table)):
                        self._say("".join(f"{_text(cell):>13}" for cell in cells))
            case "end" if self._run.status == "finished" and "result" not in self._said:
                self._summarize()
        self._said.add(kind)

    def _show_phase(self, phase: Phase, now: float) -> None:
        if is_new := phase is not self._shown:
            self._close_phase()
            self._shown = phase
        if bar := self._bar:
            facts = {"completed": phase.share, "name": phase.name, "pace": pace(phase, brief=True)}
            bar.update(bar.task_ids[0], refresh=True, **facts)
            bar.start()
            bar.console.show_cursor()  # Or it would stay hidden after Ctrl-Z or a kill.
        elif is_new or (phase.running and now - self._shown_at >= SECONDS_BETWEEN_LINES):
            self._say(f"{phase.name:<9} {pace(phase)}")
            self._shown_at = now

    def _close_phase(self) -> None:
        """A phase's last line waits until here, because another pass may continue the phase."""
        phase, self._shown = self._shown, None
        if self._bar:
            self._bar.stop()
        if phase:
            outcome = "stopped" if phase.running else f"done: {pace(phase)}"
            self._say(f"{phase.name:<9} {outcome}")

    def _summarize(self) -> None:
        if sizes := self._run.sizes:
            smallest, largest = figure(min(sizes)), figure(max(sizes))
            self._say(f"{len(sizes):,} clusters of {smallest} to {largest} rows")
        if self._run.phases:
            self._say(f"finished in {duration(sum(self._run.seconds.values()))}")

    def _say(self, line: str) -> None:
        # File and column names come from outside, and may hold a terminal's control codes.
        line = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
        if self._bar:
            self._bar.console.out(line, highlight=False)
        else:
            print(line, file=self._stream, flush=True)


def _new_bar(stream: TextIO) -> Any:
    from rich.console import Console
    from rich.progress import BarColumn, Progress

    columns = "{task.fields[name]:<9}", BarColumn(), "{task.completed:4.0%} {task.fields[pace]}"
    console = Console(file=stream, force_terminal=True, soft_wrap=True)
    bar = Progress(
        *columns, console=console, auto_refresh=False, transient=True, redirect_stdout=False
    )
    bar.add_task("", total=1)
    return bar if console.is_interactive else None


def _text(value: Any) -> str:
    if value is None or value == []:
        return "none"
    if isinstance(value, list | tuple):
        return ", ".join(map(_text, value))
    return figure(value) if type(value) is int or isinstance(value, float) else str(value)
