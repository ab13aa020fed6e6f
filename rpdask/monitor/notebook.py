"""Progress in a notebook: the dashboard's page, redrawn in the cell's output."""

from IPython.display import HTML, display

from rpdask.graphs.events import Event
from rpdask.monitor.charts import render
from rpdask.monitor.state import Run

SECONDS_BETWEEN_DRAWINGS = 0.25


class Cell:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._dashboard = None
        self._drawn_at = 0.0
        self._output = display(self._html(), display_id=True)

    def __call__(self, event: Event) -> None:
        if event["kind"] == "dashboard":
            self._dashboard = event["url"]
        frequent = event["kind"] in ("progress", "phase_done", "rounds")
        if not frequent or event["time"] - self._drawn_at >= SECONDS_BETWEEN_DRAWINGS:
            self._drawn_at = event["time"]
            self._output.update(self._html())

    def _html(self) -> HTML:
        return HTML(render("cell.html", run=self._run, dashboard=self._dashboard))
