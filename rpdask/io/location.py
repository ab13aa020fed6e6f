"""A path or URL, on whichever file system holds it."""

import os
import posixpath
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from glob import has_magic
from itertools import takewhile
from typing import IO, Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from rpdask.io import filesystems
from rpdask.io.extras import require
from rpdask.io.filesystems import RemoteFolders

# In a folder, these start the names of hidden files and of a writer's bookkeeping.
_NOT_DATA = (".", "_")
_WINDOWS_PATH = re.compile(r"[A-Za-z]:[\\/]|\\\\")


def printable(text: Any) -> str:
    """A path, URL or message without the parts of a URL where credentials may stand."""
    text = str(text)
    if "://" not in text:
        return text
    text = re.sub(r"(?<=://)([^/\s]*:\S*|[^/\s]*)@", "", text)
    # Outside HTTP, a question mark alone is a glob.
    return re.sub(r"(https?://[^?\s]*)\?\S*|\?\S*=\S*", r"\1", text)


@dataclass(frozen=True, repr=False)
class Location:
    fs: fsspec.AbstractFileSystem
    # Absolute, because workers have their own working folders.
    path: str
    name: str

    def __post_init__(self) -> None:
        # fsspec parts every path at "/", and `os.path` on Windows does not.
        if _WINDOWS_PATH.match(self.path):
            object.__setattr__(self, "path", self.path.replace("\\", "/"))
            object.__setattr__(self, "name", self.name.replace("\\", "/"))

    @classmethod
    def of(cls, path: Any, storage_options: dict[str, Any] | None = None) -> Location:
        if isinstance(path, Location):
            return path
        text = os.fspath(path)
        if not text:
            raise ValueError("the path is empty")
        if "://" not in text:
            return cls(LocalFileSystem(), LocalFileSystem._strip_protocol(text), text)
        if text.startswith("s3"):
            require("s3fs")
        # A cached listing would hide what was written since.
        options = {"use_listings_cache": False, **(storage_options or {})}
        fs, inner = fsspec.url_to_fs(text, **options)
        if (scheme := text.partition("://")[0]) in filesystems.WITH_FOLDERS:
            fs = RemoteFolders(scheme, fs.storage_options)
        return cls(fs, inner.rstrip("/"), printable(text))

    def __repr__(self) -> str:
        return self.name

    def __truediv__(self, child: str) -> Location:
        return Location(self.fs, f"{self.path}/{child}", f"{self.name.rstrip('/')}/{child}")

    @property
    def local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def _has_query(self) -> bool:
        return self.path.startswith("http") and "?" in self.path

    @property
    def basename(self) -> str:
        return posixpath.basename(printable(self.path))

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.basename)[1].lower()

    def exists(self) -> bool:
        return self.fs.exists(self.path)

    def size(self) -> int:
        return self.fs.size(self.path)

    def open(self, mode: str = "rb", **options: Any) -> IO[bytes]:
        return self.fs.open(self.path, mode, **options)

    def read(self, start: int | None = None, stop: int | None = None) -> bytes:
        return self.fs.cat_file(self.path, start=start, end=stop)

    def sibling(self, name: str) -> Location:
        path, shown = (posixpath.dirname(text.rstrip("/")) for text in (self.path, self.name))
        return Location(self.fs, posixpath.join(path, name), posixpath.join(shown, name))

    def children(self) -> list[Location]:
        paths = self.fs.ls(self.path, detail=False) if self.fs.isdir(self.path) else []
        return [self / posixpath.basename(path.rstrip("/")) for path in sorted(paths)]

    def make_folder(self) -> None:
        # An object store has no folders, and would make a bucket.
        if self.local or isinstance(self.fs, RemoteFolders):
            self.fs.makedirs(self.path, exist_ok=True)

    def remove(self) -> None:
        """Delete the file or folder, if there is one. fsspec's `rm` would take it for a glob."""
        if isinstance(self.fs, RemoteFolders):
            self.fs.rm(self.path)
        elif not self.local:
            for path in self.fs.find(self.path):
                self.fs.rm_file(path)
        elif os.path.isdir(self.path):
            shutil.rmtree(self.path, ignore_errors=True)
        elif self.exists():
            os.remove(self.path)

    def store(self) -> Any:
        """What zarr opens."""
        if self._has_query:
            raise ValueError(f"{self}: a URL with a query names one file, not a Zarr store")
        return self.path if self.local else self.fs.get_mapper(self.path)

    def is_zarr(self) -> bool:
        names = () if self._has_query else ("zarr.json", ".zarray", ".zgroup")
        return any((self / name).exists() for name in names)

    def matches(self) -> list[Location]:
        """Itself if it exists, else what it matches as a glob."""
        # A web server need not answer for the folder of a Zarr store.
        if self.exists() or self.is_zarr():
            return [self]
        found = set(self._glob())
        if not found:
            raise FileNotFoundError(f"{self}: no such file or folder")
        return self._in_order(found)

    def _glob(self) -> Iterable[str]:
        if self.local:
            # On a Windows share, the server's name is no folder.
            drive, rest = os.path.splitdrive(self.path)
            return filesystems.glob(f"{drive}/", rest.strip("/").split("/"))
        if self._has_query or not has_magic(self.path):
            return ()
        patterns = self.path.split("/")

        def is_meant(path: str) -> bool:
            hidden = (name for name in path.split("/") if name.startswith("."))
            return all(any(filesystems.matches(name, part) for part in patterns) for name in hidden)

        return filter(is_meant, self.fs.glob(self.path))

    def files(self) -> list[Location]:
        """Itself if it is a file, else the files of data below it, through links."""
        if self.local and os.path.isdir(self.path):
            below = filesystems.walk(self.path, _NOT_DATA)
            return self._in_order(path for path, is_folder in below if not is_folder)
        if self.local or self.fs.isfile(self.path):
            return [self]
        return self._in_order(
            path
            for path in self.fs.find(self.path)
            if not any(name.startswith(_NOT_DATA) for name in path[len(self.path) :].split("/"))
        )

    def _in_order(self, paths: Iterable[str]) -> list[Location]:
        paths = sorted(paths, key=_numbers_by_value)
        names = paths if self.local else [printable(self.fs.unstrip_protocol(p)) for p in paths]
        return [Location(self.fs, path, name) for path, name in zip(paths, names, strict=True)]


def name_of_all(files: list[Location]) -> str:
    """The one file's, or that of the folder that holds them."""
    levels = zip(*(file.name.split("/") for file in files), strict=False)
    shared = takewhile(lambda names: len(set(names)) == 1, levels)
    return "/".join(names[0] for names in shared) or "the input"


def _numbers_by_value(path: str) -> list[Any]:
    return [int(run) if i % 2 else run for i, run in enumerate(re.split(r"([0-9]+)", path))]
