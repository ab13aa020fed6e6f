"""Putting a finished local file or folder in the place of another."""

import ctypes
import os
import sys

_CURRENT_FOLDER = -100
_RENAME_EXCHANGE = 2


def put_in_place(new: str, target: str, aside: str) -> None:
    """Rename `new` to `target`. What was there is deleted with `new`'s or `aside`'s folder."""
    if not os.path.exists(target) or (os.path.isfile(new) and os.path.isfile(target)):
        os.replace(new, target)
    elif not _exchange(new, target):
        os.rename(target, aside)
        try:
            os.rename(new, target)
        finally:
            restore(aside, target)


def restore(aside: str, target: str) -> None:
    """Undo a replacement that was cut off between its two renames."""
    if os.path.exists(aside) and not os.path.exists(target):
        os.rename(aside, target)


def _exchange(first: str, second: str) -> bool:
    """Swap two paths in one step, where the system and the file system can."""
    if sys.platform != "linux" or not hasattr(libc := ctypes.CDLL(None), "renameat2"):
        return False
    paths = (_CURRENT_FOLDER, os.fsencode(first), _CURRENT_FOLDER, os.fsencode(second))
    return libc.renameat2(*paths, _RENAME_EXCHANGE) == 0
