"""The steps. Their fields are the command line's flags, the YAML keys and the JSON Schema."""

from rpdask.jobs.steps.base import Step
from rpdask.jobs.steps.clustering import Cluster, Merge, Predict, Stream, Summarize
from rpdask.jobs.steps.coding import Encode, Learn
from rpdask.jobs.steps.curation import Dedup, Select
from rpdask.jobs.steps.report import Report
from rpdask.jobs.steps.rows import Convert, Generate

_CLUSTERING = (Cluster, Predict, Stream, Summarize, Merge)
_ALL = (*_CLUSTERING, Dedup, Select, Report, Learn, Encode, Convert, Generate)
STEPS: dict[str, type[Step]] = {step.__name__.lower(): step for step in _ALL}
