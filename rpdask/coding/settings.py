"""What a user can ask of the coders. Python, the command line and YAML all end here."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Literal

from rpdask.fields import OnInvalid, require_choices, require_count

Algorithm = Literal["lasso", "omp"]
# Far above any dictionary that can be learnt: their numbers must be exact in float32.
MOST_ATOMS = 2**24


@dataclass(frozen=True)
class CodingSettings:
    """The lasso minimises |x @ atoms - signal|^2 / 2 + alpha * |x|_1 + l2 * |x|^2 / 2."""

    alpha: float = 1.0
    l2: float = 0.0
    positive: bool = False
    # The largest duality gap accepted, as a share of the objective.
    tol: float = 1e-6
    sum_to_one: bool = False
    algorithm: Algorithm = "lasso"
    # OMP stops at this many atoms, or at this squared length of the residual.
    n_nonzero: int | None = None
    max_error: float | None = None
    on_invalid: OnInvalid = "raise"
    nan_is_missing: bool = False

    def __post_init__(self) -> None:
        for name in ("alpha", "l2", "tol", *["max_error"] * (self.max_error is not None)):
            value = getattr(self, name)
            if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
                raise ValueError(f"{name} must be a finite number of at least 0, not {value!r}")
            object.__setattr__(self, name, float(value))
        require_choices(self)
        require_count(self, "n_nonzero", 1, unless=(None,))
        if self.algorithm == "omp" and (self.l2 or self.positive or self.sum_to_one):
            raise ValueError("l2, positive and sum_to_one need the algorithm lasso, not omp")
        if self.algorithm == "lasso" and (self.n_nonzero or self.max_error is not None):
            raise ValueError("n_nonzero and max_error need the algorithm omp")
        if self.sum_to_one and not self.positive:
            raise ValueError("sum_to_one needs positive to be set too")

    @property
    def uses_alpha(self) -> bool:
        """Codes that sum to one all have the same L1 norm."""
        return self.algorithm == "lasso" and not self.sum_to_one


@dataclass(frozen=True, kw_only=True)
class LearningSettings(CodingSettings):
    n_components: int
    positive_atoms: bool = False
    # Updates of the dictionary, each from one batch of rows.
    max_iter: int = 40
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count(self, "n_components", 1, MOST_ATOMS)
        for name in ("max_iter", "seed"):
            require_count(self, name, 0)
