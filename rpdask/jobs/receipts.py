"""What a batch run remembers of each output, so that a second run can skip an unchanged step."""

import hashlib
import json
from dataclasses import asdict
from typing import Any

from rpdask import __version__
from rpdask.io import fingerprint
from rpdask.io.location import Location
from rpdask.jobs.steps.base import Reading, Step


def digest(step: Step) -> str:
    """Changes with anything that could change the result: settings, input files or rpdask."""
    settings = asdict(step)
    access = {"storage_options": settings.pop("storage_options")}
    del settings["overwrite"]
    stamps = [fingerprint(source) for source in step.sources()]
    if isinstance(step, Reading) and step.weights:
        stamps.append(fingerprint(step.input, weights=step.weights, **access))
    facts = json.dumps([__version__, step.name, settings, stamps])
    return hashlib.sha256(facts.encode()).hexdigest()[:32]


def write_receipt(output: Location, step_digest: str) -> None:
    receipt = {"step": step_digest, "output": fingerprint(output)}
    output.fs.pipe_file(_beside(output).path, json.dumps(receipt).encode())


def made_by(output: Location) -> str | None:
    """The digest of the step that wrote `output`, unless anything has touched it since."""
    try:
        receipt: dict[str, Any] = json.loads(_beside(output).read())
        return receipt["step"] if receipt["output"] == fingerprint(output) else None
    except (FileNotFoundError, NotADirectoryError, KeyError, ValueError):
        return None


def _beside(output: Location) -> Location:
    return output.sibling(f".{output.basename}.rpdask-receipt")
