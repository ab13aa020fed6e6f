"""Two moves that lower the error of a partition: move a row, and split a group."""

import numpy as np

from rpdask.kernels.jit import kernel
from rpdask.kernels.kmeans.rows import squared_distance
from rpdask.kernels.kmeans.ward import compiled_worth

# Earlier moves of a round shift the means, so rows within this factor of moving get a look too.
_MARGIN = 1.03
# Steps of 2-means in a split. The rounds that follow finish it.
_SPLIT_STEPS = 3


@kernel
def move_rows(
    rows: np.ndarray,
    weights: np.ndarray,
    rivals: np.ndarray,
    distances: np.ndarray,
    labels: np.ndarray,
    means: np.ndarray,
    masses: np.ndarray,
) -> float:
    """Hartigan's rule: move a row if the error falls once both means follow. Returns the fall.

    `rivals` and `distances` are each row's two nearest centres before any move. They only pick
    the rows worth a look: those close to moving. They are int32 and float32 (n, 2), `rows` is
    float32 (n, d), `labels` int32 (n,), and the others float64.
    """
    saved = 0.0
    for i in range(len(rows)):
        own, weight = np.uintp(labels[i]), weights[i]
        leads = rivals[i, 0] == labels[i]
        rival = np.uintp(rivals[i, 1] if leads else rivals[i, 0])
        rest, joined = masses[own] - weight, masses[rival] + weight
        if rival == own or rest <= 1e-9 * weight:
            continue
        leave, join = masses[own] * joined, masses[rival] * rest
        if leads and distances[i, 1] * join > distances[i, 0] * leave * _MARGIN:
            continue
        fall = squared_distance(rows, i, means, own) * leave
        fall -= squared_distance(rows, i, means, rival) * join
        if fall > 0:
            saved += fall * weight / (rest * joined)
            away, toward = weight / rest, weight / joined
            for column in range(rows.shape[1]):
                means[own, column] -= (rows[i, column] - means[own, column]) * away
            for column in range(rows.shape[1]):
                means[rival, column] += (rows[i, column] - means[rival, column]) * toward
            labels[i], masses[own], masses[rival] = rival, rest, joined
    return saved


@kernel
def try_splits(
    rows: np.ndarray,
    weights: np.ndarray,
    order: np.ndarray,
    bounds: np.ndarray,
    means: np.ndarray,
    masses: np.ndarray,
    errors: np.ndarray,
    keys: np.ndarray,
    start: float,
    overlap: float,
    leaves: np.ndarray,
    gains: np.ndarray,
) -> None:
    """Split each group by a short 2-means, from a cut the share `start` of the way to its row of
    the greatest key. Marks the rows that would leave, and writes what each split is worth.

    `rows` is float32 (n, d), `weights` and `keys` are float64 (n,), and `leaves` is bool (n,).
    Group g is order[bounds[g]:bounds[g + 1]]; its `means`, `masses`, `errors` and `gains` are
    float64.
    """
    width = rows.shape[1]
    centre, axis = np.empty(width, np.float32), np.empty(width, np.float32)
    moved = np.empty(width, np.float32)
    for group in range(len(bounds) - 1):
        members = order[bounds[group] : bounds[group + 1]]
        gains[group] = 0
        if len(members) < 2:
            continue
        seed = members[0]
        for i in members:
            seed = i if keys[i] > keys[seed] else seed
        length = 0.0
        for column in range(width):
            centre[column] = means[group, column]
            axis[column] = rows[seed, column] - centre[column]
            length += axis[column] ** 2
        cut = length * start
        for _ in range(_SPLIT_STEPS):
            for column in range(width):
                moved[column] = 0
            share, stays = 0.0, False
            for i in members:
                row, along = np.uintp(i), np.float32(0)
                for column in range(width):
                    along += (rows[row, column] - centre[column]) * axis[column]
                leaves[row] = along > cut
                stays |= not leaves[row]
                if leaves[row]:
                    part = np.float32(weights[row] / masses[group])
                    share += float(part)
                    for column in range(width):
                        moved[column] += part * (rows[row, column] - centre[column])
            if not (stays and 0 < share < 1):
                gains[group] = 0
                break
            length = 0.0
            for column in range(width):
                axis[column] = moved[column] / (share * (1 - share))
                length += axis[column] ** 2
            cut = length * (0.5 - share)
            gain = share * (1 - share) * length
            radii = 2 * (errors[group] / masses[group] - gain)
            gains[group] = masses[group] * gain * compiled_worth(length, radii, overlap)
