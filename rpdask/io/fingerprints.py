"""Whether files are still as they were: for skipped steps, resumed passes and lazy results."""

import hashlib
import os
import socket
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from glob import glob
from typing import Any
from uuid import uuid4

import dask
import dask.array as da

from rpdask.io.location import Location

# What remote file systems call the facts, besides the size, that change with a file's contents.
_VERSIONS = (
    "ETag", "etag", "LastModified", "Last-Modified", "last_modified", "mtime", "modify", "created",
    "blob_id", "CRC",
)  # fmt: skip
_GROUP_METADATA = ("zarr.json", ".zgroup", ".zattrs", ".zmetadata")
_HDF5_SUFFIXES = (".h5", ".hdf", ".hdf5", ".h5ad", ".nc")
_ANNOTATION = "rpdask_fingerprint"

# A file's path, and its size and version. None where the version cannot be told.
Stamp = tuple[str, tuple[Any, ...] | None]


@dataclass(frozen=True)
class Fingerprint:
    """The names, sizes and times of the files at some locations. It reads none of their data."""

    locations: tuple[Location, ...]
    # A digest for each file, or for each member of a folder, by location and member.
    parts: dict[tuple[int, str], str] = field(repr=False)
    is_complete: bool
    host: str = field(default_factory=socket.gethostname)

    @classmethod
    def of(cls, locations: Iterable[Location]) -> Fingerprint:
        locations, is_complete = tuple(locations), True
        digests: dict[tuple[int, str], Any] = defaultdict(hashlib.sha256)
        for i, location in enumerate(locations):
            for member, (path, version) in _members(location):
                digests[i, member].update(ascii((path, version)).encode())
                is_complete &= version is not None
        return cls(locations, {key: each.hexdigest() for key, each in digests.items()}, is_complete)

    def digest(self) -> str:
        """Equal for equal files. What cannot be told equals nothing, and so counts as changed."""
        parts = sorted(self.parts.items()) if self.is_complete else uuid4()
        return hashlib.sha256(ascii(parts).encode()).hexdigest()

    def require_unchanged(self) -> None:
        """A member that a folder has gained since was never read, so it does no harm."""
        now = Fingerprint.of(self.locations).parts
        for (i, member), digest in self.parts.items():
            # Another host may hold its own copy at the same path, with its own times.
            is_comparable = not self.locations[i].local or self.host == socket.gethostname()
            if is_comparable and member not in _GROUP_METADATA and now.get((i, member)) != digest:
                name = self.locations[i] / member if member else self.locations[i]
                raise ValueError(f"{name} has changed since it was opened; open it and run again")


def attach(rows: da.Array, fingerprint: Fingerprint) -> None:
    """Kept in the graph, so that every array that is made from `rows` has it too."""
    layer: Any = rows.dask.layers[rows.name]
    layer.collection_annotations = {**layer.collection_annotations, _ANNOTATION: fingerprint}


def require_unchanged(*arrays: da.Array | None) -> None:
    """Refuse arrays whose files have changed since they were opened."""
    _require_all(_attached(arrays))


def guarded(lazy: da.Array) -> da.Array:
    """The same array, which looks at its files whenever it is computed."""
    if not (fingerprints := _attached([lazy])):
        return lazy
    # In a partial, since Dask would take a dataclass apart.
    check = dask.delayed(partial(_require_all, fingerprints), name="check", traverse=False)()
    name = f"rpdask-checked-{uuid4().hex}"
    return lazy.map_blocks(_after, check, name=name, meta=da.utils.meta_from_array(lazy))


def _after(block: Any, check: None) -> Any:
    return block


def _require_all(fingerprints: list[Fingerprint]) -> None:
    for fingerprint in fingerprints:
        fingerprint.require_unchanged()


def _attached(arrays: Iterable[Any]) -> list[Fingerprint]:
    layers = {k: v for a in arrays if a is not None for k, v in a.dask.layers.items()}
    notes = (layer.collection_annotations or {} for layer in layers.values())
    return [note[_ANNOTATION] for note in notes if _ANNOTATION in note]


def _members(location: Location) -> Iterator[tuple[str, Stamp]]:
    """Each stamp, after the name of the folder's member that holds its file."""
    stamps = list(_local(location.path, set(), True) if location.local else _remote(location))
    below = [path.removeprefix(location.path).lstrip("/") for path, _ in stamps]
    # A chunk that a Zarr array gains changes its values.
    has_nodes = any(path.endswith("/zarr.json") for path in below)
    is_array = ".zarray" in below or ("zarr.json" in below and not has_nodes)
    for path, stamp in zip(below, stamps, strict=True):
        if not any(name[:1] == "." and name[1:2] != "z" for name in path.split("/")):
            yield "" if is_array else path.partition("/")[0], stamp


def _local(path: str, above: set[str], is_named: bool = False) -> Iterator[Stamp]:
    """Links are followed, as the readers follow them."""
    try:
        if os.path.isdir(path):
            real = os.path.realpath(path)
            for name in () if real in above else sorted(os.listdir(path)):
                yield from _local(f"{path}/{name}", above | {real})
            return
        status = os.stat(path)
        # A program can set a file's mtime back, but not its ctime.
        version: tuple[Any, ...] = status.st_size, status.st_mtime_ns, status.st_ctime_ns
        if is_named or path.lower().endswith(_HDF5_SUFFIXES):
            inside = above | {os.path.realpath(path)}
            for linked in sorted(_hdf5_links(path) - inside):
                version += tuple(stamp for _, stamp in _local(linked, inside, True))
        yield path, version
    except OSError:
        yield path, None


def _hdf5_links(path: str) -> set[str]:
    """The other files in which an HDF5 file keeps values."""
    names: set[str] = set()

    def note(name: str, link: Any) -> None:
        if isinstance(link, h5py.ExternalLink):
            names.add(link.filename)
        elif isinstance(link, h5py.HardLink) and isinstance(node := root[name], h5py.Dataset):
            names.update(file for file, *_ in node.external or ())
            names.update(s.file_name for s in (node.virtual_sources() if node.is_virtual else ()))

    if not os.path.isfile(path):  # Reading a pipe would empty it.
        return names
    with open(path, "rb") as file:
        if file.read(4) != b"\x89HDF" and not path.lower().endswith(_HDF5_SUFFIXES):
            return names
    # What cannot be opened here is refused by its reader.
    with suppress(ImportError, OSError, KeyError, RuntimeError):
        import h5py

        with h5py.File(path, "r") as root:
            root.visititems_links(note)
    # HDF5 looks beside the file and in the working folder. %b numbers a series of files.
    places = {
        os.path.join(folder, each)
        for folder in (os.path.dirname(path), os.path.dirname(os.path.realpath(path)), "")
        for name in names - {"."}
        for each in (name, os.path.basename(name))
    }
    series = (glob(place.replace("%b", "*")) if "%b" in place else [place] for place in places)
    return {os.path.realpath(file) for files in series for file in files if os.path.isfile(file)}


def _remote(location: Location) -> Iterator[Stamp]:
    try:
        if not location.path.startswith("http"):
            files = location.fs.find(location.path, detail=True)
        else:  # A web server lists no folder, and the page in its place says nothing of the files.
            info = {} if location.is_zarr() else location.fs.info(location.path)
            files = {location.path: {} if info.get("mimetype") == "text/html" else info}
    except OSError:
        files = {}
    for path, info in sorted((files or {location.path: {}}).items()):
        # fsspec gives some single files no details until it is asked for them.
        if not info and not location.path.startswith("http"):
            with suppress(OSError):
                info = location.fs.info(path)
        version = [str(info[key]) for key in _VERSIONS if info.get(key)]
        yield path, (info.get("size"), *version) if version else None
