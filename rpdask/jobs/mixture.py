"""The recipe for made data, and the named recipes."""

from dataclasses import dataclass
from typing import Literal

from rpdask.fields import require_at_least

# Every worker holds the centres: 1 GiB of them.
_MOST_CENTRE_VALUES = 2**28


@dataclass(frozen=True)
class Mixture:
    """Centres uniform on [-1, 1], noise of deviation `sd`, sizes proportional to rank^-skew."""

    rows: int
    columns: int
    k: int
    sd: float
    skew: float = 0.0
    seed: int = 0

    def __post_init__(self) -> None:
        require_at_least(1, self, "columns", "k")
        require_at_least(self.k, self, "rows")
        require_at_least(0, self, "sd", "skew", "seed")
        if self.k * self.columns > _MOST_CENTRE_VALUES:
            raise ValueError(f"k times columns is above the limit of {_MOST_CENTRE_VALUES:,}")


Workload = Literal["original", "million", "rare", "many"]
WORKLOADS = {
    "original": Mixture(rows=60_000, columns=1000, k=20, sd=0.283),
    "million": Mixture(rows=1_000_000, columns=30, k=20, sd=0.283),
    "rare": Mixture(rows=400_000, columns=128, k=200, sd=0.35, skew=1.3),
    "many": Mixture(rows=500_000, columns=128, k=1000, sd=0.5),
}
