"""Finding near-duplicates and subsets, and storing them."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array

from rpdask.clustering.memory import cached
from rpdask.clustering.model import Model
from rpdask.clustering.settings import Settings
from rpdask.curation import duplicates, subsets
from rpdask.curation.duplicates import Found
from rpdask.curation.segments import SEGMENT_BYTES, SEGMENTS_HELD, Ranked, best_first
from rpdask.curation.settings import MOST_COPIED, SHOWN_ROWS, DuplicateSettings, SubsetSettings
from rpdask.curation.thresholds import Trial, try_nearby
from rpdask.graphs.events import heard_by
from rpdask.graphs.executor import in_process
from rpdask.graphs.run import compute
from rpdask.io import Dataset, open_dataset
from rpdask.io.fingerprints import require_unchanged
from rpdask.nearest.sparse import is_wide_sparse
from rpdask.operations.running import Needs, require_columns, running

# Examples in a line of the summary, and the length of their texts.
_TOLD_PAIRS, _TOLD_CHARACTERS = 2, 60
# Past this, float64 skips whole numbers, such as times in nanoseconds.
_EXACT_FLOATS = 2**53
_Write = Callable[[Any], None]


def duplicate_needs(rows: da.Array) -> Needs:
    # Needs counts what is held twice.
    return Needs(held=SEGMENTS_HELD * min(SEGMENT_BYTES, 8 * int(rows.size)) // 2)


def subset_needs(model: Model | None = None) -> Needs:
    return Needs(held=model.centers.nbytes) if model else Needs(Settings(1))


def open_preferring(source: Any, prefer: Any, **options: Any) -> tuple[Dataset, np.ndarray | None]:
    """The rows, and their order by `prefer`: a column, an array beside them, a file or values."""
    if prefer is None:
        return open_dataset(source, **options), None
    if _are_whole(prefer):
        prefer = np.unique(prefer, return_inverse=True)[1].reshape(np.shape(prefer))
    try:
        data = open_dataset(source, **options | {"weights": prefer})
    except ValueError as error:
        data = open_dataset(source, **options)
        if not (isinstance(prefer, str) and data.columns):
            raise ValueError(str(error).replace("weights", "prefer", 1)) from None
        return data, _by_column(source, prefer, options)  # Dates and text have an order too.
    with in_process(data.in_memory):
        (values,) = compute("prefer", data.weights)
    data = replace(data, weights=None)
    if isinstance(prefer, str) and data.columns and (abs(values) >= _EXACT_FLOATS).any():
        with suppress(ValueError):  # No column of a table, or no whole numbers.
            return data, _by_column(source, prefer, options, whole_where=~np.isnan(values))
    return data, best_first(values)


def _are_whole(values: Any) -> bool:
    """Integers in memory, which are ranked first: as weights they would be float64."""
    is_held = isinstance(values, list | np.ndarray) or hasattr(values, "to_numpy")
    return is_held and np.asarray(values).dtype.kind in "iu"


def _by_column(source: Any, name: str, options: Any, whole_where: Any = None) -> np.ndarray:
    import pyarrow as pa
    import pyarrow.compute as pc

    kept: Any = open_dataset(source, **options | {"keep": [name]}).extra
    column = kept.compute()[0]
    if whole_where is not None and not pa.types.is_floating(column.type):  # A CSV file gives text.
        column = pc.if_else(whole_where, column, None).cast(pa.decimal128(38))
    return pc.array_sort_indices(column, "descending").to_numpy().astype(np.int64)


def open_against(source: Any) -> Dataset:
    """Messages call an array in memory X, which here is the other one."""
    try:
        data = open_dataset(source)
    except ValueError as error:
        raise ValueError(re.sub(r"^X\b(?!\S)", "against", str(error))) from None
    return replace(data, name="against") if data.in_memory else data


@dataclass(frozen=True)
class Dedup:
    data: Dataset
    settings: DuplicateSettings
    # Row numbers, best first.
    order: np.ndarray | None = None
    against: Dataset | None = None

    def __post_init__(self) -> None:
        if self.against:
            if self.order is not None:
                raise ValueError(
                    "prefer cannot be used with against, where no row yields to another"
                )
            names, width = self.data.columns, self.data.rows.shape[1]
            names = names if len(names or ()) > 1 else None
            require_columns(self.against, width, names, self.data.name)

    def find(self) -> Found:
        return self._run(duplicates.find)

    def trials(self, found: Found) -> list[Trial]:
        return self._run(partial(try_nearby, found))

    def in_words(self, trial: Trial) -> str:
        share = f"drops {'about ' * trial.is_estimate}{trial.share:.2%}"
        if not (pairs := trial.examples[:_TOLD_PAIRS]):
            return share
        rows, others, measures = zip(*pairs, strict=True)
        named = _names(self.data, rows), _names(self.against or self.data, others), measures
        told = map("{} for {} ({:.4g})".format, *named, strict=True)
        return f"{share}, such as {' and '.join(told)}"

    def _run(self, search: Callable[..., Any]) -> Any:
        data, against = self.data, self.against
        with running("dedup", data, duplicate_needs(data.rows)):
            rows, theirs = data.rows, None
            if against:
                rows, others = _alike(rows, against.rows)
                theirs = Ranked(others, against.name)
            result = search(Ranked(rows, data.name, self.order), self.settings, theirs)
        if against:
            require_unchanged(against.rows)
        return result


def _names(data: Dataset, rows: Sequence[int]) -> list[str]:
    """By their texts, ids or numbers."""
    from rpdask.results.curation import ids_at
    from rpdask.results.texts import named_texts

    with in_process(data.in_memory), heard_by():
        if texts := named_texts(data, rows):
            return [repr(texts[str(row)][:_TOLD_CHARACTERS]) for row in rows]
        kind = "row" if data.ids is None else "id"
        return [f"{kind} {name!r}" for name in ids_at(data, np.array(rows)).tolist()]


def _alike(*both: da.Array) -> list[Any]:
    """Wide sparse rows can be compared only with their like."""
    if not (sparse := list(filter(is_wide_sparse, both))):
        return list(both)
    meta = meta_from_array(sparse[0])
    return [rows.map_blocks(type(meta), meta=meta.astype(rows.dtype)) for rows in both]


def select(data: Dataset, settings: SubsetSettings, model: Model | None = None) -> subsets.Subset:
    if model:
        require_columns(data, model.centers.shape[1], model.columns)
    elif settings.take != "random":
        raise ValueError(f"take={settings.take!r} needs clusters to take the rows from")
    settings.count(len(data.rows))
    with running("select", data, subset_needs(model)):
        return subsets.select(data.rows if model else cached(data.rows), settings, model, data.name)


@dataclass(frozen=True)
class Outputs:
    """Claimed. The suffix of each result says what it gets."""

    results: Sequence[Any]
    survivors: Any
    # Asked when the writing begins, for what a result keeps of the run so far.
    history: Callable[[], dict[str, Any]]

    def check(self, data: Dataset) -> None:
        for output in filter(None, [*self.results, self.survivors]):
            if output.target.suffix == ".csv":
                from rpdask.results.tables import check_kept

                check_kept(output.target, data, features=output is self.survivors)

    def store_duplicates(self, dedup: Dedup, found: Found, trials: list[Trial]) -> None:
        from rpdask.results import curation
        from rpdask.results.texts import named_texts

        data, settings, partners = dedup.data, dedup.settings, dedup.against or dedup.data
        is_dropped = found.duplicate_of >= 0
        facts = {
            "kind": "duplicates",
            "settings": asdict(settings),
            "recall": found.recall,
            "recall_rows": found.recall_rows,
            "against": dedup.against and dedup.against.name,
        }
        measure = "similarity" if settings.cosine else "distance"
        columns = {"duplicate_of": found.duplicate_of, measure: settings.measures(found.distances)}

        def table(path: Any) -> None:
            named = {}
            if partners.ids is not None:
                ids = curation.ids_at(partners, found.duplicate_of.clip(0))
                named["duplicate_of_id"] = np.ma.array(ids, mask=~is_dropped)
            curation.write_table(path, data, columns | named, facts)

        def group(path: Any) -> None:
            pairs = np.array([pair[:2] for trial in trials for pair in trial.examples], int)
            rows, others = pairs.reshape(-1, 2).T
            originals, copies = np.unique(found.duplicate_of[is_dropped], return_counts=True)
            others = np.append(others, originals[np.argsort(-copies, kind="stable")[:MOST_COPIED]])
            texts = {"texts": named_texts(data, rows if dedup.against else np.append(rows, others))}
            if dedup.against:
                texts["against_texts"] = named_texts(dedup.against, others)
            more = {"invalid": found.invalid, "trials": [trial._asdict() for trial in trials]}
            arrays = columns | ({} if data.ids is None else {"ids": data.ids})
            curation.write_group(path, data, facts | more | texts | {"run": self.history()}, arrays)

        self._store(data, ~is_dropped, table, group)

    def store_subset(self, data: Dataset, subset: subsets.Subset, facts: dict[str, Any]) -> None:
        from rpdask.results import curation
        from rpdask.results.texts import named_texts

        facts, count = {"kind": "subset", **facts}, len(data.rows)
        is_picked = np.zeros(count, bool)
        is_picked[subset.rows] = True

        def table(path: Any) -> None:
            columns: dict[str, Any] = {}
            if data.ids is not None:
                columns["row"] = da.arange(count, chunks=data.rows.chunks[:1], dtype=np.int64)
            if facts["clusters"]:
                columns["label"] = np.zeros(count, np.int32)
                columns["label"][subset.rows] = subset.labels
            curation.write_table(path, data, columns, facts, is_picked)

        def group(path: Any) -> None:
            vectors = {
                "selected": (subset.rows, "picked"),
                "cluster_sizes": (subset.sizes, "cluster"),
                "cluster_picked": (subset.quotas, "cluster"),
            }
            if data.ids is not None:
                vectors["ids"] = curation.ids_at(data, subset.rows), "picked"
            texts = named_texts(data, subset.rows[:: -(-len(subset.rows) // SHOWN_ROWS)])
            more = {"invalid": subset.invalid, "texts": texts, "run": self.history()}
            curation.write_group(path, data, facts | more, {}, **vectors)

        self._store(data, is_picked, table, group)

    def _store(self, data: Dataset, survives: np.ndarray, table: _Write, group: _Write) -> None:
        from rpdask.results.curation import write_survivors

        if self.survivors:
            write_survivors(self.survivors, data, survives)
        for output in self.results:
            if output.target.suffix == ".html":  # A report is drawn from a stored result.
                from rpdask.monitor.report import write_report

                group(stored := replace(output.scratch / "result.zarr", name=data.name))
                write_report(stored, output)
            else:
                (group if output.target.suffix == ".zarr" else table)(output)
