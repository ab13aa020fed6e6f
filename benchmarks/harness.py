"""What the benchmarks share: arguments, timing and Markdown tables."""

import argparse
import platform
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that it runs")
    return parser


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """The seconds that `work` takes, and its result."""
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def best_time(work: Callable[[], Any], repeats: int = 5) -> float:
    """The fastest of several runs, after one that pays for compilation and cold caches."""
    work()
    return min(timed(work)[0] for _ in range(repeats))


def best_times(works: Sequence[Callable[[], Any]], rounds: int = 4) -> np.ndarray:
    """Each one's least time by the clock and by the processor. They take turns, to share noise."""

    def both(work: Callable[[], Any]) -> tuple[float, float]:
        start = time.process_time()
        return timed(work)[0], time.process_time() - start

    return np.min([list(map(both, works)) for _ in range(1 + rounds)][1:], axis=0)


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float | np.floating):
        return f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.3g}"
    return f"{value:,}" if type(value) is int else str(value)


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a Markdown table, each row as it comes. Floats get three significant digits."""
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(_cell, row))} |", flush=True)
    print()


def hardware() -> str:
    from dask.system import CPU_COUNT
    from llvmlite.binding import get_host_cpu_name

    return f"{CPU_COUNT} cores, {platform.machine()} ({get_host_cpu_name()}), {platform.system()}"


def peer_environment() -> dict[str, str]:
    """Variables that give a process every core and the best BLAS kernel, if set before it starts.

    The OpenBLAS inside faiss takes recent AMD processors for old ones, which slows it badly.
    """
    from dask.system import CPU_COUNT
    from llvmlite.binding import get_host_cpu_features

    variables = {f"{pool}_NUM_THREADS": str(CPU_COUNT) for pool in ("OMP", "OPENBLAS", "MKL")}
    features = get_host_cpu_features()
    if features.get("avx2"):
        variables["OPENBLAS_CORETYPE"] = "SkylakeX" if features.get("avx512f") else "Haswell"
    return variables
