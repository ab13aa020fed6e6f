"""Prometheus metrics, which the scheduler serves at /metrics beside Dask's own.

Counters cover every run, and gauges follow the run that spoke last.
"""

from weakref import WeakKeyDictionary

from prometheus_client import Counter, Gauge

from rpdask.graphs.events import Event
from rpdask.monitor.state import Phase, Run

_ROWS = Counter("rpdask_rows", "Rows processed", ["phase"])
_SECONDS = Counter("rpdask_phase_seconds", "Time spent", ["phase"])
_RETRIES = Counter("rpdask_retries", "Tasks tried again")
_RUNS = Counter("rpdask_runs", "Runs that ended", ["status"])
_ENDED = {status: _RUNS.labels(status) for status in ("finished", "failed")}
_PHASE = Gauge("rpdask_phase", "1 for the phase in progress", ["phase"])
_DONE = Gauge("rpdask_phase_done_ratio", "Share of the phase that is done")
_LEFT = Gauge("rpdask_phase_left_seconds", "Estimated time left in the phase")
_RATE = Gauge("rpdask_rows_per_second", "Mean rate in the phase")
_ROUNDS = Gauge("rpdask_rounds", "Refinement rounds done")
_ERROR = Gauge("rpdask_round_error", "Mean squared error after the last round")
_HEAVIEST = Gauge("rpdask_heaviest_bucket_rows", "Heaviest bucket")
_CLUSTERS = Gauge("rpdask_clusters", "Clusters found")
_LARGEST = Gauge("rpdask_largest_cluster_rows", "Largest cluster")
_SMALLEST = Gauge("rpdask_smallest_cluster_rows", "Smallest cluster")

# The rows and seconds of each phase that the counters already hold.
_counted: WeakKeyDictionary[Phase, tuple[int, float]] = WeakKeyDictionary()
_phase_names: set[str] = set()


def record(run: Run, event: Event) -> None:
    """Take in an event that `run` has just been updated with."""
    _RETRIES.inc(event["kind"] == "retry")
    if event["kind"] == "end":
        _ENDED[run.status].inc()
    if phase := run.phase:
        rows, seconds = _counted.get(phase, (0, 0.0))
        _ROWS.labels(phase.name).inc(max(phase.done - rows, 0))
        _SECONDS.labels(phase.name).inc(max(phase.seconds - seconds, 0))
        _counted[phase] = phase.done, phase.seconds
        _phase_names.add(phase.name)
    now = phase if phase and run.status == "running" else Phase("", 0)
    for name in _phase_names:
        _PHASE.labels(name).set(name == now.name)
    _DONE.set(now.share)
    _LEFT.set(now.seconds_left or 0)
    _RATE.set(now.rate)
    _ROUNDS.set(run.rounds)
    _ERROR.set(run.errors[-1] if run.errors else 0)
    _HEAVIEST.set(max(run.buckets.values(), default=0))
    _CLUSTERS.set(len(run.sizes))
    _LARGEST.set(max(run.sizes, default=0))
    _SMALLEST.set(min(run.sizes, default=0))
