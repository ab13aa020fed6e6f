"""What a pass over the rows adds up, and the report of rows that missed the tolerance."""

import warnings
from collections.abc import Callable
from math import inf
from typing import Any, NamedTuple

import numpy as np

from rpdask.coding.codes import Codes


class ConvergenceWarning(UserWarning):
    """Some codes are not proved to be within `tol` of the optimum."""


class Tally(NamedTuple):
    rows: int
    skipped: int
    nonzeros: int
    # The sum of the rows' objectives.
    objective: float
    worst_gap: float
    # How many rows missed the tolerance, and the first of them.
    unconverged: int
    first_unconverged: float

    @classmethod
    def of(cls, codes: Codes, tol: float, start: int = 0) -> Tally:
        missed = codes.missed(tol)
        skipped, objective = int(np.isnan(codes.objectives).sum()), np.nansum(codes.objectives)
        sums = len(codes.gaps), skipped, len(codes.values), float(objective)
        return cls(*sums, codes.gaps.max(), len(missed), start + min(missed[:1], default=inf))

    @classmethod
    def merge(cls, parts: list[Tally]) -> Tally:
        rows, skipped, nonzeros, objectives, gaps, missed, firsts = zip(*parts, strict=True)
        sums = sum(rows), sum(skipped), sum(nonzeros), sum(objectives)
        return cls(*sums, max(gaps), sum(missed), min(firsts))

    def report(self, warn: Callable[..., Any] = warnings.warn) -> None:
        if self.unconverged:
            message = (
                f"{self.unconverged} of {self.rows} rows did not reach tol, first row "
                f"{self.first_unconverged}; the worst relative duality gap is {self.worst_gap:.1e}"
            )
            warn(message, ConvergenceWarning, 2)
