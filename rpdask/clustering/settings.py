"""What a user can ask of a fit. Python, the command line and YAML all end here."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, get_args

Metric = Literal["euclidean", "cosine"]
Lattice = Literal["e8", "bw16", "leech", "bw32"]
OnInvalid = Literal["raise", "skip"]


@dataclass(frozen=True)
class Settings:
    n_clusters: int | Literal["auto"] = 8
    metric: Metric = "euclidean"
    lattice: Lattice = "e8"
    n_projections: int | Literal["log"] = 1
    max_iter: int = 1000
    on_invalid: OnInvalid = "raise"
    outliers: bool = False
    seed: int = 0
    # The most buckets for a projection. By default, 256 for each cluster.
    max_buckets: int | None = None

    def __post_init__(self) -> None:
        self._require_count("n_clusters", 1, "auto")
        self._require_count("n_projections", 1, "log")
        self._require_count("max_iter", 0)
        self._require_count("seed", 0)
        if self.max_buckets is not None:
            self._require_count("max_buckets", 1)
        self._require_choice("metric", get_args(Metric))
        self._require_choice("lattice", get_args(Lattice))
        self._require_choice("on_invalid", get_args(OnInvalid))
        self._require_choice("outliers", (False, True))

    @property
    def nominal_k(self) -> int:
        """The k that a fit is sized for."""
        return 1024 if self.n_clusters == "auto" else self.n_clusters

    def _require_count(self, name: str, least: int, word: str | None = None) -> None:
        value = getattr(self, name)
        if isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least:
            object.__setattr__(self, name, int(value))
        elif word is None or value != word:
            other = f" or {word!r}" if word else ""
            raise ValueError(f"{name} must be an integer of at least {least}{other}, not {value!r}")

    def _require_choice(self, name: str, choices: tuple[Any, ...]) -> None:
        value = getattr(self, name)
        if value not in choices:
            raise ValueError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")
        object.__setattr__(self, name, choices[choices.index(value)])
