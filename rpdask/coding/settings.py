"""What a user can ask of the coders. Python, the command line and YAML all end here."""

import math
from dataclasses import dataclass
from numbers import Integral, Real


@dataclass(frozen=True)
class Penalty:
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
        if self.positive not in (False, True):
            raise ValueError(f"positive must be True or False, not {self.positive!r}")
        object.__setattr__(self, "positive", bool(self.positive))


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
            value = getattr(self, name)
            if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
                raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")
            object.__setattr__(self, name, int(value))
        for name in ("alpha", "l2", "positive"):
            object.__setattr__(self, name, getattr(self.penalty, name))

    @property
    def penalty(self) -> Penalty:
        return Penalty(self.alpha, self.l2, self.positive)
