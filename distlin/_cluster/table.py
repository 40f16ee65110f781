"""The table of jobs, as HTML. Jinja escapes every value, so a path stays text."""

import base64
import io
import time
from collections.abc import Sequence
from functools import lru_cache
from importlib import resources

import jinja2
import numpy as np
from dask.utils import format_bytes, format_time
from PIL import Image

from distlin._cluster.history import JobHistory
from distlin._jobs.watching.events import WAITING, BatchMap

# The map's colours: for blocks to come, for those without failures, and from few failures to all.
_TO_DO, _SOUND, _FEW, _ALL = (230, 230, 230), (126, 174, 209), (253, 190, 80), (150, 0, 30)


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
    parts |= now.task_seconds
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
    resources.files(__package__).joinpath("table.html").read_text("utf-8"),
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
