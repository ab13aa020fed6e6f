"""What became of each cluster number, where a model goes on from earlier centres."""

import numpy as np

from rpdask.clustering.columns.reads import scaled_centres
from rpdask.clustering.model import Model
from rpdask.nearest.neighbours import nearest_neighbours
from rpdask.nearest.scaling import Scaler, as_floats

# A centre has moved if it went this part of its radius, or of the way to the next centre.
_MOVED = 0.5
# A cluster grew or shrank if its weight changed by this factor more than is usual,
_RESIZED = 1.5
# and emptied if it has this part of the usual left. A stream forgets, but never reaches zero.
_EMPTIED = 0.01


def changes(earlier: Model | np.ndarray, model: Model) -> dict[str, list[int]]:
    """Cluster numbers by what befell them. Bare centres have no weight that could have changed."""
    centres = earlier.centers if isinstance(earlier, Model) else earlier
    before = as_floats(centres.astype(np.float64), model.settings.metric == "cosine")
    before, count = scaled_centres(before, model.scale, model.settings), len(centres)
    kept = min(count, len(model.centers))
    masses, radii, shifts = np.zeros((3, count))
    masses[:kept], radii[:kept] = model.masses[:kept], model.radii[:kept]
    shifts[:kept] = np.linalg.norm(model.scaled_centers[:kept] - before[:kept], axis=1)

    growth = (masses > 0).astype(float)
    if isinstance(earlier, Model):
        was_used = earlier.masses > 0
        growth = np.where(masses > 0, np.inf, 1.0)
        ratios = masses[was_used] / earlier.masses[was_used]
        usual = np.quantile(ratios[ratios > 0], 0.5, method="lower") if ratios.any() else 1
        growth[was_used] = ratios / usual
        if earlier.geometry == model.geometry:  # Taking in a far group widens a cluster.
            radii = np.where(earlier.radii > 0, np.minimum(radii, earlier.radii), radii)

    reach = np.where(radii > 0, radii, np.inf)
    if count > 1:
        others = nearest_neighbours(Scaler.around(before).standard(before), 2)[:, 1]
        reach = np.minimum(reach, np.linalg.norm(before - before[others], axis=1))
    is_left = growth > _EMPTIED
    found = {
        "moved": is_left & (shifts > _MOVED * reach),
        "grew": growth > _RESIZED,
        "shrank": is_left & (growth < 1 / _RESIZED),
        "emptied": ~is_left,
        "new": np.arange(len(model.centers)) >= count,
    }
    return {name: np.flatnonzero(chosen).tolist() for name, chosen in found.items()}
