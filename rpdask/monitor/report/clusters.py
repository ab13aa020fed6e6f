"""What the report of a clustering or a saved model says."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import zarr
from markupsafe import Markup

from rpdask.clustering.model import Model
from rpdask.monitor.charts import scatter
from rpdask.monitor.report.columns import FULL_COLOUR, Columns, column_names
from rpdask.monitor.report.geometry import Neighbours, neighbours, principal_plane
from rpdask.monitor.report.pictures import CentrePictures, label_colours, label_map
from rpdask.results.profiles import Examples, Profile
from rpdask.results.records import read_record
from rpdask.results.stores import read_array
from rpdask.results.texts import MOST_DESCRIBED, WORST_TEXTS, Texts

TYPICAL_ROWS = 3
# Every cluster is in the table. The largest are described too, until they fill this.
DETAIL_BYTES = 12 * 2**20
# A spread this many times the median has the fullest colour, so that like clusters look alike.
_WIDE = 1.5


class _Measures(NamedTuple):
    # Rows, or weight for a model that labelled none.
    sizes: np.ndarray
    weights: np.ndarray
    # Root mean square distances, which are NaN for a cluster without rows.
    spreads: np.ndarray

    @property
    def error(self) -> float:
        return float(np.nansum(self.weights * self.spreads**2) / (self.weights.sum() or 1))


def describe_clusters(group: zarr.Group, image_shape: Sequence[int] | None) -> dict[str, Any]:
    model: Model = read_record(group, Model)
    pictures = CentrePictures(model.centers, image_shape) if image_shape else None
    profile: Profile = read_record(group, Profile)
    measures = sizes, weights, spreads = _measures(group, model, profile)
    near = neighbours(model.scaled_centers, spreads)
    largest = np.argsort(-sizes, kind="stable")[:MOST_DESCRIBED]
    columns = None
    if column_names(model) and weights.any():
        columns = Columns(model, profile, weights, measures.error)
    is_raster = "labels" in group and group["labels"].ndim > 1  # type: ignore[union-attr]
    colours = label_colours(len(sizes)) if is_raster else None
    clusters = {
        "sizes": _rounded(sizes) if sizes.dtype.kind == "f" else sizes.tolist(),
        "weights": None if profile.cluster_weights is None else _rounded(weights),
        "spreads": _rounded(spreads),
        "gaps": _rounded(near.gaps),
        "closest": near.closest.tolist(),
        "changes": model.changes,
        "details": dict(_details(group, largest, near, columns, pictures, colours)),
    }
    return {
        "model": model,
        "unit": "rows" if "sizes" in group else "weight",
        "measures": measures,
        "clusters": clusters,
        "drawn": len(largest),
        "map": _map(model, largest, sizes[largest], spreads[largest]),
        "columns": columns,
        "heatmap": columns and columns.heatmap(),
        "full_colour": FULL_COLOUR,
        "has_pictures": bool(pictures),
        "has_texts": "keywords" in group,
        "raster": None if colours is None else label_map(group, colours),
        "worst": _worst_rows(group) if "labels" in group else [],
    }


def _measures(group: zarr.Group, model: Model, profile: Profile) -> _Measures:
    sizes = read_array(group, "sizes") if "sizes" in group else model.masses
    if "labels" not in group:  # The figures of the fit are all there is.
        return _Measures(sizes, model.masses, np.where(model.masses > 0, model.radii, np.nan))
    weights = sizes if profile.cluster_weights is None else profile.cluster_weights
    is_known = "weighted" in group.attrs
    errors = read_array(group, "errors") if is_known else _plain_errors(group, len(sizes))
    return _Measures(sizes, weights, np.sqrt(errors / np.where(weights > 0, weights, np.nan)))


def _plain_errors(group: Any, k: int) -> np.ndarray:
    """For results of 0.2.0 and before, whose errors may be of weights that they did not keep."""
    labels, distances, errors = group["labels"], group["distances"], np.zeros(k + 1)
    for at in np.ndindex(labels.cdata_shape):
        squares = np.square(distances.blocks[at].ravel(), dtype=np.float64)
        errors += np.bincount(labels.blocks[at].ravel() + 1, squares, k + 1)
    return errors[1:]


def _details(
    group: Any,
    clusters: np.ndarray,
    near: Neighbours,
    columns: Columns | None,
    pictures: CentrePictures | None,
    colours: np.ndarray | None,
) -> Iterator[tuple[int, dict[str, Any]]]:
    """What is known of each of those clusters, beyond the figures in the table."""
    typical = np.empty((len(clusters), 0))
    if "labels" in group:
        rows = read_array(group, "nearest_rows")[clusters, :TYPICAL_ROWS]
        typical = row_names(group, rows, group["labels"].shape)
    texts = read_record(group, Texts) if "keywords" in group else None
    described = {number: i for i, number in enumerate(texts.described.tolist())} if texts else {}
    spent = 0
    for number, names in zip(clusters.tolist(), typical, strict=True):
        distances = _rounded(near.distances[number])
        detail: dict[str, Any] = {
            "nearest": list(zip(near.nearest[number].tolist(), distances, strict=True)),
            "rows": [name for name in names if name is not None],
        }
        if texts and number in described:
            detail["keywords"] = texts.keywords[described[number]].split()
            detail["texts"] = list(filter(None, texts.typical_texts[described[number]]))
        if columns:
            detail["columns"] = columns.telling(number)
        if pictures:
            detail["picture"] = pictures.of(number)
        if colours is not None:
            detail["colour"] = colours[number, :3].tolist()
        if (spent := spent + len(json.dumps(detail))) > DETAIL_BYTES:
            return
        yield number, detail


def _worst_rows(group: Any) -> list[tuple[Any, ...]]:
    examples: Examples = read_record(group, Examples)
    names = row_names(group, examples.worst_rows[:WORST_TEXTS], group["labels"].shape)
    texts = read_array(group, "worst_texts") if "worst_texts" in group else [""] * len(names)
    return list(zip(names, texts, examples.worst_labels, examples.worst_distances, strict=False))


def _map(model: Model, numbers: np.ndarray, sizes: np.ndarray, spreads: np.ndarray) -> Markup:
    centers = model.scaled_centers[numbers]
    if centers.shape[1] == 2:
        places = centers.astype(float)
        labels = [name + ", scaled" * bool(model.scale) for name in column_names(model) or []]
    else:
        places, shares = principal_plane(centers)
        labels = [f"principal axis {i}: {s:.0%} of the variance" for i, s in enumerate(shares, 1)]
    spreads = np.nan_to_num(spreads)
    ratios = spreads / (np.median(spreads) or spreads.max() or 1)
    shades = np.interp(ratios, (1 / _WIDE, 1, _WIDE), (0, 0.5, 1))
    return scatter(places, sizes, shades, numbers, labels)


def _rounded(values: np.ndarray) -> list[float | None]:
    """Four digits keep the file small."""
    return [float(f"{v:.4g}") if abs(v) < np.inf else None for v in values.tolist()]


def row_names(group: Any, rows: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The rows' ids, or else their positions in an input of `shape`; None for a row of -1."""
    names = np.full(rows.shape, None)
    positions = np.unravel_index(rows[rows >= 0], shape)
    if "ids" in group and len(positions[0]):
        found = group["ids"].vindex[positions]
        texts = [n.decode(errors="replace") if isinstance(n, bytes) else str(n) for n in found]
    else:
        form = "{}" if len(shape) == 1 else "({})"
        texts = [form.format(", ".join(map(str, at))) for at in zip(*positions, strict=True)]
    names[rows >= 0] = texts
    return names
