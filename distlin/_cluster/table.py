"""The table of jobs, as HTML. Jinja escapes every value, so a path stays text."""

from collections.abc import Sequence

import jinja2
from dask.utils import format_bytes, format_time

from distlin._cluster.history import JobHistory

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")

STYLE = """
.bk-clearfix { width: 100%; }
table { width: 100%; border-collapse: collapse; font-size: 14px; }
th, td { padding: 8px 10px; text-align: left; vertical-align: top; }
th { color: #555; border-bottom: 2px solid #ccc; }
td { border-bottom: 1px solid #ddd; white-space: nowrap; font-variant-numeric: tabular-nums; }
td.stores, .error { white-space: normal; overflow-wrap: anywhere; }
td.stores { font-family: monospace; font-size: 13px; min-width: 16em; }
.error { color: #b00020; font-family: sans-serif; margin-top: 4px; }
.key { display: inline-block; width: 14px; height: 4px; margin: 0 6px 3px 0; }
.bar { display: flex; min-width: 120px; height: 8px; margin-top: 5px; background: #ddd; }
.done { background: #555; }
.read { background: #9ecae1; }
.compute { background: #3a5a78; }
.write { background: #eaaa6d; }
"""

_TEMPLATE = """
<table>
<tr><th>Job<th>State<th>Source → target<th>Blocks done<th>Matrices/s<th>Bytes/s<th>Time
<th>Time left<th>Failed matrices<th>Time in tasks
{% for job in jobs|reverse %}{% set now = job.latest %}{% set left = job.seconds_left %}
<tr class="job">
<td class="operation"><span class="key" style="background: {{ colour(job) }}"></span>
  {{- now.operations|join(", ") or "copy" }}
<td class="state">{{ now.state }}
<td class="stores">{% for source in now.sources %}<div>{{ source }}</div>{% endfor %}
  <div>→ {{ now.target }}</div>{% if now.error %}<div class="error">{{ now.error }}</div>{% endif %}
<td class="blocks">{{ count(now.blocks_done) }} of {{ count(now.blocks_total) }}
  <div class="bar"><span class="done" style="flex: {{ now.blocks_done }}"></span>
  <span style="flex: {{ now.blocks_total - now.blocks_done }}"></span></div>
<td class="matrices">{{ count(job.rates.matrices) }}
<td class="bytes">{{ size(job.rates.bytes|int) }}
<td class="time">{{ duration(now.seconds) }}
<td class="left">{{ "–" if left is none else duration(left) }}
<td class="failures">{% for status, n in now.failures|dictsort %}
  <div>{{ count(n) }} {{ status }}</div>{% else %}none{% endfor %}
<td class="split">{% for part, percent in split(job).items() %}
  {{- part }} {{ percent }}%{{ "" if loop.last else ", " }}{% else %}–{% endfor %}
  <div class="bar">{% for part, percent in split(job).items() %}
  <span class="{{ part }}" style="flex: {{ percent }}"></span>{% endfor %}</div>
{% else %}
<tr><td colspan="10">No job has run on this cluster yet.
{% endfor %}
</table>
"""


def colour(job: JobHistory) -> str:
    """The colour of the job's lines in the plots."""
    return COLOURS[(job.number - 1) % len(COLOURS)]


def render_table(jobs: Sequence[JobHistory]) -> str:
    """The jobs, newest first."""
    return _TABLE.render(jobs=jobs)


def _split(job: JobHistory) -> dict[str, int]:
    now = job.latest
    parts = {
        "read": now.seconds_reading,
        "compute": now.seconds_computing,
        "write": now.seconds_writing,
    }
    total = sum(parts.values())
    return {part: round(100 * seconds / total) for part, seconds in parts.items() if total}


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 600 else str(format_time(seconds))


_TABLE = jinja2.Environment(autoescape=True).from_string(
    _TEMPLATE,
    globals={
        "colour": colour,
        "count": "{:,.0f}".format,
        "duration": _duration,
        "size": format_bytes,
        "split": _split,
    },
)
