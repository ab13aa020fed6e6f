"""Dictionary learning: code a batch on the workers, move the atoms, and repeat."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from rpdask.coding.learning.batches import Batch
from rpdask.coding.learning.update import Plan, allowed, fit_rows, update
from rpdask.coding.settings import LearningSettings
from rpdask.coding.solvers import make_solver
from rpdask.graphs.blocks import map_rows, shared, tree_reduce
from rpdask.graphs.run import compute

# The noise of a batch is far above this, so proving its codes any closer would be wasted.
_TOL = 1e-3
# In a stream, a batch counts for about one part in this many of the batches that came before it.
_FORGETTING = 6
# Halves of an atom need some updates to settle, and the last updates are kept for that.
_SPLIT_EVERY, _SPLIT_UNTIL = 3, 0.5
# As a share of the rows' length, an alpha that gives some, but not many, non-zeros.
_USUAL_ALPHA = 0.1


@dataclass(frozen=True)
class Dictionary:
    settings: LearningSettings
    atoms: np.ndarray = field(metadata={"dimensions": ("atom", "feature")})
    # The mean objective of each batch, before the update that it made.
    objectives: np.ndarray = field(metadata={"dimensions": ("update",)})
    # The sum of each atom's squared codes in recent batches, for learning to go on from.
    usage: np.ndarray | None = field(default=None, metadata={"dimensions": ("atom",)})


def first_dictionary(start: np.ndarray, dtype: np.dtype, settings: LearningSettings) -> Dictionary:
    """Random atoms make up for any that `start` lacks."""
    atoms = allowed(start, settings)
    atoms = atoms if settings.sum_to_one else atoms[atoms.any(axis=1)]
    shape = settings.n_components - len(atoms), start.shape[1]
    drawn = np.random.default_rng(settings.seed).standard_normal(shape)
    missing = allowed(abs(drawn) if settings.positive_atoms else drawn, settings)
    return Dictionary(settings, np.concatenate([atoms, missing], dtype=dtype), np.empty(0))


def learn(start: Dictionary, batches: Iterable[Batch], is_stream: bool) -> Dictionary:
    """One update for each batch. Those of a stream may be small, so earlier ones go on counting."""
    settings, atoms, objectives = start.settings, start.atoms, list(start.objectives)
    usage, length = np.zeros(len(atoms)) if start.usage is None else start.usage, None
    for source, which, size in batches:
        done = len(objectives)
        kept = (done / (done + 1)) ** _FORGETTING if is_stream else 0
        may_split = (done + 1) % _SPLIT_EVERY == 0 and done < _SPLIT_UNTIL * settings.max_iter
        plan = shared(Plan(settings, atoms, kept * usage, may_split), "rpdask-plan")
        solver = shared(make_solver(atoms, replace(settings, tol=_TOL)), "rpdask-solver")
        fits = map_rows("rpdask-learn", fit_rows, source, solver, which)
        lazy = tree_reduce("rpdask-learn", fits, partial(sum, start=[]), update, plan)
        atoms, usage, objective, length = compute("learn", lazy, rows=size)[0].item()
        objectives += [] if np.isnan(objective) else [objective]
    if length and settings.uses_alpha:
        warnings.warn(
            f"alpha={settings.alpha:g} makes nearly every code zero, so the atoms were not learnt: "
            f"the rows have a length of about {length:.2g}; try alpha={_USUAL_ALPHA * length:.1g}",
            stacklevel=2,
        )
    return Dictionary(settings, atoms, np.array(objectives), usage)
