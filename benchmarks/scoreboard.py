"""rpdask beside its peers: time, error, clusters missed, reads and memory.

Each result is saved as it comes, and replaces an earlier one for the same workload and tool. The
tables and the plot cover all saved results, so a long run can be split. The slow peers can each
take the whole time limit on the larger workloads.
"""

import argparse
import json
from collections.abc import Iterator
from itertools import product
from math import ceil
from pathlib import Path
from statistics import median
from sys import stderr
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.harness import arguments, print_table
from benchmarks.tools import SLOW, TOOLS, tool_named
from benchmarks.trial import Trial
from benchmarks.workloads import EVERYDAY, QUICK, WORKLOADS

Result = dict[str, Any]
Boards = dict[str, list[Result]]

DEFAULT_TOOLS = ["rpdask", "rpdask-8", *list(TOOLS)[1:]]


def parse() -> argparse.Namespace:
    parser = arguments(__doc__)
    add = parser.add_argument
    add("--workloads", nargs="+", default=EVERYDAY, choices=WORKLOADS)
    add("--tools", nargs="+", default=DEFAULT_TOOLS, help=f"{', '.join(TOOLS)}, rpdask-N")
    add("--skip-slow", action="store_true", help=f"leave out {', '.join(SLOW)}")
    add("-k", type=int, help="in place of each workload's own")
    add("--metric", default="euclidean", choices=["euclidean", "cosine"])
    add("--seeds", type=int, default=1, help="how many; the tables give medians")
    add("--limit", type=float, default=900, help="seconds for each tool's process")
    add("--results", type=Path, default=Path("out/scoreboard"), help="folder for JSON and the plot")
    add("--redraw", action="store_true", help="run nothing; show the saved results")
    options = parser.parse_args()
    try:
        for name in options.tools:
            tool_named(name)
    except ValueError as error:
        parser.error(str(error))
    return options


def run_trials(options: argparse.Namespace) -> None:
    workloads = [QUICK] if options.quick else [WORKLOADS[name] for name in options.workloads]
    tools = [tool for tool in options.tools if not (options.skip_slow and tool in SLOW)]
    options.results.mkdir(parents=True, exist_ok=True)
    for workload, tool in product(workloads, tools):
        trial = Trial(workload.name, tool, options.k or workload.k, options.metric, options.seeds)
        result = trial.run(options.limit)
        name = f"{trial.workload}_{tool}_{trial.k}_{trial.metric}"
        (options.results / f"{name}.json").write_text(json.dumps(result, indent=1) + "\n")
        print(name, result.get("failure") or f"{middle(result, 'seconds'):.3g} s", file=stderr)


def middle(result: Result, key: str) -> float | None:
    values = [run[key] for run in result.get("runs", []) if key in run]
    return median(values) if values else None


def tool_order(tool: str) -> tuple[int, str]:
    return list(TOOLS).index(tool if tool in TOOLS else "rpdask"), tool


def saved_boards(folder: Path) -> Boards:
    results = [json.loads(path.read_text()) for path in folder.glob("*.json")]
    names = [*WORKLOADS, QUICK.name]
    results.sort(key=lambda r: (names.index(r["workload"]), r["k"], tool_order(r["tool"])))
    boards: Boards = {}
    for result in results:
        suffix = ", cosine" if result["metric"] == "cosine" else ""
        boards.setdefault(f"{result['workload']}, k = {result['k']}{suffix}", []).append(result)
    return boards


def ratio(result: Result, board: list[Result], tool: str, key: str) -> float | None:
    value = middle(result, key)
    base = next((middle(other, key) for other in board if other["tool"] == tool), None)
    return value / base if value and base else None


def score_rows(board: list[Result]) -> Iterator[list[Any]]:
    for result in board:
        if "failure" in result:
            yield [result["tool"], result["failure"], *[None] * 6]
            continue
        error, relative = middle(result, "mse"), ratio(result, board, "scikit-learn", "mse")
        yield [
            result["tool"],
            middle(result, "seconds"),
            ratio(result, board, "rpdask", "seconds"),
            error and f"{error:.5g}",
            relative and f"{relative:.4f}",
            middle(result, "missed"),
            f"{middle(result, 'reads'):.1f}",
            round(result["peak_bytes"] / 2**20),
        ]


def start_up_rows(results: list[Result]) -> Iterator[list[Any]]:
    for tool in sorted({result["tool"] for result in results}, key=tool_order):
        own = [result for result in results if result["tool"] == tool]
        cluster = own[0]["cluster"] and median(result["cluster"] for result in own)
        warm_ups = [result["warm_up"] for result in own]
        yield [tool, cluster, median(warm_ups), max(warm_ups), ", ".join(own[0]["blas"])]


def print_tables(boards: Boards) -> None:
    results = [result for board in boards.values() for result in board]
    print("Hardware:", "; ".join(sorted({result["hardware"] for result in results})), end="\n\n")
    header = ["Tool", "Seconds", "Time / rpdask", "MSE", "MSE / scikit-learn", "Missed", "Reads"]
    for title, board in boards.items():
        print(f"### {title}\n")
        print_table([*header, "Peak MiB"], score_rows(board))
    print("### Start-up, in seconds, not counted above\n")
    print_table(
        ["Tool", "Cluster start", "Imports and warm-up", "Slowest warm-up", "BLAS kernel"],
        start_up_rows([result for result in results if "runs" in result]),
    )


def plot(boards: Boards, path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, NullFormatter

    tools = sorted({r["tool"] for board in boards.values() for r in board}, key=tool_order)
    columns = min(3, len(boards))
    rows = ceil(len(boards) / columns)
    figure = Figure(figsize=(max(7, 3.8 * columns), 2.6 * rows + 0.8), layout="constrained")
    legend = {}
    for number, (title, board) in enumerate(boards.items(), 1):
        axes = figure.add_subplot(rows, columns, number, title=title, xscale="log")
        axes.margins(0.1)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
        least = min(filter(None, (middle(result, "mse") for result in board)), default=1)
        for result in (result for result in board if "runs" in result):
            tool, seconds, error = result["tool"], middle(result, "seconds"), middle(result, "mse")
            if error is None:
                legend[tool] = axes.axvline(seconds, color="grey", linestyle=":")
                continue
            style = {"marker": "*", "s": 160} if tool.startswith("rpdask") else {}
            excess = 100 * (error / least - 1)
            legend[tool] = axes.scatter(seconds, excess, color=f"C{tools.index(tool)}", **style)
        axes.set(xlabel="seconds", ylabel="MSE above the best, %")
    figure.legend(legend.values(), legend.keys(), loc="outside upper center", ncols=4)
    figure.savefig(path, dpi=110)


def main() -> None:
    options = parse()
    with TemporaryDirectory() as scratch:
        if options.quick:
            options.results = Path(scratch)
        if not options.redraw:
            run_trials(options)
        boards = saved_boards(options.results)
        if not boards:
            raise SystemExit(f"{options.results} holds no results")
        print_tables(boards)
        plot(boards, options.results / "scoreboard.png")


if __name__ == "__main__":
    main()
