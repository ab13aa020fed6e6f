"""Chunks of a local 2-D Zarr array, decoded straight into their block.

zarr's own read costs an event-loop trip for each chunk and one more copy of every value.
"""

import os
from dataclasses import dataclass
from typing import Any

import numcodecs
import numpy as np
import zarr
from zarr.storage import LocalStore


@dataclass(frozen=True)
class DirectReader:
    folder: str
    # A chunk's key, with a place for its row and column index.
    key: str
    chunk: tuple[int, ...]
    width: int
    dtype: np.dtype
    fill: Any
    # Whether rows without any stored chunk are read as `fill`.
    fill_rows: bool
    # None where the chunks are not compressed, so that any row can be reached.
    codec: Any

    def __call__(self, rows: slice) -> np.ndarray:
        height, breadth = self.chunk
        first, last = rows.start // height, (rows.stop - 1) // height
        # A compressed chunk is decoded whole, with the padding that an edge chunk has.
        start, stop = rows.start, rows.stop
        if self.codec is not None:
            start, stop = first * height, (last + 1) * height
        block = np.empty((stop - start, self.width), self.dtype)
        for i in range(first, last + 1):
            top = max(start, i * height)
            band = block[top - start : (i + 1) * height - start]
            tile = band if breadth == self.width else np.empty((len(band), breadth), self.dtype)
            found = False
            for j, left in enumerate(range(0, self.width, breadth)):
                found |= self._decode(self.key.format(i, j), top - i * height, tile)
                if tile is not band:
                    band[:, left : left + breadth] = tile[:, : self.width - left]
            # Opening checked for these, but this worker may not see the same files.
            if not found and not (self.fill_rows and os.path.isdir(self.folder)):
                raise FileNotFoundError(f"no chunks for rows {top} to {top + len(band) - 1}")
        return block[rows.start - start : rows.stop - start]

    def _decode(self, key: str, skipped_rows: int, out: np.ndarray) -> bool:
        """Fill `out`, and tell whether the chunk is stored."""
        try:
            with open(f"{self.folder}/{key}", "rb") as file:
                self._decode_file(file, skipped_rows, out)
        except FileNotFoundError:
            out[...] = self.fill
            return False
        except (RuntimeError, ValueError) as error:
            raise ValueError(f"chunk {key} is truncated or damaged ({error})") from error
        return True

    def _decode_file(self, file: Any, skipped_rows: int, out: np.ndarray) -> None:
        if self.codec is None:
            if os.fstat(file.fileno()).st_size != self.chunk[0] * out[0].nbytes:
                raise ValueError("wrong length")
            file.seek(skipped_rows * out[0].nbytes)
            file.readinto(out.reshape(-1).view(np.uint8))
            return
        data = file.read()
        flat = out.reshape(-1).view(np.uint8)
        stated = _stated_bytes(self.codec.codec_id, data)
        if stated == out.nbytes:
            self.codec.decode(data, out=flat)
        elif self.codec.codec_id == "zstd" and stated < out.nbytes:
            # A stream, or the first of several frames.
            decoded = np.frombuffer(self.codec.decode(data), np.uint8)
            flat[:] = decoded.reshape(flat.shape)
        else:
            raise ValueError("wrong length")


def _stated_bytes(codec: str, data: bytes) -> int:
    """The decoded length by a chunk's header, or 0. The decoders would leave a short chunk be."""
    if codec == "blosc":
        is_whole = int.from_bytes(data[12:16], "little") == len(data)
        return int.from_bytes(data[4:8], "little") if is_whole else 0
    # A Zstandard frame header (RFC 8878, section 3.1.1.1).
    flags = data[4] if len(data) > 4 and data.startswith(b"\x28\xb5\x2f\xfd") else 0
    single_segment = flags >> 5 & 1
    length = (single_segment, 2, 4, 8)[flags >> 6]
    start = 6 - single_segment + (0, 1, 2, 4)[flags & 3]
    return int.from_bytes(data[start : start + length], "little") + 256 * (length == 2)


def direct_reader(array: zarr.Array, fill_rows: bool = True) -> DirectReader | None:
    """A reader for the usual layouts: C order, with Zstandard, Blosc or no compression."""
    if type(array.store) is not LocalStore or array.ndim != 2 or array.dtype.kind not in "biuf":
        return None
    metadata: Any = array.metadata.to_dict()
    dtype = array.dtype
    if array.metadata.zarr_format == 2:
        if metadata["filters"] or metadata["order"] != "C":
            return None
        names = [codec.codec_id for codec in array.compressors]  # type: ignore[union-attr]
    else:
        serializer, *compressors = metadata["codecs"]
        if serializer["name"] != "bytes":
            return None
        dtype = dtype.newbyteorder(serializer.get("configuration", {}).get("endian", "="))
        names = [codec["name"] for codec in compressors]
    if names not in ([], ["zstd"], ["blosc"]):
        return None
    codec = numcodecs.get_codec({"id": names[0]}) if names else None
    fill = 0 if array.fill_value is None else array.fill_value
    folder = str(array.store.root.absolute() / array.path)
    key = array.metadata.encode_chunk_key((0, 1)).replace("0", "{0}").replace("1", "{1}")
    return DirectReader(folder, key, array.chunks, array.shape[1], dtype, fill, fill_rows, codec)
