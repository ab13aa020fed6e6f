"""A learnt dictionary, as plain arrays."""

from dataclasses import dataclass, field

import numpy as np

from rpdask.coding.settings import LearningSettings


@dataclass(frozen=True)
class Dictionary:
    settings: LearningSettings
    atoms: np.ndarray = field(metadata={"dimensions": ("atom", "feature")})
    # The mean objective of each batch, before the update that it made.
    objectives: np.ndarray = field(metadata={"dimensions": ("update",)})
