"""Finished passes of a fit, kept so that a run that was cut off can go on from them."""

import io
from collections.abc import Iterator, MutableMapping
from urllib.parse import quote, unquote
from zipfile import BadZipFile

import numpy as np

from rpdask.io.location import Location

Arrays = dict[str, np.ndarray]


class Checkpoint(MutableMapping[str, Arrays]):
    """One .npz file a pass. A file that was cut off has no zip directory, and counts as absent."""

    def __init__(self, folder: Location) -> None:
        self._folder = folder

    def _file(self, name: str) -> Location:
        return self._folder / f"{quote(name, safe='')}.npz"

    def __getitem__(self, name: str) -> Arrays:
        try:
            with np.lib.npyio.NpzFile(io.BytesIO(self._file(name).read())) as arrays:
                return dict(arrays)
        except (FileNotFoundError, BadZipFile):
            raise KeyError(name) from None

    def __setitem__(self, name: str, arrays: Arrays) -> None:
        if any(np.asarray(array).dtype.hasobject for array in arrays.values()):
            raise TypeError(f"checkpoint {name!r} holds objects, which only pickle could store")
        self._folder.make_folder()
        with self._file(name).open("wb") as file:
            np.savez(file, **arrays)  # type: ignore[arg-type]

    def __delitem__(self, name: str) -> None:
        if not self._file(name).exists():
            raise KeyError(name)
        self._file(name).remove()

    def __iter__(self) -> Iterator[str]:
        names = (unquote(file.basename.removesuffix(".npz")) for file in self._folder.children())
        return (name for name in names if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)
