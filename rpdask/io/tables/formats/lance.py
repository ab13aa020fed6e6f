"""Lance data sets, at the version that they have when they are opened."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import lance
import pyarrow as pa

from rpdask.io.dataset import Dataset
from rpdask.io.location import Location, name_of_all, printable
from rpdask.io.options import ReadOptions
from rpdask.io.parts import reading
from rpdask.io.tables.formats import streams
from rpdask.io.tables.formats.object_store import address
from rpdask.io.tables.fragments import Fragment, Fragments


def read(folders: list[Location], options: ReadOptions) -> list[Dataset]:
    fragments = []
    for folder in folders:
        with reading(folder.name):
            url, settings = address(folder)
            fragments.append(_fragment(folder.name, lance.dataset(url, storage_options=settings)))
    return [Fragments(name_of_all(folders), fragments).dataset(options)]


def from_object(source: Any, options: ReadOptions) -> Dataset:
    source = source.to_lance() if hasattr(source, "to_lance") else source  # A LanceDB table.
    if not isinstance(source, lance.LanceDataset):
        return streams.from_object(source, options)
    name = printable(source.uri)
    return Fragments(name, [_fragment(name, source)]).dataset(options)


def _fragment(name: str, dataset: lance.LanceDataset) -> Fragment:
    # A scan knows the filter that the data set may have been opened with.
    count = dataset.scanner(columns=[], with_row_id=True).count_rows()
    return Fragment(name, dataset.scanner().projected_schema, count, partial(_read, dataset))


def _read(
    dataset: lance.LanceDataset, names: list[str], rows: slice, length: int
) -> Iterable[pa.RecordBatch]:
    # Lance takes a name for an expression.
    quoted = {name: "`{}`".format(name.replace("`", "``")) for name in names}
    count = rows.stop - rows.start
    return dataset.to_batches(quoted, offset=rows.start, limit=count, batch_size=length)
