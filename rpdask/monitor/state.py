"""What the events so far add up to. Every live display draws from this."""

from dataclasses import dataclass, field

from rpdask.graphs.events import Event


@dataclass(eq=False)
class Phase:
    """Passes that follow one another under one name, such as learning steps, are one phase."""

    name: str
    started: float
    rows: int = 0
    done: int = 0
    seconds: float = 0.0
    running: bool = True

    @property
    def share(self) -> float:
        return self.done / self.rows if self.rows else float(not self.running)

    @property
    def rate(self) -> float:
        return self.done / self.seconds if self.seconds > 0 else 0.0

    @property
    def seconds_left(self) -> float | None:
        return (self.rows - self.done) / self.rate if self.running and self.rate else None


@dataclass
class Run:
    title: str = ""
    status: str = "running"
    # Why nothing seems to happen: "compiling" or "waiting".
    delay: str | None = None
    retries: int = 0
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
        match event["kind"]:
            case "step":
                self.title = " → ".join(str(event[k]) for k in ("step", "output") if event.get(k))
            case "phase":
                self._begin(event)
            case "progress" | "phase_done":
                self._advance(event)
            case "compiling" | "waiting":
                self.delay = event["kind"]
            case "retry":
                self.retries += 1
            case "buckets":
                self.buckets = dict(zip(event["codes"], event["counts"], strict=True))
            case "rounds":
                self.errors = list(event["errors"])
            case "sizes":
                self.sizes = list(event["sizes"])
            case "end":
                self.status, self.delay = event["status"], None

    def _begin(self, event: Event) -> None:
        if not self.phase or self.phase.name != event["phase"]:
            self.phases.append(Phase(event["phase"], event["time"]))
        self.phases[-1].rows += event["rows"]
        self.phases[-1].running = True

    def _advance(self, event: Event) -> None:
        if phase := self.phase:
            phase.done = phase.rows - event["rows"] + event.get("done", event["rows"])
            phase.seconds = event["time"] - phase.started
            phase.running = event["kind"] == "progress"
            self.delay = None
