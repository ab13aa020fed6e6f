"""What a pass over the rows adds up, and the report of rows that missed the tolerance."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rpdask.coding.codes import Codes


class ConvergenceWarning(UserWarning):
    """Some codes are not proved to be within `tol` of the optimum."""


@dataclass(frozen=True)
class Tally:
    rows: int
    nonzeros: int
    # The sum of the rows' objectives.
    objective: float
    worst_gap: float
    # How many rows missed the tolerance, and the first of them.
    unconverged: int
    first_unconverged: int | None

    @classmethod
    def of(cls, codes: Codes, tol: float, start: int = 0) -> "Tally":
        missed = np.flatnonzero(~(codes.gaps <= tol))
        return cls(
            rows=len(codes.gaps),
            nonzeros=len(codes.values),
            objective=float(codes.objectives.sum()),
            worst_gap=float(codes.gaps.max()),
            unconverged=len(missed),
            first_unconverged=start + int(missed[0]) if len(missed) else None,
        )

    @classmethod
    def merge(cls, parts: list["Tally"]) -> "Tally":
        return cls(
            rows=sum(part.rows for part in parts),
            nonzeros=sum(part.nonzeros for part in parts),
            objective=sum(part.objective for part in parts),
            worst_gap=max(part.worst_gap for part in parts),
            unconverged=sum(part.unconverged for part in parts),
            first_unconverged=next((p.first_unconverged for p in parts if p.unconverged), None),
        )

    def report(self, warn: Callable[..., Any] = warnings.warn) -> None:
        if self.unconverged:
            message = (
                f"{self.unconverged} of {self.rows} rows did not reach tol, first row "
                f"{self.first_unconverged}; the worst relative duality gap is {self.worst_gap:.1e}"
            )
            warn(message, ConvergenceWarning, 2)
