"""The steps of sparse coding."""

from dataclasses import dataclass
from typing import ClassVar

from rpdask.coding.settings import CodingSettings, LearningSettings
from rpdask.jobs.fields import option, require_at_least, shared_values
from rpdask.jobs.steps.base import Facts, Job, Reading, described


@dataclass(frozen=True, kw_only=True)
class Coding(Reading):
    alpha: float = option("the weight of the L1 penalty")
    l2: float = option("the weight of the L2 penalty", CodingSettings.l2)
    positive: bool = option("allow no negative coefficient", False)

    weights: ClassVar[None] = None  # type: ignore[misc]


@dataclass(frozen=True, kw_only=True)
class Learn(Coding):
    """Learn a dictionary for sparse coding."""

    atoms: int = option("the number of atoms")
    init: str | None = option(
        "start from these atoms, not from RPHash centres", None, is_input=True
    )
    max_iter: int = option("updates, each from one batch of rows", LearningSettings.max_iter)
    seed: int = option("the seed of every random choice", LearningSettings.seed)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, self, "atoms")
        self.settings()

    def settings(self) -> LearningSettings:
        return LearningSettings(n_components=self.atoms, **shared_values(self, LearningSettings))

    def run(self, job: Job) -> Facts:
        from rpdask.operations import coding
        from rpdask.operations.needs import Needs
        from rpdask.operations.running import running
        from rpdask.results.codes import save_dictionary

        init = coding.atoms_of(self.locate(self.init)) if self.init else None
        with running(self.name, data := self.open(), Needs()):
            dictionary = coding.learn(data, self.settings(), init)
        save_dictionary(job.output, dictionary, run=job.history())
        last = {"objective": float(dictionary.objectives[-1])} if len(dictionary.objectives) else {}
        return {**described(data), "atoms": len(dictionary.atoms), **last}


@dataclass(frozen=True, kw_only=True)
class Encode(Coding):
    """Write the lasso code of every row, as a CSR matrix."""

    dictionary: str = option("a learnt dictionary, a clustering or any array", is_input=True)
    tol: float = option("the largest relative duality gap", CodingSettings.tol)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.penalty()

    def penalty(self) -> CodingSettings:
        return CodingSettings(**shared_values(self, CodingSettings))

    def run(self, job: Job) -> Facts:
        from rpdask.operations import coding
        from rpdask.operations.needs import Needs
        from rpdask.operations.running import require_columns, running
        from rpdask.results.codes import write_codes

        atoms = coding.atoms_of(self.locate(self.dictionary))
        with running(self.name, data := self.open(), Needs(held=atoms.nbytes)):
            require_columns(data, atoms.shape[1], None, "the dictionary")
            tally = write_codes(job.output, data, atoms, self.penalty(), run=job.history())
        return {
            **described(data),
            "atoms": len(atoms),
            "nonzeros_per_row": float(tally.nonzeros / tally.rows),
            "mean_objective": float(tally.objective / tally.rows),
            "unconverged": int(tally.unconverged),
        }
