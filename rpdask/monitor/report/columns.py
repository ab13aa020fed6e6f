"""The named columns that set each cluster apart."""

from typing import Any

import numpy as np
from PIL import Image

from rpdask.clustering.model import Model
from rpdask.monitor.report.geometry import principal_plane
from rpdask.monitor.report.pictures import data_url
from rpdask.monitor.wording import measured
from rpdask.results.profiles import Profile

_TELLING = 6
# In standard deviations of a column: the least that sets a cluster apart, and the fullest colour.
_APART, FULL_COLOUR = 0.3, 2.5
_MOST_DRAWN = 40
# Enough for the bands of most satellites.
_MOST_NUMBERED = 16
# With more clusters, their values do not fit across the page.
_MOST_WRITTEN = 16
_PIXELS_ACROSS = 2000
_BELOW, _ABOVE = (40, 120, 240), (240, 110, 10)


def column_names(model: Model) -> list[str] | None:
    """None for many features without a name each, as those of an embedding, which say nothing."""
    width = model.centers.shape[1]
    if len(model.columns or ()) == width:
        return model.columns
    return [f"column {j}" for j in range(width)] if width <= _MOST_NUMBERED else None


class Columns:
    def __init__(self, model: Model, profile: Profile, weights: np.ndarray, error: float) -> None:
        self.names = column_names(model) or []
        self.are_centres = profile.column_means is None
        if profile.column_means is None or profile.column_spreads is None:
            # The error is known only for all columns together, so each takes an equal share.
            units = model.divisors**2 if model.scale else 1
            self._means, within = model.centers, units * error / len(self.names)
        else:
            self._means, within = profile.column_means, np.square(profile.column_spreads)
        self._filled = np.flatnonzero(weights > 0)
        means, shares = self._means[self._filled], weights[self._filled] / weights.sum()
        self._overall = shares @ means
        between = shares @ np.square(means - self._overall)
        # A constant column differs only by rounding.
        self._deviations = np.maximum(np.sqrt(between + within), 1e-11 * np.abs(self._overall))
        self._deviations[self._deviations == 0] = 1
        self._explained = between / np.square(self._deviations)

    def telling(self, cluster: int) -> list[tuple[str, str, str, float]]:
        """The name, the cluster's value, the overall value, and the standard deviations between."""
        scores = self._scores(cluster, slice(None))
        apart = np.flatnonzero(np.abs(scores) >= _APART)
        best = apart[np.argsort(-np.abs(scores[apart]), kind="stable")[:_TELLING]]
        text, own = self._text, self._means[cluster]
        return [
            (self.names[j], text(own[j], j), text(self._overall[j], j), round(scores[j], 1))
            for j in best
        ]

    def heatmap(self) -> dict[str, Any]:
        """All clusters across, with like ones side by side, and the most telling columns down."""
        drawn = np.argsort(-self._explained, kind="stable")[:_MOST_DRAWN]
        scores = self._scores(self._filled[:, None], drawn)
        order = np.argsort(principal_plane(scores.clip(-FULL_COLOUR, FULL_COLOUR))[0][:, 0])
        clusters, scores = self._filled[order], scores[order].T
        lines = [{"name": self.names[j], "overall": self._text(self._overall[j], j)} for j in drawn]
        for line, j, own in zip(lines, drawn, scores, strict=True):
            if len(clusters) <= _MOST_WRITTEN:
                values = (self._text(value, j) for value in self._means[clusters, j])
                line["cells"] = list(zip(values, _colours(own).tolist(), strict=True))
            else:
                strip = Image.fromarray(_colours(own)[None])
                width = min(len(own), _PIXELS_ACROSS)
                line["picture"] = data_url(strip.resize((width, 1), Image.Resampling.BOX))
        # Where a pixel holds several clusters, the first stands for them.
        firsts = np.linspace(0, len(clusters), min(len(clusters), _PIXELS_ACROSS), endpoint=False)
        return {"lines": lines, "clusters": clusters[firsts.astype(int)].tolist()}

    def _scores(self, clusters: Any, columns: Any) -> np.ndarray:
        return (self._means[clusters, columns] - self._overall[columns]) / self._deviations[columns]

    def _text(self, value: float, column: int) -> str:
        return measured(value, self._deviations[column])


def _colours(scores: np.ndarray) -> np.ndarray:
    """RGBA that fades to clear, so that it suits a light page and a dark one."""
    strengths = 200 * np.minimum(np.abs(scores) / FULL_COLOUR, 1)
    hues = np.where(scores[:, None] > 0, _ABOVE, _BELOW)
    return np.column_stack([hues, strengths]).astype(np.uint8)
