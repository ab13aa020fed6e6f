"""Outputs that are complete or absent.

A run claims its output by locking a hidden work folder beside it, builds the result in there,
and renames it into place.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from uuid import uuid4

import locket

from rpdask.io.location import Location
from rpdask.results import swap
from rpdask.results.checkpoints import Checkpoint
from rpdask.results.marks import MARK_FILE, read_mark

_OUR_FILES = re.compile(rf"zarr\.json|c|\d+|part-\d+\.(csv|parquet)|{MARK_FILE}")


@dataclass(frozen=True)
class Output:
    """A claimed output. Every writer takes one in place of a path."""

    target: Location
    overwrite: bool
    work: Location
    # This run's alone, so that the workers of a killed run cannot write into it.
    scratch: Location

    def __str__(self) -> str:
        return self.target.name

    def checkpoint(self, key: str) -> Checkpoint:
        """The passes that earlier runs finished under `key`, a digest of input and settings."""
        return Checkpoint(self.work / f"passes-{key}")


def location_of(path: Any, storage_options: dict[str, Any] | None = None) -> Location:
    return path.target if isinstance(path, Output) else Location.of(path, storage_options)


def check_output(
    path: Any,
    overwrite: bool = False,
    inputs: Iterable[Any] = (),
    storage_options: dict[str, Any] | None = None,
) -> None:
    """Refuse an output that could not be written, or whose writing would lose data."""
    target = location_of(path, storage_options)
    for source in inputs:
        source = Location.of(source, storage_options)
        ours, theirs = _identity(target), _identity(source)
        if ours.startswith(theirs) or theirs.startswith(ours):
            relation = "is" if ours == theirs else "overlaps"
            raise ValueError(f"{target} {relation} the input {source}; choose another output")
    if not target.exists():
        return
    mark = read_mark(target)
    if not mark:
        raise FileExistsError(f"{target} exists and is not an rpdask result; choose another output")
    if not overwrite:
        raise FileExistsError(f"{target} exists; set overwrite to replace it")
    if not target.local and not target.fs.isfile(target.path):
        raise FileExistsError(
            f"{target}: a store at a URL cannot be replaced safely; delete it first"
        )
    if foreign := _foreign_file(target, mark):
        raise FileExistsError(f"{target} also holds {foreign}, which rpdask did not write")


def _foreign_file(result: Location, mark: dict[str, Any]) -> str | None:
    for folder, _, files in os.walk(result.path) if result.local else ():
        for path in (Path(folder, file).relative_to(result.path) for file in files):
            ours = path.parts[0] in mark.get("contents", ()) and _OUR_FILES.fullmatch(path.name)
            if not ours and path.name != ".DS_Store":
                return str(path)
    return None


def _identity(location: Location) -> str:
    if location.local:
        return os.path.join(os.path.realpath(location.path), "")
    return f"{location.fs.unstrip_protocol(location.path)}/"


@contextmanager
def claim(
    path: Any,
    *,
    overwrite: bool = False,
    inputs: Iterable[Any] = (),
    storage_options: dict[str, Any] | None = None,
) -> Iterator[Output]:
    """Check an output and keep other runs off it. Checkpoints outlive a run that is cut off."""
    if isinstance(path, Output):
        check_output(path, path.overwrite, inputs)
        yield path
        return
    target, inputs = Location.of(path, storage_options), list(inputs)
    check_output(target, overwrite, inputs, storage_options)
    if target.local:
        target = replace(target, path=os.path.realpath(target.path))
    work = target.sibling(f".{target.basename}.rpdask-work")
    output = Output(target, overwrite, work, work / f"run-{uuid4().hex}")
    with (_local_lock if target.local else _remote_lock)(output):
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
        swap.restore((output.work / "previous").path, output.target.path)
    kept = ("lock", "passes-") if keep_passes else ("lock",)
    for child in output.work.children():
        if not child.basename.startswith(kept):
            child.remove()


@contextmanager
def _local_lock(output: Output) -> Iterator[None]:
    work = Path(output.work.path)
    made = [work, *(folder for folder in work.parents if not folder.exists())]
    lock = locket.lock_file(str(work / "lock"), timeout=0)
    try:
        work.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except locket.LockError:
        raise FileExistsError(f"{output} is being written by another run") from None
    except OSError as error:
        raise type(error)(f"{output} cannot be written: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()
        # rmdir leaves the folders that hold checkpoints or the result.
        with suppress(OSError):
            (work / "lock").unlink()
            for folder in made:
                folder.rmdir()


@contextmanager
def _remote_lock(output: Output) -> Iterator[None]:
    lock = output.work / "lock"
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


@contextmanager
def staged(path: Any, *, overwrite: bool = False, inputs: Iterable[Any] = ()) -> Iterator[Location]:
    """Where to build a file or folder that takes the output's place if the block succeeds."""
    with claim(path, overwrite=overwrite, inputs=inputs) as output:
        target = output.target
        if not target.local and target.suffix == ".zarr":
            yield from _in_place(target)
            return
        new = replace(output.scratch / f"new{target.suffix}", name=target.name)
        yield new
        if not (output.scratch / "claimed").exists():
            raise FileNotFoundError(f"{target}: the work folder was deleted during the run")
        check_output(target, output.overwrite)
        if target.local:
            swap.put_in_place(new.path, target.path, (output.work / "previous").path)
        else:
            target.fs.cp_file(new.path, target.path)


def _in_place(store: Location) -> Iterator[Location]:
    """An object store cannot rename. There a group is absent until its metadata, written last."""
    try:
        yield store
    except BaseException:
        store.remove()
        raise
