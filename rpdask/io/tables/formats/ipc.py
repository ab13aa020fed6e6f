"""Arrow IPC files and streams, and Feather, which is the file format under another name."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate, islice
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rpdask.io.dataset import Dataset
from rpdask.io.location import Location, name_of_all
from rpdask.io.options import ReadOptions
from rpdask.io.parts import reading
from rpdask.io.tables import ids
from rpdask.io.tables.fragments import Fragment, Fragments
from rpdask.io.tables.kept import copied

_FILE_MAGIC = b"ARROW1"
_NO_COLUMNS = pa.schema([])
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
# Choosing columns makes Arrow copy them before it decodes them, so it must save this share.
_WORTH_SKIPPING = 0.2
# Python's own buffer would fetch 128 KiB for the few ids of each batch.
_READ_AHEAD = 512


@dataclass(frozen=True)
class _Flat:
    """A column of ids, or of equally long lists, whose bytes are quicker to read than to map."""

    kind: pa.DataType
    # 0 for ids.
    width: int
    # Where each batch's values start in the file.
    places: list[int]

    def add(self, batch: pa.Array, whole: pa.Buffer) -> bool:
        """Note where the next batch stands, if it is of this kind."""
        values = batch.values if self.width else batch
        is_fixed = not self.width or hasattr(self.kind, "list_size") or not len(batch)
        is_even = is_fixed or (np.diff(batch.offsets) == self.width).all()
        is_tight = len(values) == len(batch) * (self.width or 1) and not values.offset
        self.places.extend(place := _places(values.buffers()[1:], whole) or [])
        return bool(place and is_even and is_tight and not (batch.null_count or values.null_count))

    def read(self, file: Any, starts: list[int], start: int, stop: int) -> pa.Array:
        """`starts` are the rows at which the batches start."""
        kind, width = (self.kind.value_type, self.width) if self.width else (self.kind, 1)
        size, count = width * kind.byte_width, stop - start
        buffer = pa.allocate_buffer(count * size)
        for i in range(bisect_right(starts, start) - 1, bisect_left(starts, stop)):
            low, high = max(start, starts[i]), min(stop, starts[i + 1])
            file.seek(self.places[i] + (low - starts[i]) * size)
            room = memoryview(buffer)[(low - start) * size : (high - start) * size]
            if file.readinto(room) < len(room):
                raise ValueError("the file is truncated")
        values = pa.Array.from_buffers(kind, count * width, [None, buffer])
        column = pa.FixedSizeListArray.from_arrays(values, width) if self.width else values
        return column if column.type == self.kind else column.cast(self.kind)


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
    flat: dict[str, _Flat]

    def batches(self, names: list[str], rows: slice, length: int) -> Iterator[Any]:
        if len(names) != 1 or not (flat := self.flat.get(names[0])):
            yield from self._parsed(names, rows, length)
            return
        with Path(self.location.path).open("rb", _READ_AHEAD) as file:
            for start in range(rows.start, rows.stop, length):
                column = flat.read(file, self.starts, start, min(start + length, rows.stop))
                yield pa.Table.from_arrays([column], names)

    def _parsed(self, names: list[str], rows: slice, length: int) -> Iterator[Any]:
        first, end = bisect_right(self.starts, rows.start) - 1, bisect_left(self.starts, rows.stop)
        wanted = set(names)
        fields = [i for i, name in enumerate(self.shares) if name in wanted]
        skipped = sum(share for name, share in self.shares.items() if name not in wanted)
        with _opened(self.location) as source:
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
                # Views of the map would change or vanish with the file.
                yield piece if self.owner else copied(piece)


@contextmanager
def _opened(location: Location) -> Iterator[Any]:
    """A local file is mapped, so that only the rows and columns that are used are read."""
    with location.open() as file:
        # Arrow's own map would have the system load all of each batch that is looked at.
        if location.local:
            yield pa.BufferReader(mmap(file.fileno(), 0, access=ACCESS_READ))
        else:
            yield pa.PythonFile(file, "r")


def _whole(source: pa.BufferReader) -> pa.Buffer:
    source.seek(0)
    return source.read_buffer(source.size())


def _places(buffers: list[pa.Buffer | None], whole: pa.Buffer) -> list[int] | None:
    """Where buffers stand in a mapped file. None if one does not, as after it was decoded."""
    start, size = whole.address, whole.size
    places = [buffer.address - start if buffer else 0 for buffer in buffers]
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
    with reading(location.name), _opened(location) as source:
        is_file = isinstance(reader := _reader(source), pa.ipc.RecordBatchFileReader)
        runs, offsets = (_counts_in_file(source, reader), []) if is_file else _scan(source, 0)
        can_skip = is_file or bool(offsets)
        # From afar, every column that can be left out is worth it.
        whole = dict.fromkeys(reader.schema.names, 1.0)
        shares = _shares(source, can_skip) if location.local else whole
        flat = {} if shares or owner or not sum(runs) else _flat_columns(source)
    file = _File(location, shares, [0, *accumulate(runs)], offsets, owner, flat)
    decoded = None if not shares else runs if can_skip else [sum(runs)]
    return Fragment(location.name, reader.schema, sum(runs), file.batches, decoded)


def _counts_in_file(source: Any, reader: pa.ipc.RecordBatchFileReader) -> list[int]:
    """A file holds a stream after its magic, in which batches can be counted without decoding."""
    try:
        runs = _scan(source, 8, reader.num_record_batches)[0]
        if sum(runs) == reader.count_rows():
            return runs
    except pa.ArrowInvalid, OSError, AttributeError:  # Not every writer leaves a valid one.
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


def _flat_columns(source: pa.BufferReader) -> dict[str, _Flat]:
    first, whole = next(filter(len, _batches(source, None, 0, []))), _whole(source)
    found = {}
    for name, column in zip(first.column_names, first.columns, strict=True):
        is_vectors = isinstance(kind := column.type, _LISTS) and pa.types.is_floating(
            kind.value_type
        )
        width = len(column.values) // len(column) if is_vectors else 0
        is_id = pa.types.is_integer(kind) and ids.is_id(name)
        if (width or is_id) and first.column_names.count(name) == 1:
            found[name] = _Flat(kind, width, [])
    for batch in _batches(source, None, 0, []):
        if not (found := {name: v for name, v in found.items() if v.add(batch[name], whole)}):
            break
    return found


def _shares(source: pa.BufferReader, can_skip: bool) -> dict[str, float]:
    """Each column's share of the first batch. Nothing if any row can be reached in place."""
    batch = next(filter(len, _batches(source, None, 0, [])), pa.record_batch([]))
    buffers = [buffer for column in batch.columns for buffer in column.buffers()]
    if can_skip and _places(buffers, _whole(source)) is not None:
        return {}
    sizes = [column.get_total_buffer_size() + 1 for column in batch.columns]
    return dict(zip(batch.schema.names, np.divide(sizes, sum(sizes)).tolist(), strict=True))
