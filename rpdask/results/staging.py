"""Outputs that are complete or absent.

A run claims its output by locking a hidden work folder beside it, builds the result in there,
and renames it into place.
"""

import ctypes
import errno
import io
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from uuid import uuid4
from zipfile import BadZipFile

import locket
import numpy as np

from rpdask.io.fingerprints import Fingerprint
from rpdask.io.location import Location
from rpdask.results.marks import (
    MARK_FILE,
    PARTITION_MARK,
    WITH_RECEIPTS,
    read_mark,
    resolved,
    table_bytes,
    write_receipt,
)

_OUR_FILES = re.compile(
    rf"zarr\.json|c|\d+|part-\d+\.(csv|parquet)|{MARK_FILE}|{PARTITION_MARK.pattern}"
)
# What Lustre, NFS and others answer where they are mounted without locks.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL)
# As Linux numbers them for renameat2.
_CURRENT_FOLDER, _RENAME_EXCHANGE = -100, 2
Arrays = dict[str, np.ndarray]


class Checkpoint:
    """Finished passes of a fit, as .npz files. One that was cut off counts as absent."""

    def __init__(self, folder: Location) -> None:
        self._folder = folder

    def get(self, name: str) -> Arrays | None:
        try:
            with np.lib.npyio.NpzFile(io.BytesIO((self._folder / f"{name}.npz").read())) as arrays:
                return dict(arrays)
        except FileNotFoundError, BadZipFile:
            return None

    def __setitem__(self, name: str, arrays: Arrays) -> None:
        if any(np.asarray(array).dtype.hasobject for array in arrays.values()):
            raise TypeError(f"checkpoint {name!r} holds objects, which only pickle could store")
        self._folder.make_folder()
        with (self._folder / f"{name}.npz").open("wb") as file:
            np.savez(file, **arrays)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Output:
    """A claimed output. Every writer takes one in place of a path."""

    target: Location
    overwrite: bool
    work: Location
    # This run's alone, so that the workers of a killed run cannot write into it.
    scratch: Location
    # The files that the result is made from, as they were when it was claimed.
    inputs: Fingerprint
    # For the receipt of a batch run: the digest of the step that writes it.
    step: str | None = None

    def __str__(self) -> str:
        return self.target.name

    def checkpoint(self, key: str) -> Checkpoint:
        """The passes that earlier runs finished under `key`, a digest of input and settings."""
        return Checkpoint(self.work / f"passes-{key}")


def location_of(path: Any) -> Location:
    return path.target if isinstance(path, Output) else Location.of(path)


def check_output(path: Any, overwrite: bool = False, inputs: Iterable[Any] = ()) -> None:
    """Refuse an output that could not be written, or whose writing would lose data."""
    target = location_of(path)
    for source in inputs:
        source = Location.of(source)
        ours, theirs = identity(target), identity(source)
        if ours.startswith(theirs) or theirs.startswith(ours):
            relation = "is" if ours == theirs else "overlaps"
            raise ValueError(f"{target} {relation} the input {source}; choose another output")
    if not target.exists():
        return
    mark = read_mark(target)
    if not mark:
        raise FileExistsError(
            f"{target} exists and is not an rpdask result, or has been edited; delete it or choose "
            "another output"
        )
    if not overwrite:
        raise FileExistsError(f"{target} exists; set overwrite to replace it")
    if not target.local and not target.fs.isfile(target.path):
        raise FileExistsError(
            f"{target}: a store at a URL cannot be replaced safely; delete it first"
        )
    if foreign := _foreign_file(target, mark):
        raise FileExistsError(f"{target} also holds {foreign}, which rpdask did not write")
    if "bytes" in mark and mark["bytes"] != table_bytes(target):
        raise FileExistsError(f"{target} has been edited; delete it or choose another output")


def _foreign_file(result: Location, mark: dict[str, Any]) -> str | None:
    for folder, _, files in os.walk(result.path) if result.local else ():
        for path in (Path(folder, file).relative_to(result.path) for file in files):
            ours = path.parts[0] in mark.get("contents", ()) and _OUR_FILES.fullmatch(path.name)
            if not ours and path.name != ".DS_Store":
                return str(path)
    return None


def identity(location: Location) -> str:
    path = location.fs.unstrip_protocol(resolved(location).path).rstrip("/")
    return os.path.normcase(f"{path}/") if location.local else f"{path}/"


@contextmanager
def claim(path: Any, *, overwrite: bool = False, inputs: Iterable[Any] = ()) -> Iterator[Output]:
    """Check an output and keep other runs off it. Checkpoints outlive a run that is cut off."""
    if isinstance(path, Output):
        check_output(path, path.overwrite, inputs)
        yield path
        return
    target = resolved(Location.of(path))
    sources = [at for source in inputs for at in Location.of(source).matches()]
    check_output(target, overwrite, sources)
    work = target.sibling(f".{target.basename}.rpdask-work")
    output = Output(target, overwrite, work, work / f"run-{uuid4().hex}", Fingerprint.of(sources))
    with (_local_lock if target.local else _lock_file)(output):
        resumable = True
        try:
            _clear(output, keep_passes=True)
            check_output(target, overwrite)
            output.scratch.make_folder()
            target.fs.pipe_file((output.scratch / "claimed").path, b"")
            yield output
            resumable = False
        except ValueError:
            # Bad input: running again would not get further.
            resumable = False
            raise
        finally:
            _clear(output, keep_passes=resumable)


def _clear(output: Output, keep_passes: bool) -> None:
    if output.target.local:
        _restore((output.work / "previous").path, output.target.path)
    kept = ("lock", "passes-") if keep_passes else ("lock",)
    for child in output.work.children():
        if not child.basename.startswith(kept):
            child.remove()


@contextmanager
def _local_lock(output: Output) -> Iterator[None]:
    work = Path(output.work.path)
    made = [work, *(folder for folder in work.parents if not folder.exists())]
    with ExitStack() as held:
        held.callback(_remove_all, os.rmdir, made)
        try:
            work.mkdir(parents=True, exist_ok=True)
            lock = locket.lock_file(str(work / "lock"), timeout=0)
            lock.acquire()  # The system lifts it if the run is killed.
            held.callback(_remove_all, os.unlink, [work / "lock"])
            held.callback(lock.release)
        except locket.LockError:
            raise FileExistsError(f"{output} is being written by another run") from None
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise type(error)(f"{output} cannot be written: {error.strerror}") from None
            (work / "lock").unlink(missing_ok=True)
            held.enter_context(_lock_file(output, "lock-held"))
        yield


def _remove_all(remove: Callable[[Path], None], paths: list[Path]) -> None:
    with suppress(OSError):  # Folders that hold checkpoints or the result stay.
        for path in paths:
            remove(path)


@contextmanager
def _lock_file(output: Output, name: str = "lock") -> Iterator[None]:
    """Where there are no locks, a file that exists stands for one."""
    lock = output.work / name
    try:
        lock.fs.pipe_file(lock.path, b"", mode="create")
    except FileExistsError:
        raise FileExistsError(
            f"{output} is being written by another run; if that run was killed, delete {lock}"
        ) from None
    except NotImplementedError:
        raise ValueError(f"{output} cannot be written: its file system is read-only") from None
    except OSError as error:
        raise type(error)(f"{output} cannot be written: {error}") from None
    try:
        yield
    finally:
        lock.remove()
        if not output.work.local and not output.work.children():
            output.work.remove()


@contextmanager
def staged(path: Any, *, overwrite: bool = False, inputs: Iterable[Any] = ()) -> Iterator[Location]:
    """Where to build a file or folder that takes the output's place if the block succeeds."""
    with claim(path, overwrite=overwrite, inputs=inputs) as output:
        target = output.target
        if not target.local and target.suffix == ".zarr":
            yield from _in_place(output)
        else:
            yield from _aside(output)
        if output.step or (target.suffix in WITH_RECEIPTS and target.fs.isfile(target.path)):
            write_receipt(target, output.step)


def _aside(output: Output) -> Iterator[Location]:
    target = output.target
    new = replace(output.scratch / f"new{target.suffix}", name=target.name)
    yield new
    if not (output.scratch / "claimed").exists():
        raise FileNotFoundError(f"{target}: the work folder was deleted during the run")
    output.inputs.require_unchanged()
    check_output(target, output.overwrite)
    if target.local:
        _put_in_place(new.path, target.path, (output.work / "previous").path)
    else:
        target.fs.cp_file(new.path, target.path)


def _in_place(output: Output) -> Iterator[Location]:
    """An object store cannot rename. There a group is absent until its metadata, written last."""
    try:
        yield output.target
        output.inputs.require_unchanged()
    except BaseException:
        output.target.remove()
        raise


def _put_in_place(new: str, target: str, aside: str) -> None:
    """Rename `new` to `target`. What was there is deleted with `new`'s or `aside`'s folder."""
    if not os.path.exists(target) or (os.path.isfile(new) and os.path.isfile(target)):
        os.replace(new, target)
    elif not _exchange(new, target):
        os.rename(target, aside)
        try:
            os.rename(new, target)
        finally:
            _restore(aside, target)


def _restore(aside: str, target: str) -> None:
    """Undo a replacement that was cut off between its two renames."""
    if os.path.exists(aside) and not os.path.exists(target):
        os.rename(aside, target)


def _exchange(first: str, second: str) -> bool:
    """Swap two paths in one step, where the system and the file system can."""
    if sys.platform != "linux" or not hasattr(libc := ctypes.CDLL(None), "renameat2"):
        return False
    paths = (_CURRENT_FOLDER, os.fsencode(first), _CURRENT_FOLDER, os.fsencode(second))
    return libc.renameat2(*paths, _RENAME_EXCHANGE) == 0
