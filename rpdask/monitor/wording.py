"""Figures and notices as every display words them."""

from math import floor, log10
from textwrap import shorten

from dask.utils import format_time

from rpdask.monitor.state import Phase

DELAYS = {
    "compiling": "compiling kernels for this machine; later runs load them from the cache",
    "waiting": "waiting for a worker",
    "stalled": "stalled: the work has stopped moving",
}
_LONGEST_REASON = 500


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
    rows = f"{phase.done:,} of {phase.rows:,} rows" if phase.rows else ""
    if phase.halt:
        state = DELAYS["waiting"] if phase.halt == "waiting" else phase.halt
    elif phase.seconds_left is not None:
        state = f"{short(phase.rate)} rows/s, {duration(phase.seconds_left)} left"
    elif phase.done < phase.rows and phase.rounds is None:
        return f"{rows}, {duration(phase.seconds)}" if phase.seconds else rows
    else:
        rows = rows and f"{phase.rows:,} rows"
        work = "finishing" if phase.rows else "running"
        work = work if phase.rounds is None else f"searching, round {phase.rounds:,}"
        state = f"{work}, {duration(phase.seconds)}" if phase.seconds else work
    return f"{rows}, {state}" if rows and not brief else state


def reason(error: BaseException) -> str:
    """Why a run failed, on one line."""
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    return shorten(str(error), _LONGEST_REASON, placeholder=" ...") or type(error).__name__


def percent(share: float) -> str:
    """Never 0% or 100% for a share that is not."""
    for digits in range(1, 10):
        if round(100 * share, digits) not in (0, 100):
            return f"{share:.{digits}%}"
    return f"{share:.0%}"


def measured(value: float, deviation: float) -> str:
    """With the digits that tell values apart in a column of that standard deviation."""
    decimals = 2 - floor(log10(deviation))
    if abs(value) < 1e15 and decimals <= 6:
        # Four digits may be a year.
        return f"{value:z{',' * bool(abs(value) >= 10_000)}.{max(decimals, 0)}f}"
    return f"{value:.{max(3, floor(log10(abs(value) or deviation)) + decimals + 1)}g}"
