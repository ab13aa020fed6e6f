"""What rpdask writes: outputs that are complete or absent, and their stored layout."""

from rpdask.results.marks import kind_of

__all__ = ["kind_of"]
