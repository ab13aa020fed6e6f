"""Parquet files, read by row groups."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate, pairwise
from urllib.parse import unquote
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq

from rpdask.io.dataset import Dataset
from rpdask.io.location import Location, name_of_all, printable
from rpdask.io.options import ReadOptions
from rpdask.io.parts import reading
from rpdask.io.tables.fragments import Fragment, Fragments, batch_rows, extended

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class _File:
    location: Location
    # New for each open, so that no worker reuses the footer of an older file.
    visit: str = field(default_factory=lambda: uuid4().hex)

    @contextmanager
    def opened(self, footer: pq.FileMetaData | None = None) -> Iterator[pq.ParquetFile]:
        at = self.location
        with pa.OSFile(at.path) if at.local else at.open(cache_type="none") as stream:
            # A buffer keeps a large row group's bytes from being loaded whole.
            yield pq.ParquetFile(stream, metadata=footer, buffer_size=2**22, pre_buffer=False)

    def batches(self, names: list[str], rows: slice, length: int) -> Iterator[pa.RecordBatch]:
        footer, starts = _footer(self)
        groups = range(bisect_right(starts, rows.start) - 1, bisect_left(starts, rows.stop))
        left = rows.stop - rows.start
        length = min(left, batch_rows(names, length))
        with self.opened(footer) as file:
            for batch in file.iter_batches(length, groups, names, use_threads=False):
                yield batch.select(names)[:left]
                if (left := left - len(batch)) <= 0:
                    return


# A footer grows with its file, so parsing it for every block would take quadratic time.
@lru_cache(maxsize=4)
def _footer(file: _File) -> tuple[pq.FileMetaData, list[int]]:
    """The metadata, and the rows at which the row groups start and end."""
    with file.opened() as opened:
        footer = opened.metadata
    counts = (footer.row_group(i).num_rows for i in range(footer.num_row_groups))
    return footer, [0, *accumulate(counts)]


def read(files: list[Location], options: ReadOptions) -> list[Dataset]:
    fragments = [fragment_of(file) for file in files]
    fragments = list(map(extended, fragments, _folder_columns(files), strict=True))
    return [Fragments(name_of_all(files), fragments).dataset(options)]


def fragment_of(location: Location) -> Fragment:
    file = _File(location)
    with reading(location.name):
        if not location.size():
            return Fragment(location.name, pa.schema([]), 0, file.batches)
        footer, starts = _footer(file)
        schema = footer.schema.to_arrow_schema()
    runs = [stop - start for start, stop in pairwise(starts)]
    return Fragment(location.name, schema, starts[-1], file.batches, runs)


def _folder_columns(files: list[Location]) -> list[dict[str, pa.Array]]:
    """Folders called day=1 hold a column. As in pandas it is categorical, and so no feature."""
    pairs = (re.findall(r"/([^/=]+)=([^/]*)(?=/)", printable(file.path)) for file in files)
    found = [{k: None if v == _HIVE_NULL else unquote(v) for k, v in each} for each in pairs]
    whole = re.compile(r"0|-?[1-9]\d{0,17}")
    text = {k for each in found for k, v in each.items() if not whole.fullmatch(v or "0")}

    def column(name: str, value: str | None) -> pa.Array:
        kind = pa.string() if name in text else pa.int64()
        return pa.array([value], pa.string()).cast(kind).dictionary_encode()

    return [{name: column(name, value) for name, value in each.items()} for each in found]
