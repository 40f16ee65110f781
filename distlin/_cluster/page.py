"""The Bokeh document of the page, and its place in a dashboard that is already running."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from bokeh.document import Document
from bokeh.layouts import column, row
from bokeh.models import ColumnDataSource, CustomJSTickFormatter
from bokeh.models.widgets.markups import Div
from bokeh.plotting import figure
from bokeh.server.tornado import BokehTornado
from distributed import Scheduler
from distributed.dashboard.components import add_periodic_callback
from distributed.dashboard.components.scheduler import BOKEH_THEME, env
from distributed.dashboard.core import BokehApplication
from distributed.dashboard.scheduler import template_variables
from tornado.ioloop import IOLoop

from distlin._cluster.history import JobHistory
from distlin._cluster.table import COLOURS, STYLE, colour, render_table

_REFRESH_MILLISECONDS = 500
_SI_PREFIXES = """
const power = Math.min(4, Math.floor(Math.log10(Math.max(1, tick)) / 3))
return `${+(tick / 1000 ** power).toPrecision(4)} ${["", "k", "M", "G", "T"][power]}`
"""


def add_page(scheduler: Scheduler, jobs: Mapping[str, JobHistory]) -> str | None:
    """Serve the page beside Dask's own. Returns its path, or None if the dashboard is off."""
    routes = scheduler.http_application
    dashboard = next((app for app in routes.applications if isinstance(app, BokehTornado)), None)
    if dashboard is None:
        return None
    # Dask makes these once for each scheduler, so every page's navigation shares the list.
    variables = template_variables(scheduler)
    variables["pages"].append("distlin")
    pages = {"/distlin": partial(_fill_document, jobs)}
    application = BokehApplication(pages, scheduler, dashboard.prefix, variables)
    routes.add_application(application)
    application.initialize(IOLoop.current())
    application.start()
    return f"{dashboard.prefix}/distlin"


class _JobsView:
    def __init__(self, jobs: Mapping[str, JobHistory]) -> None:
        self._jobs = jobs
        # Bokeh would typeset a path that holds $$.
        self._table = Div(disable_math=True, stylesheets=[STYLE], sizing_mode="stretch_width")
        self._lines = ColumnDataSource(name="throughput")
        self.update()
        plots = row(
            # Jobs on small and on large matrices lie several powers of ten apart.
            self._plot("Matrices a second", "matrices", "log"),
            self._plot("Bytes a second, read and written", "bytes", "linear"),
            sizing_mode="stretch_width",
        )
        self.root = column(plots, self._table, sizing_mode="stretch_width")

    def update(self) -> None:
        jobs = list(self._jobs.values())
        table = render_table(jobs)
        if table == self._table.text:
            return
        self._table.text = table
        plotted = jobs[-len(COLOURS) :]
        histories = [job.history for job in plotted]
        lines: dict[str, Any] = {
            name: [[getattr(rates, name) for rates in history] for history in histories]
            for name in ("seconds", "matrices", "bytes")
        }
        self._lines.data = {**lines, "colour": [colour(job) for job in plotted]}

    def _plot(self, title: str, field: str, scale: Any) -> Any:
        plot: Any = figure(title=title, y_axis_type=scale, height=260, sizing_mode="stretch_width")
        plot.multi_line("seconds", field, line_color="colour", line_width=2, source=self._lines)
        plot.toolbar_location = plot.toolbar.active_drag = None
        plot.x_range.start = 0
        if scale == "linear":
            plot.y_range.start = 0
        plot.xaxis.axis_label = "seconds since the job began"
        plot.yaxis.formatter = CustomJSTickFormatter(code=_SI_PREFIXES)
        return plot


def _fill_document(
    jobs: Mapping[str, JobHistory],
    scheduler: Scheduler,
    variables: dict[str, Any],
    document: Document,
) -> None:
    view = _JobsView(jobs)
    add_periodic_callback(document, view, _REFRESH_MILLISECONDS)
    document.title = "Dask: distlin"
    document.add_root(view.root)
    document.template = env.get_template("simple.html")
    document.template_variables.update(variables)
    document.theme = BOKEH_THEME
