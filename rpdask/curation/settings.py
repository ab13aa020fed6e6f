"""What a user can ask of curation. Python, the command line and YAML all end here."""

from dataclasses import dataclass
from math import inf, sqrt
from numbers import Integral, Real
from typing import Any, Literal

from rpdask.clustering.settings import Metric
from rpdask.fields import OnInvalid, require_choices, require_count

Take = Literal["typical", "hardest", "random"]

# Rows that differ by float32's rounding alone have a cosine this near 1.
_SAME_DIRECTION = 1e-13
# The rows that a report shows, and whose texts a result keeps for it.
MOST_COPIED, SHOWN_ROWS = 15, 24


@dataclass(frozen=True)
class DuplicateSettings:
    # The least cosine of a pair, or its greatest Euclidean distance.
    threshold: float
    metric: Metric = "cosine"
    recall: float = 0.99
    on_invalid: OnInvalid = "raise"

    def __post_init__(self) -> None:
        require_choices(self)
        if not (_is_number(self.recall) and 0 < self.recall <= 1):
            raise ValueError(f"recall must be above 0 and at most 1, not {self.recall!r}")
        if self.cosine and not (_is_number(self.threshold) and 0 < self.threshold <= 1):
            raise ValueError(
                f"threshold is a cosine, above 0 and at most 1, not {self.threshold!r}; "
                "for a distance, set metric to 'euclidean'"
            )
        if not (_is_number(self.threshold) and 0 <= self.threshold < inf):
            raise ValueError(f"threshold must be a distance of 0 or more, not {self.threshold!r}")
        for name in ("threshold", "recall"):
            object.__setattr__(self, name, float(getattr(self, name)))

    @property
    def cosine(self) -> bool:
        return self.metric == "cosine"

    @property
    def radius(self) -> float:
        """The threshold as a distance, which under cosine is between rows of length 1."""
        return sqrt(2 * max(1 - self.threshold, _SAME_DIRECTION)) if self.cosine else self.threshold

    def measures(self, distances: Any) -> Any:
        """Distances of pairs within the radius, in the terms of the threshold."""
        return (1 - distances**2 / 2).clip(self.threshold) if self.cosine else distances


@dataclass(frozen=True)
class SubsetSettings:
    # A number of rows, or a share of them.
    size: int | float
    metric: Metric = "euclidean"
    # Which rows of each cluster, where there is a clustering.
    take: Take = "random"
    on_invalid: OnInvalid = "raise"
    seed: int = 0

    def __post_init__(self) -> None:
        require_choices(self)
        require_count(self, "seed", 0)
        if isinstance(self.size, Integral):
            require_count(self, "size", 1)
        elif not (_is_number(self.size) and 0 < self.size <= 1):
            raise ValueError(
                f"size must be a whole number of rows, or a share up to 1.0, not {self.size!r}"
            )

    def count(self, rows: int) -> int:
        """The rows to pick of so many."""
        count = self.size if isinstance(self.size, int) else max(1, round(self.size * rows))
        if count > rows:
            raise ValueError(f"size is {count:,}, but there are only {rows:,} rows to pick from")
        return count


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
