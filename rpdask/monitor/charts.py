"""Small charts as inline SVG, so that a page needs nothing from the network.

Places are in per cent of the plot, so that a chart takes any width and its text keeps its size.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup
from numpy.typing import ArrayLike

from rpdask.graphs.internals import dashboard_templates
from rpdask.monitor.wording import DELAYS, duration, figure, pace, percent, short

# As many labels as a phone has room for.
_TICKS = 5
# About the pixels across a chart.
_MOST_COLUMNS = 400
# A scatter's height over its width. Within these, it takes the shape of its points.
_ASPECTS = 0.25, 0.75
# Blue, grey and orange, which stay apart in colour blindness, on white and on black.
_SHADES = ((40, 120, 240), (130, 140, 155), (240, 110, 10))


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float
    log: bool = False
    # For an axis that counts.
    whole: bool = False

    def __call__(self, values: ArrayLike) -> np.ndarray:
        """In per cent of the way from `low` to `high`."""
        scale: Any = np.log if self.log else np.asarray
        share = (scale(values) - scale(self.low)) / (scale(self.high) - scale(self.low))
        return np.round(100 * share, 2)

    def ticks(self) -> list[tuple[float, str]]:
        """Round values, with their places."""
        if self.log:
            decades = 10.0 ** np.arange(np.floor(np.log10(self.low)), np.log10(self.high) + 1)
            values = np.outer(decades, [1, 2, 5] if len(decades) < 4 else [1]).ravel()
        else:
            least = max((self.high - self.low) / _TICKS, self.whole)
            steps = np.array([1, 2, 5, 10]) * 10.0 ** np.floor(np.log10(least))
            step = steps[steps >= least][0]
            values = np.arange(np.ceil(self.low / step), self.high / step + 1) * step + 0.0
        values = values[(values >= self.low) & (values <= self.high)]
        for digits in (6, 12):  # Such as the seconds of one day, counted from 1970.
            labels = [short(value, digits) for value in values]
            if len(set(labels)) == len(labels):
                break
        return list(zip(self(values).tolist(), labels, strict=True))


def ranked(values: ArrayLike, x_label: str, y_label: str) -> Markup:
    """Columns from the largest value down. Thousands of them merge into one outline."""
    heights = np.sort(np.nan_to_num(np.asarray(values, float)))[::-1]
    count = len(heights)
    x, y = Axis(x_label, 0.5, count + 0.5, whole=True), Axis(y_label, 0, 1.05 * heights[0] or 1)
    firsts = np.unique(np.linspace(0, count, _MOST_COLUMNS, endpoint=False).astype(int))
    edges = x(np.append(firsts, count) + 0.5)
    gap = 0.15 * (edges[1] - edges[0]) if count <= _MOST_COLUMNS / 8 else 0
    columns = zip(edges[:-1] + gap, edges[1:] - gap, y(heights[firsts]), strict=True)
    return render("chart.html", kind="ranked", x=x, y=y, columns=columns)


def curve(values: ArrayLike, x_label: str, y_label: str, mark: int | None = None) -> Markup:
    """Values against 1, 2, ... With a `mark`, which gets a line, those are on a log scale."""
    heights = np.asarray(values, float)
    steps, heights = 1 + np.flatnonzero(np.isfinite(heights)), heights[np.isfinite(heights)]
    if not len(steps):
        return Markup()
    # Some height, even if the values are all equal.
    margin = max(0.06 * np.ptp(heights), 1e-4 * heights.max()) or 1.0
    x = Axis(x_label, 1, max(2, steps[-1], mark or 0), log=bool(mark), whole=True)
    y = Axis(y_label, max(heights.min() - margin, 0), heights.max() + margin)
    points = list(zip(x(steps), y(heights), strict=True))
    return render("chart.html", kind="curve", x=x, y=y, points=points, mark=mark)


def scatter(
    places: np.ndarray,
    sizes: np.ndarray,
    shades: np.ndarray,
    numbers: np.ndarray,
    labels: Sequence[str],
) -> Markup:
    """To scale: a circle a row of `places`, with an area by its size and a shade from 0 to 1."""
    middle, spans = (places.max(axis=0) + places.min(axis=0)) / 2, np.ptp(places, axis=0)
    width = 1.12 * max(spans[0], spans[1] / _ASPECTS[1], 1e-9 * np.abs(middle).max()) or 1.0
    aspect = max(1.12 * spans[1] / width, _ASPECTS[0])
    x, y = (
        Axis(label, centre - span / 2, centre + span / 2)
        for label, centre, span in zip(labels, middle, (width, aspect * width), strict=True)
    )
    largest = np.clip(40 / np.sqrt(len(places)), 0.7, 3.5)
    radii = np.maximum(largest * np.sqrt(sizes / (sizes.max() or 1)), largest / 3).round(2)
    red, green, blue = (np.interp(shades, (0, 0.5, 1), stops) for stops in np.transpose(_SHADES))
    colours = map("rgb({:.0f} {:.0f} {:.0f})".format, red, green, blue, strict=True)
    circles = zip(radii, x(places[:, 0]), y(places[:, 1]), colours, numbers, strict=True)
    # Large ones first, so that they hide no small one.
    drawn = sorted(circles, key=lambda circle: -circle[0])
    return render("chart.html", kind="scatter", x=x, y=y, circles=drawn, aspect=aspect)


def render(template: str, **values: Any) -> Markup:
    return Markup(_templates().get_template(template).render(values))


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader([Path(__file__).parent / "templates", dashboard_templates()])
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    templates.filters |= {f.__name__: f for f in (duration, figure, pace, percent, short)}
    templates.globals |= {"ranked": ranked, "curve": curve, "DELAYS": DELAYS}
    return templates
