"""The test command of the original RPHash program, by Lee Carraher."""

import time
from argparse import Namespace, RawDescriptionHelpFormatter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rpdask.jobs.mixture import WORKLOADS
from rpdask.jobs.process import Parser, exit_status, run_process

_FORMS = """\
  rptest
      make 20 clusters x 3000 rows x 1000 columns, cluster them and compare
  rptest N
      write ORIGDATA.mat (20 centres) and TEMPOUT.mat (20 x N rows)
  rptest INPUT.mat K [ORIGDATA.mat] [HASHMOD]
      cluster a file into at most HASHMOD buckets, and compare with the true centres
"""
_ORIGINAL = WORKLOADS["original"]


def main() -> None:
    run_process(run)


def run(argv: Sequence[str]) -> int:
    parser = Parser(
        prog="rptest",
        description=__doc__,
        epilog=_FORMS,
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("words", nargs="*", metavar="ARGUMENT", help="one of the forms below")
    parser.add_argument("--overwrite", action="store_true", help="replace the two .mat files")
    args = parser.parse_args(argv)
    return exit_status("rptest", lambda: _dispatch(args))


def _dispatch(args: Namespace) -> None:
    match args.words:
        case []:
            from rpdask.jobs.made import made_rows, true_centers

            _cluster(made_rows(_ORIGINAL), _ORIGINAL.k, true_centers(_ORIGINAL))
        case [size]:
            _write(_count("N", size), args.overwrite)
        case [source, k, *more] if len(more) <= 2:
            has_hashmod = len(more) == 2 or "".join(more).isdecimal()
            hashmod = _count("HASHMOD", more.pop()) if has_hashmod else None
            _cluster(source, _count("K", k), next(iter(more), None), hashmod)
        case _:
            raise ValueError("too many arguments (see --help)")


def _count(name: str, word: str) -> int:
    if not word.isdecimal() or int(word) < 1:
        raise ValueError(f"{name} must be an integer of at least 1, not {word!r}")
    return int(word)


def _write(size: int, overwrite: bool) -> None:
    from rpdask.jobs.made import made_rows, true_centers
    from rpdask.results.rows import write_rows
    from rpdask.results.staging import claim

    mixture = replace(_ORIGINAL, rows=_ORIGINAL.k * size)
    with (
        claim("TEMPOUT.mat", overwrite=overwrite) as rows,
        claim("ORIGDATA.mat", overwrite=overwrite) as centers,
    ):
        write_rows(rows, made_rows(mixture))
        write_rows(centers, true_centers(mixture))


def _cluster(source: Any, k: int, truth: Any = None, hashmod: int | None = None) -> None:
    import numpy as np

    from rpdask.clustering.fit import fit
    from rpdask.clustering.memory import cached
    from rpdask.clustering.settings import Settings
    from rpdask.io import open_array
    from rpdask.jobs.startup import connect
    from rpdask.monitor.watch import progress

    if hashmod and hashmod < k:
        raise ValueError(f"HASHMOD must be at least K, which is {k}")
    with connect(), progress():
        rows = open_array(source)
        if truth is not None:
            truth = np.asarray(open_array(truth), np.float64)
            if truth.shape[1] != rows.shape[1]:
                widths = f"{truth.shape[1]} columns, but the input has {rows.shape[1]}"
                raise ValueError(f"the true centres have {widths}")
        start = time.perf_counter()
        model = fit(cached(rows), Settings(n_clusters=k, n_projections=1, max_buckets=hashmod))
        seconds = time.perf_counter() - start
    print(f"{seconds:.6f}")
    for bucket, count in zip(model.buckets[:k], model.bucket_counts[:k], strict=True):
        print(f"{bucket}:{count:.0f}")
    for label, center in enumerate(model.centers):
        parts: list[object] = [label]
        if truth is not None:
            distances = np.linalg.norm(truth - center, axis=1)
            parts += [distances.argmin(), f"{distances.min():.6f}"]
        print(*parts, " ".join(f"{value:.6f}" for value in center[:5]), sep=" : ")
