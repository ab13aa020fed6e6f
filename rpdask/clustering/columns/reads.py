"""The reads of a fit to scaled columns, which are no more than those of any other.

Rows that are not in memory are first divided by a guess from the pilot's. The first read also
measures every row, and its sample is brought to the true scale before the search.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from rpdask.clustering.columns.measuring import guessed, is_at_hand, measure_graph
from rpdask.clustering.columns.scale import ColumnScale, divided, divisors_of
from rpdask.clustering.model import Model
from rpdask.clustering.passes.cells import count_runs, search_cells
from rpdask.clustering.passes.count import Counted, count_graph
from rpdask.clustering.passes.pilot import Plan, plan_from
from rpdask.clustering.passes.reads import Reads, is_in_cells
from rpdask.clustering.passes.search import SampleCentres, search_sample
from rpdask.clustering.settings import Settings
from rpdask.clustering.sizes import Sizes
from rpdask.graphs.blocks import lone_task, map_rows, shared
from rpdask.graphs.run import compute
from rpdask.nearest.scaling import as_floats
from rpdask.nearest.tiles import tile_of


@dataclass
class ScaledReads(Reads):
    """Clusters are in scaled units."""

    # At first, that of a model which the fit goes on from.
    scale: ColumnScale | None = None

    def __post_init__(self) -> None:
        self._given, self._earlier, self._is_guess = self.rows, self.scale, False
        super().__post_init__()
        self._first_divisors, self._first_scaler = divisors_of(self.scale), self.plan.scaler
        self.rows = divided(self.rows, self._first_divisors)

    def pilot(self, taken: da.Array, sizes: Sizes) -> Plan:
        settings, earlier = self.asked[0], self._earlier
        if not settings.scale:
            return super().pilot(taken, sizes)
        if earlier and earlier.deviations.all():
            scale: Any = shared(earlier, "rpdask-scale")
        elif is_at_hand(self.rows):
            scale = measure_graph(self.rows, self.weights, settings.scale)
        else:
            scale, self._is_guess = lone_task("rpdask-guess", guessed, taken, settings.scale), True
        graph = lone_task("rpdask-plan", _scaled_plan, taken, scale, (earlier, settings, sizes))
        plan, self.scale = compute("pilot", graph)[0].item()
        return plan

    def first_search(self, init: Any) -> tuple[list[SampleCentres], Any]:
        if self.scale and self._is_guess:
            return self._search_and_measure(self.scale, init)
        return super().first_search(scaled_centres(init, self.scale, self.asked[0]))

    def _search_and_measure(self, guess: ColumnScale, init: Any) -> tuple[list[Any], Any]:
        # A sketch mixes the columns, so only whole rows can be scaled again.
        plan = self.plan.at_full_width()
        if plan.sizes.is_sketched:
            plan = replace(plan, sampling=replace(plan.sampling, sizes=plan.sizes.whole_sample))
        measured = measure_graph(self._given, self.weights, guess.method)
        measured = lone_task("rpdask-scale", ColumnScale.inheriting, measured, self._earlier)
        kinds = [*[SampleCentres] * len(self.asked), ColumnScale]
        if is_in_cells(plan, self.asked, init):
            runs = count_runs(self.rows, self.weights, plan)
            constants = shared((plan, guess), "rpdask-plan")
            runs = map_rows("rpdask-rescaled", _rescaled_run, runs, measured, constants)
            search = partial(search_cells, runs, plan, None, measured)
            *found, scale = self.kept("sketch", kinds, search)
        else:
            counted = count_graph(self.rows, self.weights, plan)
            facts = plan, self.asked, init, guess
            graph = lone_task("rpdask-search", _search_rescaled, counted, measured, facts)
            *found, scale = self.run("sketch", kinds, graph)
        # A checkpoint gives every field as an array.
        self.scale = replace(scale, method=guess.method, weight=float(scale.weight))
        self.rows = divided(self._given, self.scale.divisors)
        self.plan = _rescaled(plan, guess.divisors / self.scale.divisors)
        return found, scaled_centres(init, self.scale, self.asked[0])

    def in_given_units(self, model: Model) -> Model:
        """The hash stays in the units in which the rows were counted."""
        hashed = {"hash_origin": self._first_scaler.origin, "hash_divisors": self._first_divisors}
        return replace(model.in_units_of(self.scale), **hashed)  # type: ignore[arg-type]


def scaled_centres(centres: Any, scale: ColumnScale | None, settings: Settings) -> Any:
    if centres is None or scale is None:
        return centres
    return as_floats(centres / scale.divisors, settings.metric == "cosine")


def _scaled_plan(taken: Any, scale: ColumnScale, facts: Any) -> tuple[Plan, ColumnScale]:
    earlier, settings, sizes = facts
    scale = scale.inheriting(earlier)
    return plan_from((divided(taken[0], scale.divisors), taken[1]), settings, sizes), scale


def _rescaled(plan: Plan, ratios: np.ndarray) -> Plan:
    origin = plan.scaler.origin * ratios
    if plan.scaler.cosine and origin.any():
        origin *= np.linalg.norm(plan.scaler.origin) / np.linalg.norm(origin)
    return replace(plan, scaler=replace(plan.scaler, origin=origin))


def _at_scale(counted: Counted, plan: Plan, guess: ColumnScale, scale: ColumnScale) -> Counted:
    """`counted` and `plan` are at the scale `guess`."""
    rows = plan.scaler.given(counted.sample.points[:].astype(np.float64))
    scaler = _rescaled(plan, guess.divisors / scale.divisors).scaler
    tile = tile_of(divided(rows, scale.divisors / guess.divisors), scaler)
    return counted._replace(sample=replace(counted.sample, points=tile.standard, norms=tile.norms))


def _rescaled_run(start: int, run: Counted, scale: np.ndarray, guessed: Any) -> Counted:
    return _at_scale(run, guessed[0], guessed[1], scale.item())


def _search_rescaled(counted: Counted, scale: ColumnScale, facts: Any) -> list[Any]:
    first, asked, init, guess = facts
    counted = _at_scale(counted, first, guess, scale)
    plan = _rescaled(first, guess.divisors / scale.divisors)
    searches = search_sample(counted, plan, asked, scaled_centres(init, scale, asked[0]))
    return [*searches, scale]
