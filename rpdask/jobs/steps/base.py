"""What all steps share.

A step's fields are its flags and YAML keys, and its `run` hands them to an operation. Operations
are imported there, so that --help stays quick.
"""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, ClassVar

from rpdask import __version__
from rpdask.fields import listed, option, shared_values
from rpdask.io.options import ReadOptions

if TYPE_CHECKING:
    import dask.array as da

    from rpdask.io import Dataset
    from rpdask.io.fingerprints import Fingerprint
    from rpdask.io.location import Location
    from rpdask.operations.running import Needs
    from rpdask.results.staging import Checkpoint, Output

# What a step's summary says.
Facts = dict[str, Any]
TABLES = (".parquet", ".csv")


@dataclass(frozen=True)
class Job:
    """What the runner hands a step."""

    # Claimed, so that no other run writes them.
    outputs: list[Output]
    checkpoint: Checkpoint
    # What a result keeps of the run so far.
    history: Callable[[], Facts]

    @property
    def output(self) -> Output:
        (output,) = self.outputs
        return output


def described(data: Dataset) -> Facts:
    rows, columns = data.rows.shape
    named = {
        "columns_used": data.columns,
        "id_column": data.id_column,
        "total_rows_left_out_of": list(data.dropped_totals),
    }
    return {"rows": int(rows), "columns": int(columns), **{k: v for k, v in named.items() if v}}


def output_option(text: str, *default: Any) -> Any:
    return option(text, *default, short="o", repeats=True)


def suffix_of(path: str) -> str:
    return PurePath(path).suffix.lower()


def require_centres(clustering: str) -> None:
    if (suffix := suffix_of(clustering)) in TABLES:
        raise ValueError(f"a {suffix} result holds no centres; cluster to a .zarr output instead")


@dataclass(frozen=True, kw_only=True)
class Step:
    output: str = output_option("the result, a .zarr folder")
    overwrite: bool = option("replace an earlier result of rpdask", False)
    storage_options: dict[str, Any] | None = option("fsspec options for URLs", None)

    suffixes: ClassVar[tuple[str, ...]] = (".zarr",)
    uses_cluster: ClassVar[bool] = True
    # The field that names a result to go on from, and that result's kind.
    goes_on_from: ClassVar[tuple[str, str]] = "", ""
    # The field that names one more output, and how that may end.
    also_writes: ClassVar[tuple[str, tuple[str, ...]]] = "", ()

    def __post_init__(self) -> None:
        suffixes = set(map(suffix_of, listed(self.output)))
        if not suffixes or suffixes - set(self.suffixes):
            raise ValueError(f"output must end in {' or '.join(self.suffixes)}")
        name, endings = self.also_writes
        if (path := getattr(self, name, None)) is not None and suffix_of(path) not in endings:
            raise ValueError(f"{name} must end in {' or '.join(endings)}")

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def run(self, job: Job) -> Facts:
        raise NotImplementedError

    def needs(self, rows: da.Array) -> Needs:
        """For a dry run: what the operation would hold in a worker."""
        from rpdask.operations.running import Needs

        return Needs()

    def locate(self, path: str) -> Location:
        from rpdask.io.location import Location  # fsspec is too slow an import for --help.

        return Location.of(path, self.storage_options)

    def sources(self) -> list[Location]:
        """Without its own output, which need not exist and changes with every run."""
        names = [f.name for f in fields(self) if f.metadata.get("is_input")]
        own = self.goes_on_from[0] if self.own_output() else None
        paths = (path for name in names if name != own for path in listed(getattr(self, name)))
        return [self.locate(path) for path in paths if path is not None]

    def own_output(self) -> Location | None:
        """The output that the step also goes on from."""
        from rpdask.results.staging import identity

        if not (start := getattr(self, self.goes_on_from[0], None)):
            return None
        start = identity(self.locate(start))
        groups = (at for at in self.targets() if at.suffix == ".zarr")
        return next((at for at in groups if identity(at) == start), None)

    def earlier(self) -> Location | None:
        """What the step goes on from. None also where that is its own output, yet to be made."""
        from rpdask.results.stores import open_result

        name, kind = self.goes_on_from
        if not (own := self.own_output()):
            return self.locate(start) if (start := getattr(self, name)) else None
        if not own.exists():
            return None
        open_result(own, kind)
        return own

    def files(self) -> list[Location]:
        """All that the step reads, with globs resolved."""
        return [at for source in self.sources() for at in source.matches()]

    def digest(self, files: Fingerprint) -> str:
        """Changes with anything that could change the result: settings, input files or rpdask."""
        access = ("storage_options", "overwrite")
        settings = {name: value for name, value in vars(self).items() if name not in access}
        facts = json.dumps([__version__, self.name, settings, files.digest()])
        return hashlib.sha256(facts.encode()).hexdigest()[:32]

    def targets(self) -> list[Location]:
        return [self.locate(path) for path in self.paths()]

    def paths(self) -> list[str]:
        return [*listed(self.output), *filter(None, [getattr(self, self.also_writes[0], None)])]


@dataclass(frozen=True, kw_only=True)
class Reading(ReadOptions, Step):
    input: str = option("a file, folder, quoted glob or URL", positional="IN", is_input=True)

    # The field that names values beside the rows.
    column_or_file: ClassVar[str] = "weights"

    def __post_init__(self) -> None:
        super().__post_init__()
        # A table of centres has no rows of the input.
        of_rows = [*listed(self.output), getattr(self, "survivors", None) or ""]
        if self.keep and not set(map(suffix_of, of_rows)) & set(TABLES):
            raise ValueError("keep needs a .parquet or .csv output")

    @property
    def reads(self) -> int:
        """How often the input is read from end to end, at most."""
        return 1

    def files(self) -> list[Location]:
        files, beside = super().files(), getattr(self, self.column_or_file)
        with suppress(FileNotFoundError):  # Then it names a column.
            files += self.locate(beside).matches() if beside else []
        return files

    def open(self) -> Dataset:
        from rpdask.io import open_dataset

        return open_dataset(self.input, **shared_values(self, ReadOptions))

    def unseen(self, data: Dataset, job: Job) -> tuple[Any, Callable[[], Facts], Facts]:
        """The rows, if any, that its own output has not taken in; its history; and its summary."""
        from rpdask.operations.continuing import unseen

        if not self.own_output():
            return data, job.history, described(data)
        batch, memory = unseen(data, self.earlier())
        seen = len(data.rows) - (len(batch.rows) if batch else 0)
        facts = described(data) | ({"rows_seen_before": seen} if seen else {})
        return batch, lambda: job.history() | memory, facts
