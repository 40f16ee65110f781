"""The Bokeh document of the page, and its place in a dashboard that is already running."""

import asyncio
import weakref
from collections.abc import Callable, Mapping
from importlib import resources
from typing import Any

from bokeh.document import Document
from bokeh.layouts import row
from bokeh.models import ColumnDataSource, CustomJS, CustomJSTickFormatter, NoOverlap
from bokeh.plotting import figure
from bokeh.server.tornado import BokehTornado
from distributed import Scheduler
from distributed.dashboard.components import add_periodic_callback
from distributed.dashboard.components.scheduler import BOKEH_THEME, env
from distributed.dashboard.core import BokehApplication
from distributed.dashboard.scheduler import template_variables
from tornado.ioloop import IOLoop

from distlin._cluster.history import JobHistory
from distlin._cluster.table import render_table

_REFRESH_SECONDS = 0.5
_SI_PREFIXES = """
const power = Math.min(4, Math.floor(Math.log10(Math.max(1, tick)) / 3))
return `${+(tick / 1000 ** power).toPrecision(4)} ${["", "k", "M", "G", "T"][power]}`
"""
_TEMPLATE = env.from_string(resources.files(__package__).joinpath("page.html").read_text("utf-8"))

_Plotted = Callable[[], list[JobHistory]]


class Page:
    """It is served beside Dask's own pages. `path` is None if the dashboard is off."""

    def __init__(
        self, scheduler: Scheduler, jobs: Mapping[str, JobHistory], plotted: _Plotted
    ) -> None:
        self._jobs, self._plotted = jobs, plotted
        self._views: weakref.WeakSet[_JobsView] = weakref.WeakSet()
        self.path = None
        routes = scheduler.http_application
        dashboard = next((a for a in routes.applications if isinstance(a, BokehTornado)), None)
        if dashboard is None:
            return
        # Dask makes these once for each scheduler, so every page's navigation shares the list.
        variables = template_variables(scheduler)
        variables["pages"].append("distlin")
        pages = {"/distlin": self._fill_document}
        application = BokehApplication(pages, scheduler, dashboard.prefix, variables)
        routes.add_application(application)
        application.initialize(IOLoop.current())
        application.start()
        self.path = f"{dashboard.prefix}/distlin"

    async def flush(self) -> None:
        """Gives each open page the time for one more refresh."""
        if self._views:
            await asyncio.sleep(2 * _REFRESH_SECONDS)

    def _fill_document(
        self, scheduler: Scheduler, variables: dict[str, Any], document: Document
    ) -> None:
        view = _JobsView(self._jobs, self._plotted)
        self._views.add(view)
        add_periodic_callback(document, view, 1000 * _REFRESH_SECONDS)
        # A widget would replace all of its text at each refresh, and so clear what is selected.
        show = CustomJS(args={"root": view.root}, code="showJobs(root.tags[0])")
        view.root.js_on_change("tags", show)
        document.js_on_event("document_ready", show)
        document.js_on_event("connection_lost", CustomJS(code="showDisconnected()"))
        document.title = "Dask: distlin"
        document.add_root(view.root)
        document.template = _TEMPLATE
        document.template_variables.update(variables)
        document.theme = BOKEH_THEME


class _JobsView:
    """The plots. Their root carries the table's HTML to the browser, in its `tags`."""

    def __init__(self, jobs: Mapping[str, JobHistory], plotted: _Plotted) -> None:
        self._jobs, self._plotted = jobs, plotted
        self._lines = ColumnDataSource(name="throughput")
        self.root = row(sizing_mode="stretch_width")
        self.update()
        self.root.children = [
            self._plot("Matrices a second", "matrices"),
            self._plot("Bytes a second, read and written", "bytes"),
        ]

    def update(self) -> None:
        plotted = self._plotted()
        table = render_table(list(self._jobs.values()), plotted)
        if self.root.tags == [table]:
            return
        lines = [(line, job.colour) for job in plotted for line in job.lines]
        self.root.tags, self.root.visible = [table], bool(lines)
        columns: dict[str, Any] = {
            name: [[getattr(rates, name) for rates in line] for line, _ in lines]
            for name in ("seconds", "matrices", "bytes")
        }
        self._lines.data = {**columns, "colour": [colour for _, colour in lines]}

    def _plot(self, title: str, field: str) -> Any:
        """It has a log scale, as jobs on small and on large matrices differ so much in rate."""
        plot: Any = figure(title=title, y_axis_type="log", height=220, sizing_mode="stretch_width")
        plot.multi_line("seconds", field, line_color="colour", line_width=2, source=self._lines)
        plot.toolbar_location = plot.toolbar.active_drag = None
        plot.border_fill_color = "white"  # Dask's theme has none, so old labels would show through.
        plot.x_range.start = 0
        plot.xaxis.axis_label = "seconds since the job began"
        plot.yaxis.formatter = CustomJSTickFormatter(code=_SI_PREFIXES)
        plot.yaxis.major_label_policy = NoOverlap()
        return plot
