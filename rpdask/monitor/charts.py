"""Small charts as inline SVG, so that a page needs nothing from the network."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup
from numpy.typing import ArrayLike

from rpdask.monitor.wording import DELAYS, duration, figure, pace, short

# Blue, grey and orange, which stay apart in colour blindness.
_SHADES = ((20, 100, 230), (110, 120, 135), (235, 100, 0))


@dataclass(frozen=True)
class Axis:
    """Maps values from `low` to `high` onto the pixels from `start` to `end`."""

    label: str
    low: float
    high: float
    start: float
    end: float
    log: bool = False

    def __call__(self, values: ArrayLike) -> np.ndarray:
        scale: Any = np.log if self.log else np.asarray
        share = (scale(values) - scale(self.low)) / (scale(self.high) - scale(self.low))
        return np.round(self.start + share * (self.end - self.start), 1)

    def ticks(self, whole: bool = False) -> list[tuple[float, str]]:
        """Round values with their pixels; `whole` is for an axis that counts."""
        if self.log:
            decades = 10.0 ** np.arange(np.floor(np.log10(self.low)), np.log10(self.high) + 1)
            values = np.outer(decades, [1, 2, 5] if len(decades) < 5 else [1]).ravel()
        else:
            least = max((self.high - self.low) / 6, whole)
            steps = np.array([1, 2, 5, 10]) * 10.0 ** np.floor(np.log10(least))
            step = steps[steps >= least][0]
            values = np.arange(np.ceil(self.low / step), self.high / step + 1) * step + 0.0
        values = values[(values >= self.low) & (values <= self.high)]
        labels = [short(value, digits=6) for value in values]
        return list(zip(self(values).tolist(), labels, strict=True))


def _axes(
    labels: tuple[str, str],
    across: tuple[float, float],
    up: tuple[float, float],
    size: tuple[int, int] = (480, 220),
    log_x: bool = False,
) -> dict[str, Any]:
    y = Axis(labels[1], *up, start=size[1] - 38, end=10)
    margin = 28 + 8 * max(len(text) for _, text in y.ticks())
    x = Axis(labels[0], *across, start=margin, end=size[0] - 14, log=log_x)
    return {"x": x, "y": y, "width": size[0], "height": size[1]}


def _padded(values: np.ndarray) -> tuple[float, float]:
    """A range around the values, with some width even if they are all equal."""
    low, high = float(values.min()), float(values.max())
    margin = max(0.06 * (high - low), 1e-4 * abs(high)) or 1.0
    return low - margin, high + margin


def ranked(values: ArrayLike, x_label: str, y_label: str) -> Markup:
    """Columns from the largest value down. Thousands of them merge into one outline."""
    heights = np.sort(np.nan_to_num(np.asarray(values, float)))[::-1]
    count = len(heights)
    axes = _axes((x_label, y_label), (0.5, count + 0.5), (0, 1.05 * heights[0] or 1))
    firsts = np.unique(np.linspace(0, count, 400, endpoint=False).astype(int))
    edges = axes["x"](np.append(firsts, count) + 0.5)
    gap = 0.15 * (edges[1] - edges[0]) if count <= 100 else 0
    columns = zip(edges[:-1] + gap, edges[1:] - gap, axes["y"](heights[firsts]), strict=True)
    return render("chart.svg", kind="ranked", **axes, columns=columns)


def curve(
    values: Sequence[float],
    x_label: str,
    y_label: str,
    mark: int | None = None,
    log_x: bool = False,
) -> Markup:
    """Values against 1, 2, ..., with a line at `mark`."""
    heights = np.asarray(values, float)
    steps = np.flatnonzero(np.isfinite(heights)) + 1
    if not len(steps):
        return Markup()
    heights = heights[steps - 1]
    low, high = _padded(heights)
    across = (1, max(2, steps[-1], mark or 0))
    axes = _axes((x_label, y_label), across, (max(low, 0), high), log_x=log_x)
    points = list(zip(axes["x"](steps), axes["y"](heights), strict=True))
    return render("chart.svg", kind="curve", **axes, points=points, mark=mark)


def bubbles(places: np.ndarray, sizes: np.ndarray, shades: np.ndarray, labels: Any) -> Markup:
    """One circle a row of `places`, with an area by its size and a shade from 0 to 1."""
    axes = _axes(labels, _padded(places[:, 0]), _padded(places[:, 1]), size=(620, 470))
    largest = np.clip(260 / np.sqrt(len(places)), 5, 20)
    radii = np.maximum(largest * np.sqrt(sizes / (sizes.max() or 1)), largest / 4).round(1)
    xs, ys = axes["x"](places[:, 0]), axes["y"](places[:, 1])
    red, green, blue = (np.interp(shades, (0, 0.5, 1), stops) for stops in np.transpose(_SHADES))
    colours = list(map("rgb({:.0f} {:.0f} {:.0f})".format, red, green, blue))
    # Large ones first, so that they hide no small one.
    circles = [(i, xs[i], ys[i], radii[i], colours[i]) for i in np.argsort(-radii, kind="stable")]
    return render("chart.svg", kind="bubbles", **axes, circles=circles)


def render(template: str, **values: Any) -> Markup:
    return Markup(_templates().get_template(template).render(values))


@cache
def _templates() -> jinja2.Environment:
    import distributed

    folders = [Path(__file__).parent, Path(distributed.__file__).parent / "http"]
    loader = jinja2.FileSystemLoader([folder / "templates" for folder in folders])
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    templates.filters |= {f.__name__: f for f in (duration, figure, pace, short)}
    templates.globals |= {"ranked": ranked, "curve": curve, "DELAYS": DELAYS}
    return templates
