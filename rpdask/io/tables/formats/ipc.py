"""Arrow IPC files and streams, and Feather, which is the file format under another name."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import pyarrow as pa

from rpdask.io.dataset import Dataset
from rpdask.io.location import Location, name_of_all
from rpdask.io.options import ReadOptions
from rpdask.io.parts import reading
from rpdask.io.tables.fragments import Fragment, Fragments
from rpdask.io.tables.table import dataset_of

_FILE_MAGIC = b"ARROW1"
_NO_COLUMNS = pa.schema([])


@dataclass(frozen=True)
class _File:
    location: Location
    # The rows at which the batches start and end.
    starts: list[int]
    # In a stream, where each batch's bytes start.
    offsets: list[int] | None
    # False for a stream whose dictionaries change on the way.
    can_skip: bool = True
    # Kept alive for as long as the file may be read, such as its temporary folder.
    owner: Any = None

    def batches(self, names: list[str], rows: slice, length: int) -> Iterator[pa.RecordBatch]:
        first = bisect_right(self.starts, rows.start) - 1
        with _opened(self.location) as source:
            for start, batch in zip(
                self.starts[first:], self._from(source, names, first), strict=False
            ):
                for at in range(max(rows.start, start), min(rows.stop, start + len(batch)), length):
                    yield batch.select(names).slice(at - start, min(length, rows.stop - at))
                if start + len(batch) >= rows.stop:
                    return

    def _from(self, source: Any, names: list[str], first: int) -> Iterator[pa.RecordBatch]:
        open_reader = pa.ipc.open_file if self.offsets is None else pa.ipc.open_stream
        fields = sorted(map(open_reader(source).schema.get_field_index, names))
        source.seek(0)
        reader = open_reader(
            source, options=pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
        )
        if self.offsets is None:
            yield from map(reader.get_batch, range(first, reader.num_record_batches))
            return
        # The dictionaries come with the first batch.
        for _ in range(min(first, 1) if self.can_skip else first):
            reader.read_next_batch()
        if first:
            source.seek(self.offsets[first] if self.can_skip else source.tell())
        yield from reader


@contextmanager
def _opened(location: Location) -> Iterator[Any]:
    """A local file is mapped, so that only the rows and columns that are used are read."""
    with pa.memory_map(location.path) if location.local else location.open() as source:
        yield source if location.local else pa.PythonFile(source, "r")


def read(files: list[Location], options: ReadOptions) -> list[Dataset]:
    return [dataset_of(Fragments(name_of_all(files), list(map(fragment_of, files))), options)]


def fragment_of(location: Location, owner: Any = None) -> Fragment:
    with reading(location.name), _opened(location) as source:
        is_file = source.read(len(_FILE_MAGIC)) == _FILE_MAGIC
        source.seek(0)
        reader = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(source)
        file = _File(location, [0], None, owner=owner)
        if is_file:
            runs = _counts_in_file(source, reader)
        else:
            runs, offsets, can_skip = _scan(source)
            file = replace(file, offsets=offsets, can_skip=can_skip)
        file = replace(file, starts=[0, *accumulate(runs)])
        runs = runs if file.can_skip else [sum(runs)]
        is_mapped = location.local and file.can_skip and _is_in_place(location, is_file)
    return Fragment(
        location.name,
        reader.schema,
        sum(runs),
        file.batches,
        None if is_mapped else runs,
        is_mapped,
    )


def _counts_in_file(source: Any, reader: pa.ipc.RecordBatchFileReader) -> list[int]:
    """A file holds a stream after its magic, in which batches can be counted without decoding."""
    try:
        source.seek(8)
        runs = _scan(source, reader.num_record_batches)[0]
        if sum(runs) == reader.count_rows():
            return runs
    except (pa.ArrowInvalid, OSError, AttributeError):  # Not every writer leaves a valid one.
        pass
    return [len(reader.get_batch(i)) for i in range(reader.num_record_batches)]


def _scan(source: Any, limit: int | None = None) -> tuple[list[int], list[int], bool]:
    """The rows and offset of each batch, and whether all dictionaries come before the first."""
    runs: list[int] = []
    offsets, can_skip = [], True
    messages = pa.ipc.MessageReader.open_stream(source)
    while len(runs) != limit:
        offset = source.tell()
        if (message := next(messages, None)) is None:
            break
        if message.type == "record batch":
            runs.append(len(pa.ipc.read_record_batch(message, _NO_COLUMNS)))
            offsets.append(offset)
        elif runs:
            can_skip = False
    return runs, offsets, can_skip


def _is_in_place(location: Location, is_file: bool) -> bool:
    """Whether the values stand in the file as they are, and not compressed."""
    with pa.memory_map(location.path) as source:
        whole = source.read_buffer()
    reader = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(whole)
    batches = map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader
    columns = next(filter(len, batches), pa.record_batch([])).columns
    buffers = (buffer for column in columns for buffer in column.buffers() if buffer)
    return all(0 <= buffer.address - whole.address < whole.size for buffer in buffers)
