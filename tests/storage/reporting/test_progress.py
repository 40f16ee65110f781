"""What a run tells those who watch it: its pace, its failures and the map of its batch."""

import io
import sys

import dask
import numpy as np
import pytest

import distlin as dl
from distlin._jobs.watching.batch_map import MOST_COLUMNS, MOST_ROWS, draw_map
from distlin._jobs.watching.pace import Pace, Totals
from tests.storage.stores import write


def estimates(ends, threads):
    """At the end of each block, the estimated time left over the true one, if there is one."""
    pace, ratios = Pace(), []
    pace.set_threads(threads)
    for done, seconds in enumerate(ends[:-1], start=1):
        pace.mark(Totals(seconds, done, done))
        if rates := pace.rates(seconds):
            ratios.append((len(ends) - done) / rates.blocks / (ends[-1] - seconds))
    return ratios


@pytest.mark.parametrize(("threads", "each"), [(1, 0.1), (4, 0.1), (16, 1.0), (16, 300.0)])
def test_an_estimate_is_fair_from_the_first_or_there_is_none(threads, each):
    rng = np.random.default_rng(0)
    starts = rng.uniform(4, 6, (threads, 1))  # imports and compiling
    ends = np.sort(starts + rng.uniform(0.98 * each, 1.02 * each, (threads, 200)).cumsum(1), None)
    ratios = estimates(ends, threads)[: len(ends) // 2]
    assert len(ratios) == len(ends) // 2
    assert 2 / 3 < min(ratios) <= max(ratios) < 3 / 2


def test_the_pace_follows_new_workers_a_stall_and_their_loss():
    pace = Pace()
    for done, second in enumerate([*range(1, 401), *np.arange(400.5, 500.1, 0.5)], start=1):
        pace.mark(Totals(second, done, done))
    assert pace.rates(500).blocks == 2
    assert pace.rates(600).blocks < 0.5
    pace.set_threads(0)
    assert pace.rates(600) is None


@pytest.mark.parametrize("counts", [(), (5,), (1_000_000,), (1000, 1000), (3, 1, 100, 50)])
def test_the_map_has_a_bounded_size_and_shows_a_single_failure(counts):
    assert set(draw_map(np.zeros(counts, bool), tuple("abcd"), {}).done) <= {0, 255}
    cells = draw_map(np.ones(counts, bool), tuple("abcd"), {0: 100.0 ** -len(counts)})
    assert cells.columns <= MOST_COLUMNS
    assert len(cells.done) <= MOST_ROWS * cells.columns
    assert set(cells.done.rstrip(b"\xff")) == {100}
    assert cells.failed[0] == (1 if counts else 100)
    assert not any(cells.failed[1:])


@pytest.mark.parametrize("step", [lambda x: x, lambda x: x.result, lambda x: x.result + 0])
def test_the_bar_counts_the_failures_of_every_run_once(step, a, monkeypatch, tmp_path):
    a[[1, 2, 44]] = 0
    write("a.zarr", a)
    job = step(dl.inv(dl.open("a.zarr"), return_status=True))
    dl.store(job, "out.zarr")
    min(tmp_path.glob("out.zarr/**/c/4/0/0")).unlink()
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    with dask.config.set(scheduler="sync"):
        dl.store(job, "out.zarr", resume=True, progress=True)
    assert sys.stderr.getvalue().endswith(", 3 failed]\n")
