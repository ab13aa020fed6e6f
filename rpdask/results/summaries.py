"""A site's summary, stored for `merge` at another site."""

from typing import Any

from rpdask.clustering.model import Summary
from rpdask.results.records import load_record, save_record

KIND = "summary"


def save_summary(path: Any, summary: Summary, run: dict[str, Any] | None = None) -> None:
    save_record(path, KIND, summary, run=run)


def load_summary(path: Any) -> Summary:
    return load_record(path, KIND, Summary)
