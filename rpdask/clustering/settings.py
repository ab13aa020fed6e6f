"""What a user can ask of a fit. Python, the command line and YAML all end here."""

from dataclasses import dataclass, fields
from enum import IntEnum
from typing import Any, Literal

from rpdask.fields import OnInvalid, require_choices, require_count

Metric = Literal["euclidean", "cosine"]
Lattice = Literal["e8", "bw16", "leech", "bw32"]
Scale = Literal["standard", "robust"]

# The kernels count clusters in float32, which is exact to 2^24, and misfits double them.
MOST_CLUSTERS = 2**23
# Four times the log2(n) of any input.
MOST_PROJECTIONS = 256
# An unknown k is sized for this one, the middle of those that can be chosen.
_NOMINAL_AUTO = 1024


class Draw(IntEnum):
    """Joined to the seed, each gives a step random numbers of its own."""

    PILOT = 0
    SAMPLE = 2
    SEARCH = 3
    GROUPS = 4
    DIRECTIONS = 5
    SEEDS = 6
    FEW_ROWS = 7
    SUBSET = 8
    WIDENING = 9


@dataclass(frozen=True)
class Settings:
    n_clusters: int | Literal["auto"] = 8
    metric: Metric = "euclidean"
    lattice: Lattice = "e8"
    n_projections: int | Literal["log"] = 4
    max_iter: int = 1000
    on_invalid: OnInvalid = "raise"
    outliers: bool = False
    rare: bool = False
    scale: Scale | None = None
    seed: int = 0
    # The most buckets for a projection. By default, as many as k and n can use.
    max_buckets: int | None = None
    # If not, and there are thousands of centres, a row looks at nearby groups of them only.
    exact_labels: bool = True

    def __post_init__(self) -> None:
        require_count(self, "n_clusters", 1, MOST_CLUSTERS, unless=("auto",))
        require_count(self, "n_projections", 1, MOST_PROJECTIONS, unless=("log",))
        require_count(self, "max_iter", 0)
        require_count(self, "seed", 0)
        require_count(self, "max_buckets", 1, unless=(None,))
        require_choices(self)

    @classmethod
    def of(cls, given: dict[str, Any], earlier: Any = None) -> Settings:
        """From those of `given` that are ours. A metric or scale of None is the earlier one."""
        ours = {each.name: given[each.name] for each in fields(cls) if each.name in given}
        inherited = getattr(earlier, "geometry", {"metric": cls.metric})
        return cls(**ours | {name: v for name, v in inherited.items() if ours.get(name) is None})

    @property
    def nominal_k(self) -> int:
        """The k that a fit is sized for."""
        return _NOMINAL_AUTO if self.n_clusters == "auto" else self.n_clusters
