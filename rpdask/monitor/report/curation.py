"""What the reports of near-duplicates and of a subset say."""

from typing import Any, NamedTuple

import numpy as np

from rpdask.curation.settings import MOST_COPIED, SHOWN_ROWS
from rpdask.monitor.report.clusters import row_names
from rpdask.results.stores import read_array

_BINS = 10
# Clusters are put in this many bands by size, each with as many clusters.
_BANDS = 8


class _Row(NamedTuple):
    name: str
    text: str


def describe_duplicates(group: Any) -> dict[str, Any]:
    facts = group.attrs
    measure = "similarity" if "similarity" in group else "distance"
    duplicate_of = read_array(group, "duplicate_of")
    is_dropped = duplicate_of >= 0
    originals, copies = np.unique(duplicate_of[is_dropped], return_counts=True)
    most = np.argsort(-copies, kind="stable")[:MOST_COPIED]

    def named(rows: Any, are_partners: bool = False) -> list[_Row]:
        if are_partners and facts["against"]:
            return _named(rows, rows, facts.get("against_texts"))
        names = row_names(group, np.array(rows, int), is_dropped.shape)
        return _named(rows, names, facts.get("texts"))

    trials = []
    for trial in facts["trials"]:
        rows, partners, measures = list(zip(*trial["examples"], strict=True)) or [()] * 3
        pairs = zip(named(rows), named(partners, True), measures, strict=True)
        trials.append(trial | {"pairs": list(pairs)})
    values, threshold = read_array(group, measure)[is_dropped], facts["settings"]["threshold"]
    return {
        "measure": measure,
        "dropped": len(values),
        "originals": len(originals),
        "trials": trials,
        "most_copied": list(zip(named(originals[most], True), copies[most], strict=True)),
        "bins": _bins(values, threshold, equal=float(measure == "similarity")),
    }


def _bins(values: np.ndarray, threshold: float, equal: float) -> list[tuple[float, float, int]]:
    """The ends and the count of each bin, from the value of `equal` rows to the threshold."""
    edges = np.linspace(equal, threshold, _BINS + 1 if threshold != equal else 2)
    shares = (values - equal) / (threshold - equal or 1)
    counts, _ = np.histogram(shares.clip(0, 1), len(edges) - 1, (0, 1))
    return list(zip(edges, edges[1:], counts, strict=False))


def describe_subset(group: Any) -> dict[str, Any]:
    selected, texts = read_array(group, "selected"), group.attrs.get("texts", {})
    sizes, picked = (read_array(group, name) for name in ("cluster_sizes", "cluster_picked"))
    sizes, picked = sizes[sizes > 0], picked[sizes > 0]
    bands = np.array_split(np.argsort(sizes, kind="stable"), min(_BANDS, len(sizes)))
    shown = np.searchsorted(selected, sorted(map(int, texts)))
    shown = shown if texts else np.arange(0, len(selected), 1 + len(selected) // SHOWN_ROWS)
    names = row_names(group, shown, selected.shape) if "ids" in group else selected[shown]
    return {
        "sizes": sizes,
        "picked": picked,
        "bands": [(sizes[band], picked[band]) for band in bands],
        "left_out": np.count_nonzero(picked == 0),
        "left_out_by_chance": round(((1 - picked.sum() / sizes.sum()) ** sizes).sum()),
        "shown": _named(selected[shown], names, texts),
    }


def _named(rows: Any, names: Any, texts: dict[str, str] | None) -> list[_Row]:
    found = ((texts or {}).get(str(row), "") for row in rows)
    return list(map(_Row, map(str, names), found, strict=True))
