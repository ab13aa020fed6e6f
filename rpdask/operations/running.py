"""What every operation checks of its input, before and after the work."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rpdask.graphs.executor import active_client, in_process
from rpdask.graphs.run import compute
from rpdask.io import Dataset
from rpdask.io.fingerprints import guarded, require_unchanged
from rpdask.operations.needs import Needs

# In a message. A table of genes has tens of thousands.
_MOST_NAMES = 50


@contextmanager
def running(job: str, data: Dataset, needs: Needs) -> Iterator[None]:
    """Work where the data is. Refuse a job that cannot fit, and one whose files have changed."""
    with in_process(data.in_memory):
        if client := active_client():  # Without a worker, there is no limit to hold the job to.
            from rpdask.graphs.cluster import check_installs

            check_installs(client)
        needs.require(job, data.rows)
        yield
    require_unchanged(data.rows, data.weights)


def settled(job: str, lazy: Any, data: Dataset, needs: Needs) -> Any:
    """Values for the rows of `data`: computed if they are in memory, and lazy otherwise."""
    with in_process(data.in_memory):
        needs.require(job, data.rows)
        return compute(job, lazy, rows=len(data.rows))[0] if data.in_memory else guarded(lazy)


def require_columns(
    data: Dataset, count: int, names: list[str] | None, owner: str = "the model"
) -> None:
    shown = ",".join((names or [])[:_MOST_NAMES]) + ",..." * (len(names or []) > _MOST_NAMES)
    # scikit-learn's estimator checks look for this wording.
    if (found := data.rows.shape[1]) != count:
        hint = f": set columns to {shown}" if names and data.columns else ""
        raise ValueError(
            f"{data.name} has {found} features, but {owner} is expecting {count} features as "
            f"input{hint}"
        )
    if names and data.columns and data.columns != names:
        raise ValueError(
            f"{data.name} has other columns than {owner}, or another order: set columns to {shown}"
        )
