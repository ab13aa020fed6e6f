"""The steps of sparse coding."""

from rpdask.jobs.actions.job import Facts, Job, described, open_input
from rpdask.jobs.steps.coding import Encode, Learn
from rpdask.operations import coding
from rpdask.results.codes import save_dictionary, write_codes


def learn(step: Learn, job: Job) -> Facts:
    init = coding.atoms_of(step.locate(step.init)) if step.init else None
    dataset = open_input(step)
    dictionary = coding.learn(dataset, step.settings(), init)
    save_dictionary(job.output, dictionary, run=job.history)
    last = {"objective": float(dictionary.objectives[-1])} if len(dictionary.objectives) else {}
    return {**described(dataset), "atoms": len(dictionary.atoms), **last}


def encode(step: Encode, job: Job) -> Facts:
    atoms = coding.atoms_of(step.locate(step.dictionary))
    dataset = open_input(step, atoms.nbytes)
    tally = write_codes(job.output, dataset, atoms, step.penalty(), run=job.history)
    return {
        **described(dataset),
        "atoms": len(atoms),
        "nonzeros_per_row": float(tally.nonzeros / tally.rows),
        "mean_objective": float(tally.objective / tally.rows),
        "unconverged": int(tally.unconverged),
    }
