"""Arrow IPC files and streams, and Feather, which is the file format under another name."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate, islice
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rpdask.io.dataset import Dataset
from rpdask.io.location import Location, name_of_all
from rpdask.io.options import ReadOptions
from rpdask.io.parts import reading
from rpdask.io.tables.fragments import Fragment, Fragments
from rpdask.io.tables.kept import copied

_FILE_MAGIC = b"ARROW1"
_NO_COLUMNS = pa.schema([])
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
# Choosing columns makes Arrow copy them before it decodes them, so it must save this share.
_WORTH_SKIPPING = 0.2


@dataclass(frozen=True)
class _File:
    location: Location
    # Each column's share of the bytes. Empty if values stand in a mapped file as they are.
    shares: dict[str, float]
    # The rows at which the batches start and end.
    starts: list[int]
    # In a stream whose dictionaries do not change on the way, where each batch's bytes start.
    offsets: list[int]
    # What keeps a temporary file alive. Nobody changes such a file, so views of it are safe.
    owner: Any

    def batches(self, names: list[str], rows: slice, length: int) -> Iterator[Any]:
        first, end = bisect_right(self.starts, rows.start) - 1, bisect_left(self.starts, rows.stop)
        wanted = set(names)
        fields = [i for i, name in enumerate(self.shares) if name in wanted]
        skipped = sum(share for name, share in self.shares.items() if name not in wanted)
        with _opened(self.location) as (source, file):
            chosen = fields if skipped > _WORTH_SKIPPING else None
            batches = islice(_batches(source, chosen, first, self.offsets), end - first)
            if self.shares:
                for start, batch in zip(self.starts[first:end], batches, strict=False):
                    yield batch.select(names)[max(0, rows.start - start) : rows.stop - start]
                return
            table, start = pa.Table.from_batches(batches).select(names), self.starts[first]
            table = table[rows.start - start : rows.stop - start]
            for start in range(0, len(table), length):
                piece = table[start : start + length]
                yield piece if self.owner else _loaded(piece, source, file)


@contextmanager
def _opened(location: Location) -> Iterator[tuple[Any, IO[bytes]]]:
    """A local file is mapped, so that only the rows and columns that are used are read."""
    with Path(location.path).open("rb") if location.local else location.open() as file:
        # Arrow's own map would have the system load all of each batch that is looked at.
        if location.local:
            yield pa.BufferReader(mmap(file.fileno(), 0, access=ACCESS_READ)), file
        else:
            yield pa.PythonFile(file, "r"), file


def _loaded(table: pa.Table, source: pa.BufferReader, file: Any) -> pa.Table:
    """Apart from the map, whose views would change or vanish with the file.

    Vectors are read from the file, which is quicker than to touch the pages of the map.
    """
    column, kind = table.column(0), table.schema.types[0]
    is_plain = isinstance(kind, _LISTS) and pa.types.is_floating(kind.value_type)
    if table.num_columns > 1 or not is_plain or column.null_count:
        return copied(table)
    values, width, size = pc.list_flatten(column), len(column[0]), kind.value_type.byte_width
    is_even = hasattr(kind, "list_size") or (pc.list_value_length(column).to_numpy() == width).all()
    chunks = list(filter(len, values.chunks))
    places = _places([chunk.buffers()[1] for chunk in chunks], source)
    if values.null_count or not (is_even and places):
        return copied(table)
    left = memoryview(buffer := pa.allocate_buffer(len(values) * size))
    for chunk, place in zip(chunks, places, strict=True):
        file.seek(place + chunk.offset * size)
        left = left[file.readinto(left[: len(chunk) * size]) :]
    if len(left):
        raise ValueError("the file is truncated")
    flat = pa.Array.from_buffers(kind.value_type, len(values), [None, buffer])
    return pa.table([pa.FixedSizeListArray.from_arrays(flat, width)], schema=table.schema)


def _places(buffers: list[pa.Buffer], source: pa.BufferReader) -> list[int] | None:
    """Where buffers stand in a mapped file. None if one does not, as after it was decoded."""
    source.seek(0)
    start, size = source.read_buffer(1).address, source.size()
    places = [buffer.address - start for buffer in buffers]
    return places if all(0 <= place < size for place in places) else None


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
    with reading(location.name), _opened(location) as (source, _):
        is_file = isinstance(reader := _reader(source), pa.ipc.RecordBatchFileReader)
        runs, offsets = (_counts_in_file(source, reader), []) if is_file else _scan(source, 0)
        can_skip = is_file or bool(offsets)
        # From afar, every column that can be left out is worth it.
        whole = dict.fromkeys(reader.schema.names, 1.0)
        shares = _shares(source, can_skip) if location.local else whole
    file = _File(location, shares, [0, *accumulate(runs)], offsets, owner)
    decoded = None if not shares else runs if can_skip else [sum(runs)]
    return Fragment(location.name, reader.schema, sum(runs), file.batches, decoded)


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


def _shares(source: pa.BufferReader, can_skip: bool) -> dict[str, float]:
    """Each column's share of the first batch. Nothing if any row can be reached in place."""
    batch = next(filter(len, _batches(source, None, 0, [])), pa.record_batch([]))
    buffers = [buffer for column in batch.columns for buffer in column.buffers() if buffer]
    if can_skip and _places(buffers, source) is not None:
        return {}
    sizes = [column.get_total_buffer_size() + 1 for column in batch.columns]
    return dict(zip(batch.schema.names, np.divide(sizes, sum(sizes)).tolist(), strict=True))
