"""The steps of sparse coding."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from rpdask.coding.settings import Algorithm, CodingSettings, LearningSettings
from rpdask.fields import OnInvalid, option, require_count, shared_values
from rpdask.jobs.steps.base import Facts, Job, Reading, described

if TYPE_CHECKING:
    import dask.array as da

    from rpdask.operations.running import Needs


@dataclass(frozen=True, kw_only=True)
class Coding(Reading):
    algorithm: Algorithm = option("omp is orthogonal matching pursuit", CodingSettings.algorithm)
    alpha: float | None = option("the weight of the L1 penalty, which the lasso needs", None)
    l2: float = option("the weight of the L2 penalty", CodingSettings.l2)
    positive: bool = option("allow no negative coefficient", False)
    sum_to_one: bool = option("with positive: make each code sum to 1", False)
    n_nonzero: int | None = option("for omp: the most atoms in a code", None)
    max_error: float | None = option("for omp: the squared residual at which to stop", None)
    on_invalid: OnInvalid = option("refuse or skip rows with NaN or inf", CodingSettings.on_invalid)
    nan_is_missing: bool = option("code each row by its values that are not NaN or nodata", False)

    weights: ClassVar[None] = None  # type: ignore[misc]

    def _settings(self, kind: Any, **more: Any) -> Any:
        given = shared_values(self, kind)
        settings = kind(**{key: value for key, value in given.items() if value is not None}, **more)
        if settings.uses_alpha and self.alpha is None:
            raise ValueError("alpha is required")
        if self.algorithm == "omp" and self.alpha is not None:
            raise ValueError("alpha needs the algorithm lasso; omp takes n_nonzero and max_error")
        return settings


@dataclass(frozen=True, kw_only=True)
class Learn(Coding):
    """Learn a dictionary for sparse coding."""

    atoms: int = option("the number of atoms")
    positive_atoms: bool = option("allow no negative value in an atom", False)
    init: str | None = option(
        "start from these atoms, not from RPHash centres", None, is_input=True
    )
    partial: bool = option("go through the rows once, on from the dictionary in init", False)
    max_iter: int = option("updates, each from one batch of rows", LearningSettings.max_iter)
    seed: int = option("the seed of every random choice", LearningSettings.seed)

    goes_on_from = "init", "dictionary"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count(self, "atoms", 1)
        self.settings()

    def settings(self) -> LearningSettings:
        return self._settings(LearningSettings, n_components=self.atoms)

    def needs(self, rows: da.Array) -> Needs:
        from rpdask.operations.coding import learning_needs

        return learning_needs(rows, self.settings(), 0 if self.partial else None)

    def run(self, job: Job) -> Facts:
        from rpdask.operations import coding
        from rpdask.results.codes import load_dictionary, save_dictionary

        init, data = self.earlier(), self.open()
        whole = data, job.history, described(data)
        batch, history, facts = self.unseen(data, job) if self.partial else whole
        if batch:
            dictionary = coding.learn(batch, self.settings(), init, self.partial)
        else:
            dictionary = load_dictionary(init)
        save_dictionary(job.output, dictionary, run=history())
        last = {"objective": float(dictionary.objectives[-1])} if len(dictionary.objectives) else {}
        return {**facts, "atoms": len(dictionary.atoms), **last}


@dataclass(frozen=True, kw_only=True)
class Encode(Coding):
    """Write the sparse code of every row."""

    dictionary: str = option("a learnt dictionary, a clustering or any array", is_input=True)
    dictionary_header: bool | None = option("as header, for a dictionary in CSV", None)
    tol: float = option("the largest relative duality gap", CodingSettings.tol)
    dense: bool = option("write an array in the shape of the input, not a CSR matrix", False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settings(CodingSettings)

    def needs(self, rows: da.Array) -> Needs:
        from rpdask.operations.coding import coding_needs

        is_stored = self.locate(self.dictionary).exists()  # An earlier step may be yet to write it.
        return coding_needs(*self._atoms()[0].shape) if is_stored else super().needs(rows)

    def _atoms(self) -> Any:
        from rpdask.operations.coding import named_atoms

        return named_atoms(
            self.locate(self.dictionary), "dictionary", header=self.dictionary_header
        )

    def run(self, job: Job) -> Facts:
        from rpdask.coding.solvers import make_solver
        from rpdask.operations import coding

        (atoms, names), data = self._atoms(), self.open()
        coding.require_order(data, names, "the dictionary")
        solver = make_solver(atoms, self._settings(CodingSettings))
        tally = coding.store_codes(job.output, data, solver, dense=self.dense, run=job.history())
        coded = max(1, tally.rows - tally.skipped)
        return {
            **described(data),
            "atoms": len(atoms),
            "nonzeros_per_row": tally.nonzeros / coded,
            "mean_objective": tally.objective / coded,
            "unconverged": tally.unconverged,
            **({"skipped": tally.skipped} if self.on_invalid == "skip" or tally.skipped else {}),
        }
