"""Prometheus metrics, which the scheduler serves at /metrics beside Dask's own."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import ClassVar
from weakref import WeakKeyDictionary

from prometheus_client import REGISTRY
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from rpdask.graphs.events import Event
from rpdask.monitor.state import Phase, Run


class Metrics(Collector):
    """Counters cover every run on the scheduler; gauges follow the run that spoke last."""

    # The registry is the whole process's, so the newest scheduler in a process takes it over.
    _served: ClassVar["Metrics | None"] = None

    def __init__(self) -> None:
        self._run = Run(status="finished")
        self._counted: WeakKeyDictionary[Phase, tuple[int, float]] = WeakKeyDictionary()
        self._rows: Counter[str] = Counter()
        self._seconds: dict[str, float] = defaultdict(float)
        self._runs = Counter(finished=0, failed=0)
        self._retries = 0
        if Metrics._served:
            Metrics._served.withdraw()
        REGISTRY.register(self)
        Metrics._served = self

    def withdraw(self) -> None:
        if Metrics._served is self:
            REGISTRY.unregister(self)
            Metrics._served = None

    def follow(self, run: Run, event: Event) -> None:
        """Take in an event that `run` has just heard."""
        self._run = run
        self._retries += event["kind"] == "retry"
        if event["kind"] == "end":
            self._runs[run.status] += 1
        if phase := run.phase:
            rows, seconds = self._counted.get(phase, (0, 0.0))
            self._rows[phase.name] += phase.done - rows
            self._seconds[phase.name] += phase.seconds - seconds
            self._counted[phase] = phase.done, phase.seconds

    def collect(self) -> Iterator[Metric]:
        for name, meaning, label, counts in (
            ("rows", "Rows processed", "phase", self._rows),
            ("phase_seconds", "Time spent", "phase", self._seconds),
            ("runs", "Runs that ended", "status", self._runs),
        ):
            family = CounterMetricFamily(f"rpdask_{name}", meaning, labels=[label])
            for value, count in counts.items():
                family.add_metric([value], count)
            yield family
        yield CounterMetricFamily("rpdask_retries", "Tasks tried again", self._retries)
        yield from self._gauges()

    def _gauges(self) -> Iterator[Metric]:
        run = self._run
        now = run.phase if run.status == "running" else None
        active = GaugeMetricFamily("rpdask_phase", "1 for the phase in progress", labels=["phase"])
        for name in self._rows:
            active.add_metric([name], bool(now and now.name == name))
        yield active
        for name, meaning, value in (
            ("phase_done_ratio", "Share of the phase that is done", now and now.share),
            ("phase_left_seconds", "Estimated time left in the phase", now and now.seconds_left),
            ("rows_per_second", "Mean rate in the phase", now and now.rate),
            ("rounds", "Refinement rounds done", len(run.errors)),
            ("round_error", "Mean squared error after the last round", [0, *run.errors][-1]),
            ("heaviest_bucket_rows", "Heaviest bucket", max(run.buckets.values(), default=0)),
            ("clusters", "Clusters found", len(run.sizes)),
            ("largest_cluster_rows", "Largest cluster", max(run.sizes, default=0)),
            ("smallest_cluster_rows", "Smallest cluster", min(run.sizes, default=0)),
        ):
            yield GaugeMetricFamily(f"rpdask_{name}", meaning, value or 0)
