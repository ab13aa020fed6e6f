"""What a user can ask of the coders. Python, the command line and YAML all end here."""

import math
from dataclasses import dataclass
from numbers import Real

from rpdask.checks import require_choice, require_count


@dataclass(frozen=True)
class CodingSettings:
    """Minimise |x @ atoms - signal|^2 / 2 + alpha * |x|_1 + l2 * |x|^2 / 2."""

    alpha: float
    l2: float = 0.0
    positive: bool = False
    # The largest duality gap accepted, as a share of the objective.
    tol: float = 1e-6

    def __post_init__(self) -> None:
        for name in ("alpha", "l2", "tol"):
            value = getattr(self, name)
            if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
                raise ValueError(f"{name} must be a finite number of at least 0, not {value!r}")
            object.__setattr__(self, name, float(value))
        require_choice(self, "positive", (False, True))


@dataclass(frozen=True)
class LearningSettings:
    n_components: int
    alpha: float
    l2: float = 0.0
    positive: bool = False
    # Updates of the dictionary, each from one batch of rows.
    max_iter: int = 40
    seed: int = 0

    def __post_init__(self) -> None:
        for name, least in (("n_components", 1), ("max_iter", 0), ("seed", 0)):
            require_count(self, name, least)
        for name in ("alpha", "l2", "positive"):
            object.__setattr__(self, name, getattr(self.penalty, name))

    @property
    def penalty(self) -> CodingSettings:
        return CodingSettings(self.alpha, self.l2, self.positive)
