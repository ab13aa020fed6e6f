"""Going on from an earlier result: its centres and settings, and the rows that it has seen."""

from dataclasses import replace
from typing import Any

import numpy as np

from rpdask.clustering.changes import changes
from rpdask.clustering.memory import cached
from rpdask.clustering.model import Model
from rpdask.clustering.summaries.streams import seen_rows
from rpdask.io import Dataset, open_dataset
from rpdask.io.fingerprints import Fingerprint
from rpdask.io.location import Location
from rpdask.io.opening import is_path
from rpdask.operations.running import Needs, running

Start = Model | np.ndarray | None
# Of a file's fingerprint: 64 bits.
_DIGITS = 16


def start_of(init: Any, columns: list[str] | None = None) -> Start:
    """A fitted or stored model, or bare centres. A table's are taken by the names in `columns`."""
    if init is None or isinstance(init, Model):
        return init
    if hasattr(init, "fit"):
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(init)
        return init.model_ if hasattr(init, "model_") else init.cluster_centers_
    if isinstance(init, str) and init in ("k-means++", "random"):
        raise ValueError(f"init takes centres, not {init!r}; leave it out to start from buckets")
    from rpdask.operations.coding import Dictionary, atoms_of, loaded  # It loads the lasso kernels.

    if isinstance(init := loaded(init), Model):
        return init
    may_have_names = not isinstance(init, Dictionary) and (
        is_path(init) or hasattr(init, "columns")
    )
    if may_have_names and (present := open_dataset(init).columns):
        init = open_dataset(init, columns=_centre_columns(present, columns))
    return atoms_of(init, "init")


def _centre_columns(present: list[str], features: list[str] | None) -> list[str] | None:
    """Which of a table's columns hold these features. None where all do, in their order."""
    if [name.removesuffix("_") for name in present[:2]] != ["label", "size"]:
        return features if features and set(features) <= set(present) else None
    is_numbered = all(name == f"x{i}" for i, name in enumerate(present[2:]))
    if not features or (is_numbered and features[0] not in present):
        return present[2:]
    # CSV guards a name that a spreadsheet would run.
    return [f"'{name}" if f"'{name}" in present else name for name in features]


def centres_of(start: Start) -> np.ndarray | None:
    return start.centers if isinstance(start, Model) else start


def with_changes(model: Model, start: Start) -> Model:
    return model if start is None else replace(model, changes=changes(start, model))


def unseen(data: Dataset, earlier: Location | None) -> tuple[Dataset | None, dict[str, Any]]:
    """The rows that the result at `earlier` has not taken in, and what the next must remember.

    An input that came before is left out, also where it has since grown at its end.
    """
    from rpdask.results.stores import open_result

    run: Any = open_result(earlier, "clusters", "dictionary").attrs.get("run") if earlier else {}
    # The number of files in each input by its digest, and in the first input that held each file.
    inputs, files = dict(run.get("inputs", {})), dict(run.get("files", {}))
    with running("stream", data, Needs()):
        seen, digest, digest_of_seen = seen_rows(rows := cached(data.rows), list(inputs))
    if seen == len(rows):
        return None, {"inputs": inputs, "files": files}
    parts = (file for at in data.locations for file in ([at] if at.is_zarr() else at.files()))
    present = {Fingerprint.of([at]).digest()[:_DIGITS]: at for at in parts}
    # One file or store that always comes alone may hold the arrays of several nights.
    again = [at for key, at in present.items() if key in files and len(present) * files[key] > 1]
    if len(again) > (accounted := inputs.get(digest_of_seen, 0)):
        raise ValueError(
            f"{again[accounted]} was added to {earlier} before, and the input has not just grown "
            "at its end; give the new files alone"
        )
    weights = None if data.weights is None else data.weights[seen:]
    memory = {
        "inputs": inputs | {digest: len(present)},
        "files": dict.fromkeys(present, len(present)) | files,
    }
    return replace(data, rows=rows[seen:], weights=weights), memory
