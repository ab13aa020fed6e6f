"""What fsspec leaves undone: links and unreadable folders here, and real folders elsewhere."""

import os
import posixpath
import shutil
import threading
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatch
from glob import has_magic
from pathlib import Path
from typing import Any

import fsspec

# An object store has keys, which need no folder to be made first. These have folders.
WITH_FOLDERS = ("ftp", "sftp", "ssh", "smb", "hdfs", "webdav")


def walk(
    folder: str, skipped: tuple[str, ...], above: tuple[Path, ...] = ()
) -> Iterator[tuple[str, bool]]:
    """Each local path below a folder, through links, and whether it is a folder.

    Names that start with one of `skipped` are left out, and so is a link back to a folder above.
    """
    above = (*above, Path(folder).resolve())
    for entry in list(os.scandir(folder)):
        if entry.name.startswith(skipped):
            continue
        path = posixpath.join(folder, entry.name)
        if not entry.is_dir():
            yield path, False
        elif not any(each.is_relative_to(Path(path).resolve()) for each in above):
            yield path, True
            yield from walk(path, skipped, above)


def glob(folder: str, parts: list[str]) -> Iterator[str]:
    """As Python's `glob`, but a folder that cannot be read is an error."""
    if not parts or parts == ["**"]:
        yield folder
        return
    if not os.path.isdir(folder):
        return
    part, *rest = parts
    if part == "**":
        found = [folder, *(path for path, is_folder in walk(folder, (".",)) if is_folder)]
    elif _exists(path := posixpath.join(folder, part)):
        found = [path]
    else:
        names = os.listdir(folder) if has_magic(part) else ()
        found = [posixpath.join(folder, name) for name in names if matches(name, part)]
    for path in found:
        yield from glob(path, rest)


def matches(name: str, pattern: str) -> bool:
    """As in a shell, only a dot matches the dot of a hidden name."""
    return fnmatch(name, pattern) and (pattern.startswith(".") or not name.startswith("."))


def _exists(path: str) -> bool:
    try:
        os.lstat(path)
    except PermissionError:
        raise
    except OSError:
        return False
    return True


class RemoteFolders(fsspec.AbstractFileSystem):
    """A server with folders, used as an object store is: from any thread, and at any path."""

    root_marker = "/"
    # A connection kept for the next run would have timed out.
    cachable = False

    def __init__(self, scheme: str, options: dict[str, Any]) -> None:
        super().__init__(use_listings_cache=False)
        self.scheme, self.options = scheme, options
        self._connections = threading.local()

    @property
    def _server(self) -> fsspec.AbstractFileSystem:
        # A connection serves one thread.
        if not hasattr(self._connections, "server"):
            self._connections.server = fsspec.filesystem(self.scheme, **self.options)
        return self._connections.server

    def unstrip_protocol(self, name: str) -> str:
        return f"{self.scheme}://{self.options.get('host', '')}{name}"

    def ls(self, path: str, detail: bool = True, **_: Any) -> Any:
        # Without details, FTP gives names and not paths.
        entries = self._server.ls(path, detail=True)
        return entries if detail else [entry["name"] for entry in entries]

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        return self._server.info(path)

    def walk(self, path: str, *args: Any, **options: Any) -> Any:
        if self.isdir(path):
            yield from super().walk(path, *args, **{**options, "on_error": "raise"})

    def makedirs(self, path: str, exist_ok: bool = True) -> None:
        if not self.isdir(path):
            self.makedirs(self._parent(path))
            # Another task may have just made it. Any other failure shows at the write.
            with suppress(Exception):
                self._server.mkdir(path, create_parents=False)

    def _open(self, path: str, mode: str = "rb", **_: Any) -> Any:
        if "r" not in mode:
            self.makedirs(self._parent(path))
        return self._server.open(path, mode)

    def cp_file(self, source: str, target: str, **_: Any) -> None:
        """Under another name first, so that the target is never seen in part."""
        with self.open(source) as old, self.open(copy := f"{source}.copy", "wb") as new:
            shutil.copyfileobj(old, new)
        self._server.mv(copy, target)

    def rm(self, path: str, *_: Any, **__: Any) -> None:
        if self.isdir(path):
            for child in self.ls(path, detail=False):
                self.rm(child)
            self._server.rmdir(path)
        elif self.exists(path):
            self._server.rm_file(path)

    rm_file = rm
