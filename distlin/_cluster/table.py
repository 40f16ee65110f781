"""The table of jobs, as HTML. Jinja escapes every value, so a path stays text."""

import base64
import io
import time
from collections.abc import Sequence
from functools import lru_cache

import jinja2
import numpy as np
from dask.utils import format_bytes, format_time
from PIL import Image

from distlin._cluster.history import JobHistory
from distlin._jobs.watching.events import WAITING, BatchMap

# The map's colours: for blocks to come, for those without failures, and from few failures to all.
_TO_DO, _SOUND, _FEW, _ALL = (230, 230, 230), (126, 174, 209), (253, 190, 80), (150, 0, 30)

_TEMPLATE = """
{%- if jobs %}<table><tbody>
{%- for job in jobs %}{% set now = job.latest %}{% set shares = split(job) -%}
{% set silence = job.silence %}{% set is_current = silence is none -%}
<tr class="job{{ '' if now.has_ended else ' active' }}" id="job-{{ now.id }}">
<td class="operation">{% if job in plotted -%}
  <span class="key" style="background: {{ job.colour }}"></span>{% endif %}
  {{- now.operations|unique|join(", ") or "copy" }}</td>
<td class="stores">{% for source in now.sources %}<div>{{ source }}</div>{% endfor %}
  <div>→ {{ now.target }}</div>
  {%- if now.error %}<div class="error">{{ now.error }}</div>{% endif %}</td>
<td class="state {{ tone(job) }}" data-label="State">
  {{- now.state if is_current else "no news for " ~ duration(silence) }}</td>
<td class="blocks" data-label="Blocks done">
  {{- "at least " if now.state in ("client lost", "scheduler stopped") }}
  {{- count(now.blocks_done) }} of {{ count(now.blocks_total) }}
  <div class="bar"><span class="done" style="flex: {{ now.blocks_done }}"></span>
  <span style="flex: {{ now.blocks_total - now.blocks_done }}"></span></div></td>
<td class="checked" data-label="Earlier blocks checked">{% if now.blocks_to_check %}
  {{- count(now.blocks_checked) }} of {{ count(now.blocks_to_check) }}{% endif %}</td>
<td class="time" data-label="Time">{{ duration(now.seconds) }}</td>
<td class="left" data-label="Time left">{{ duration(now.seconds_left) if is_current else "–" }}</td>
<td class="matrices" data-label="Matrices/s">
  {{- count(now.matrices_per_second) if is_current else "–" }}</td>
<td class="bytes" data-label="Bytes/s">{{ size(now.bytes_per_second) if is_current else "–" }}</td>
<td class="workers" data-label="Workers">{{ job.workers }}{% if job.workers_lost %},
  <span class="stopped">{{ job.workers_lost }} lost</span>{% endif %}</td>
<td class="started" data-label="Started">{{ moment(now.started) }}</td>
<td class="failures" data-label="Failed matrices">{% for status, n in now.failures.items() -%}
  <div>{{ count(n) }} {{ status }}</div>{% else %}none{% endfor %}</td>
{%- if now.failed_in %}<td class="failed-in" data-label="Failed in">
  {%- for name, n in now.failed_in.items() %}<div>{{ name }}: {{ count(n) }}</div>{% endfor %}</td>
{%- endif %}
<td class="split" data-label="Time in tasks">{% for part, percent in shares.items() %}
  {{- part }} {{ percent }}%{{ "" if loop.last else ", " }}{% else %}–{% endfor %}
  <div class="bar">{% for part, percent in shares.items() -%}
  <span class="{{ part.split()[0]|lower }}" style="flex: {{ percent }}"></span>
  {%- endfor %}</div></td>
<td class="first" data-label="First failures">{% for status, at in now.first_failures.items() -%}
  <div>{{ status }} at {{ at|map("tuple")|join(", ") }}
  {{- ", …" if now.failures.get(status, 0) > at|length }}</div>{% endfor %}
  {%- if now.first_failures %}
  <p>For all of them: <code>dl.failures({{ now.target|repr }})</code></p>{% endif %}</td>
<td class="map">{% if now.map -%}
  <img src="{{ picture(now.map) }}" alt="A map of the batch">
  <div class="caption" title="{{ now.map.caption }}">{{ now.map.caption }}</div>
  <span class="swatch" style="background: rgb{{ to_do }}"></span>to do
  <span class="swatch" style="background: rgb{{ sound }}"></span>done
  <span class="swatch range"
    style="background: linear-gradient(to right, rgb{{ few }}, rgb{{ all }})"></span>
  few to all failed{% if not now.maps_all_failures %}
  <div class="unmapped">Some failures cannot be placed on this map.</div>{% endif %}{% endif %}</td>
</tr>
{%- endfor %}</tbody></table>
{%- else %}<div class="empty"><h2>distlin</h2>
<p>No job has run on this cluster yet. Each <code>dl.store</code> and <code>distlin run</code> that
uses it shows here, with its progress, its speed and its failed matrices.</p></div>
{%- endif %}"""


def render_table(jobs: Sequence[JobHistory], plotted: Sequence[JobHistory]) -> str:
    """The jobs that run and then those that have ended, each with the newest first."""
    ordered = sorted(jobs, key=lambda job: not job.latest.has_ended)[::-1]
    return _TABLE.render(jobs=ordered, plotted=plotted)


def _tone(job: JobHistory) -> str:
    if job.latest.has_ended:
        return "" if job.latest.state == "finished" else "stopped"
    return "waiting" if job.silence or job.latest.state == WAITING else ""


def _split(job: JobHistory) -> dict[str, int]:
    if not (now := job.latest).matrices:  # The blocks that are only checked are not timed.
        return {}
    parts = {"Dask steps": job.seconds_in_dask} if job.seconds_in_dask else {}
    parts["read"], parts["compute"] = now.seconds_reading, now.seconds_computing
    parts["write"] = now.seconds_writing
    total = sum(parts.values())
    return {part: round(100 * seconds / total) for part, seconds in parts.items() if total}


@lru_cache(maxsize=128)
def _picture(cells: BatchMap) -> str:
    """A PNG with a pixel for each cell, as a URL."""
    done, failed = (
        np.frombuffer(percents, np.uint8).reshape(-1, cells.columns, 1)
        for percents in (cells.done, cells.failed)
    )
    # The square root spreads out the small shares, which are the usual ones.
    full = np.where(failed, _FEW + np.sqrt(failed / 100) * np.subtract(_ALL, _FEW), _SOUND)
    strength = np.maximum(done.clip(0, 100) / 100, 0.6 * (failed > 0))
    pixels = np.dstack([_TO_DO + strength * (full - _TO_DO), 255 * (done != BatchMap.NO_CELL)])
    Image.fromarray(pixels.round().astype(np.uint8)).save(file := io.BytesIO(), "png")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def _count(number: float | None) -> str:
    if number is None:
        return "–"
    return f"{number:,.0f}" if number >= 10 else f"{number:.2g}"


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "–"
    return f"{seconds:.1f} s" if seconds < 600 else str(format_time(seconds))


_ENVIRONMENT = jinja2.Environment(autoescape=True)
_ENVIRONMENT.filters |= {"tuple": tuple, "repr": repr}
_TABLE = _ENVIRONMENT.from_string(
    _TEMPLATE,
    globals={
        "count": _count,
        "duration": _duration,
        "moment": lambda seconds: time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(seconds)),
        "picture": _picture,
        "size": lambda number: "–" if number is None else format_bytes(int(number)),
        "split": _split,
        "tone": _tone,
        "to_do": _TO_DO,
        "sound": _SOUND,
        "few": _FEW,
        "all": _ALL,
    },
)
