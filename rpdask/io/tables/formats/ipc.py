"""Arrow IPC files and streams, and Feather, which is the file format under another name."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate, islice
from mmap import ACCESS_READ, mmap
from typing import Any

import pyarrow as pa

from rpdask.io.dataset import Dataset
from rpdask.io.location import Location, name_of_all
from rpdask.io.options import ReadOptions
from rpdask.io.parts import reading
from rpdask.io.tables.fragments import Fragment, Fragments

_FILE_MAGIC = b"ARROW1"
_NO_COLUMNS = pa.schema([])


@dataclass(frozen=True)
class _File:
    location: Location
    # The columns to choose from. None of a mapped file, where choosing would copy whole batches.
    names: list[str]
    # The rows at which the batches start and end.
    starts: list[int]
    # In a stream whose dictionaries do not change on the way, where each batch's bytes start.
    offsets: list[int]
    # Kept alive for as long as the file may be read, such as its temporary folder.
    owner: Any

    def batches(self, names: list[str], rows: slice, length: int) -> Iterator[pa.RecordBatch]:
        first, wanted = bisect_right(self.starts, rows.start) - 1, set(names)
        fields = [i for i, name in enumerate(self.names) if name in wanted]
        with _opened(self.location) as source:
            batches = _batches(source, fields, first, self.offsets)
            for start, batch in zip(self.starts[first:], batches, strict=False):
                yield batch.select(names)[max(0, rows.start - start) : rows.stop - start]
                if start + len(batch) >= rows.stop:
                    return


@contextmanager
def _opened(location: Location) -> Iterator[Any]:
    """A local file is mapped, so that only the rows and columns that are used are read."""
    with location.open() as source:
        # Arrow's own map would have the system load all of each batch that is looked at.
        if location.local:
            yield pa.BufferReader(mmap(source.fileno(), 0, access=ACCESS_READ))
        else:
            yield pa.PythonFile(source, "r")


def _reader(source: Any, fields: list[int] | None = None) -> Any:
    is_file = source.read_at(len(_FILE_MAGIC), 0) == _FILE_MAGIC
    source.seek(0)
    options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
    return (pa.ipc.open_file if is_file else pa.ipc.open_stream)(source, options=options)


def _batches(source: Any, fields: Any, first: int, offsets: list[int]) -> Iterator[pa.RecordBatch]:
    if isinstance(reader := _reader(source, fields), pa.ipc.RecordBatchFileReader):
        return map(reader.get_batch, range(first, reader.num_record_batches))
    if first and offsets:
        reader.read_next_batch()  # The dictionaries come with the first batch.
        source.seek(offsets[first])
    return islice(reader, 0 if offsets else first, None)


def read(files: list[Location], options: ReadOptions) -> list[Dataset]:
    return [Fragments(name_of_all(files), list(map(fragment_of, files))).dataset(options)]


def fragment_of(location: Location, owner: Any = None) -> Fragment:
    with reading(location.name), _opened(location) as source:
        is_file = isinstance(reader := _reader(source), pa.ipc.RecordBatchFileReader)
        runs, offsets = (_counts_in_file(source, reader), []) if is_file else _scan(source, 0)
        can_skip = is_file or bool(offsets)
        is_mapped = location.local and can_skip and _is_in_place(source)
    names = [] if is_mapped else reader.schema.names
    file = _File(location, names, [0, *accumulate(runs)], offsets, owner)
    decoded = None if is_mapped else runs if can_skip else [sum(runs)]
    return Fragment(location.name, reader.schema, sum(runs), file.batches, decoded, is_mapped)


def _counts_in_file(source: Any, reader: pa.ipc.RecordBatchFileReader) -> list[int]:
    """A file holds a stream after its magic, in which batches can be counted without decoding."""
    try:
        runs = _scan(source, 8, reader.num_record_batches)[0]
        if sum(runs) == reader.count_rows():
            return runs
    except (pa.ArrowInvalid, OSError, AttributeError):  # Not every writer leaves a valid one.
        pass
    return [len(reader.get_batch(i)) for i in range(reader.num_record_batches)]


def _scan(source: Any, start: int, limit: int | None = None) -> tuple[list[int], list[int]]:
    """The rows of each batch, and its offset if all dictionaries come before the first."""
    runs: list[int] = []
    offsets, can_skip = [source.seek(start)], True
    for message in pa.ipc.MessageReader.open_stream(source):
        if message.type == "record batch":
            runs.append(len(pa.ipc.read_record_batch(message, _NO_COLUMNS)))
            offsets.append(source.tell())
        else:
            can_skip = not runs
        if len(runs) == limit:
            break
    return runs, offsets * can_skip


def _is_in_place(source: pa.BufferReader) -> bool:
    """Whether the values stand in the file as they are, and not compressed."""
    columns = next(filter(len, _batches(source, None, 0, [])), pa.record_batch([])).columns
    source.seek(0)
    start = source.read_buffer(1).address
    buffers = (buffer for column in columns for buffer in column.buffers() if buffer)
    return all(0 <= buffer.address - start < source.size() for buffer in buffers)
