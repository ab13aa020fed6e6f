"""What the runner hands an action."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rpdask.clustering.model import Model
from rpdask.io import Dataset, open_dataset
from rpdask.jobs.memory import require_memory
from rpdask.jobs.steps.base import Reading
from rpdask.monitor.state import Run
from rpdask.results.checkpoints import Checkpoint
from rpdask.results.staging import Output

Facts = dict[str, Any]


@dataclass(frozen=True)
class Job:
    # Claimed, so that no other run writes them.
    outputs: list[Output]
    checkpoint: Checkpoint
    run: Run

    @property
    def output(self) -> Output:
        (output,) = self.outputs
        return output

    @property
    def history(self) -> Facts:
        """What a result keeps of the run that made it."""
        return {"seconds": self.run.seconds}


def open_input(step: Reading, held: int = 0) -> Dataset:
    dataset = open_dataset(step.input, **step.read_options)
    require_memory(step, dataset.rows, held)
    return dataset


def require_same_columns(dataset: Dataset, model: Model) -> None:
    if dataset.columns and model.columns and dataset.columns != model.columns:
        raise ValueError(
            f"{dataset.name} has other columns than the model, or another order: "
            f"set columns to {','.join(model.columns)}"
        )


def described(dataset: Dataset) -> Facts:
    rows, columns = dataset.rows.shape
    names = {"columns_used": dataset.columns} if dataset.columns else {}
    return {"rows": int(rows), "columns": int(columns), **names}


def found(model: Model, sizes: np.ndarray) -> Facts:
    facts = {"clusters": len(sizes), "smallest": sizes.min().item(), "largest": sizes.max().item()}
    return facts | ({"clear_k": model.clear_k} if model.settings.n_clusters == "auto" else {})
