"""Figures and notices as every display words them."""

from dask.utils import format_time

from rpdask.monitor.state import Phase

DELAYS = {
    "compiling": "compiling kernels for this machine; later runs load them from the cache",
    "waiting": "waiting for a worker",
}


def figure(value: float) -> str:
    """Whole numbers in full, others to four digits."""
    if abs(value) < 1e15 and (abs(value) >= 1000 or value == round(value)):
        return f"{value:,.0f}"
    return f"{value:.4g}"


def short(value: float, digits: int = 3) -> str:
    """Such as 12.3M."""
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if 0.9995 <= abs(value) / size < 999.5:
            return f"{value / size:.{digits}g}{suffix}"
    return f"{value:.{digits}g}"


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds < 10 else format_time(seconds)


def pace(phase: Phase, brief: bool = False) -> str:
    """Such as "400,000 of 1,000,000 rows, 1.2M rows/s, 0.50 s left". `brief` drops the rows."""
    if not phase.running:
        rows = f"{phase.rows:,} rows, {short(phase.rate)} rows/s, " if phase.rows else ""
        return rows + duration(phase.seconds)
    if not phase.rows:
        return "running"
    if phase.done == phase.rows:
        return f"{phase.rows:,} rows, finishing"
    rows = f"{phase.done:,} of {phase.rows:,} rows"
    if phase.seconds_left is None:
        return rows
    speed = f"{short(phase.rate)} rows/s, {duration(phase.seconds_left)} left"
    return speed if brief else f"{rows}, {speed}"
