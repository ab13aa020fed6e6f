"""What the events so far add up to. Every live display draws from this."""

from dataclasses import dataclass, field

from rpdask.graphs.events import Event

# The delays in which no work is done.
HALTS = ("waiting", "stalled")


@dataclass(eq=False)
class Phase:
    """Passes that follow one another under one name, such as learning steps, are one phase."""

    name: str
    started: float
    rows: int = 0
    done: int = 0
    seconds: float = 0.0
    running: bool = True
    # Why a phase that is not over stands still: one of HALTS, or "stopped".
    halt: str | None = None
    # The seconds until the last progress, and those of them that were lost in halts.
    worked: float = 0.0
    lost: float = 0.0
    # Of a search in this phase.
    rounds: int | None = None

    @property
    def share(self) -> float:
        return self.done / self.rows if self.rows else float(not self.running)

    @property
    def rate(self) -> float:
        """Rows a second; zero while no rows are being read."""
        if not self.running:
            return self.done / self.seconds if self.seconds > 0 else 0.0
        is_reading = self.done < self.rows and not self.halt and self.worked > self.lost
        return self.done / (self.worked - self.lost) if is_reading else 0.0

    @property
    def seconds_left(self) -> float | None:
        return (self.rows - self.done) / self.rate if self.running and self.rate else None


@dataclass
class Run:
    title: str = ""
    status: str = "running"
    # Why it failed.
    error: str | None = None
    # Why nothing seems to happen: "compiling", or one of HALTS.
    delay: str | None = None
    retries: int = 0
    started: float | None = None
    elapsed: float = 0.0
    rounds: int = 0
    phases: list[Phase] = field(default_factory=list)
    buckets: dict[str, float] = field(default_factory=dict)
    errors: list[float] = field(default_factory=list)
    sizes: list[float] = field(default_factory=list)

    @property
    def phase(self) -> Phase | None:
        return self.phases[-1] if self.phases else None

    @property
    def seconds(self) -> dict[str, float]:
        """The time in each phase so far."""
        seconds: dict[str, float] = {}
        for phase in self.phases:
            seconds[phase.name] = seconds.get(phase.name, 0.0) + phase.seconds
        return seconds

    def update(self, event: Event) -> None:
        match kind := event["kind"]:
            case "step":
                self.title = " → ".join(str(event[k]) for k in ("step", "output") if event.get(k))
            case "phase":
                self._begin(event)
            case "progress" | "phase_done":
                self._advance(event)
            case "compiling" | "waiting" | "stalled":
                self.delay = kind
            case "recovered":
                self.delay = None
                if phase := self.phase:
                    phase.lost += event["seconds"]
            case "retry":
                self.retries += 1
            case "buckets":
                self.buckets = dict(zip(event["codes"], event["counts"], strict=True))
            case "rounds":
                self.errors, self.delay = list(event["errors"]) or self.errors, None
                self.rounds = max(self.rounds + event.get("more", 0), len(self.errors))
                if phase := self.phase:
                    phase.rounds = self.rounds
            case "sizes":
                self.sizes = list(event["sizes"])
            case "end":
                self.status, self.error, self.delay = event["status"], event.get("error"), None
        # The other events may bear a worker's time, which is that of another clock.
        if kind in ("step", "phase", "progress", "phase_done", "tick", "end") and "time" in event:
            self._keep_time(event["time"])
        if (phase := self.phase) and phase.running:
            halt = self.delay if self.delay in HALTS else None
            phase.halt = halt if self.status == "running" else "stopped"

    def _keep_time(self, now: float) -> None:
        self.started = now if self.started is None else self.started
        self.elapsed = max(self.elapsed, now - self.started)
        if (phase := self.phase) and phase.running:
            phase.seconds = max(phase.seconds, now - phase.started)

    def _begin(self, event: Event) -> None:
        if not self.phase or self.phase.name != event["phase"]:
            self.phases.append(Phase(event["phase"], event["time"]))
        phase = self.phases[-1]
        phase.rows, phase.running = phase.rows + event["rows"], True
        if event["rows"]:  # A search in cells is several passes without rows, and counts on.
            phase.rounds = None

    def _advance(self, event: Event) -> None:
        if phase := self.phase:
            phase.done = phase.rows - event["rows"] + event.get("done", event["rows"])
            phase.seconds = phase.worked = event["time"] - phase.started
            phase.running = event["kind"] == "progress"
            self.delay = phase.halt = None
