"""The `/distlin` page, in a real browser during real jobs."""

import os
import re
import shutil
from dataclasses import asdict, replace
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pytest
from distributed import Client
from playwright.sync_api import expect, sync_playwright

import distlin as dl
from distlin._cluster.history import MOST_SAMPLES, JobHistory
from distlin._cluster.plugin import MOST_ENDED_JOBS, TOPIC, page_location
from distlin._cluster.running import add_job_board
from distlin._jobs.events import Snapshot
from tests.cli.stacks import positive_definite, write
from tests.cluster.harness import BLOCKS, PATIENCE, Cluster, PausingJob
from tests.support import needs

MARKUP = "<img src=x onerror=document.title='owned'> &amp; $$x^2$$ {{7*7}}.zarr"
FIRST = Snapshot("id", ["eigh"], ["in"], "out", blocks_total=1000, blocks_done=0)


@pytest.fixture
def page():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    needs(chromium, "needs Chromium")
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        opened, errors = browser.new_page(), []
        opened.set_default_timeout(PATIENCE * 1000)
        opened.on("pageerror", lambda error: errors.append(error))
        yield opened
        browser.close()
    assert not errors


def test_the_page_joins_a_running_dashboard_and_follows_a_job(
    page, cluster, client, tmp_path, background
):
    values = positive_definite(10 * BLOCKS)
    values[::40, 0, 0] = np.nan
    job = PausingJob(tmp_path, MARKUP).prepare(values)
    running = background(job.run)
    job.wait_until_paused(workers=2)

    page.goto(f"{cluster.dashboard}/workers")
    page.get_by_role("link", name="Distlin").click()
    row = page.locator("tr.job").first

    expect(row.locator(".state")).to_have_text("running")
    expect(row.locator(".operation")).to_have_text("eigh")
    expect(row.locator(".blocks")).to_have_text(re.compile(rf"^\s*[1-9] of {BLOCKS}"))
    expect(row.locator(".left")).to_have_text(re.compile(r"\d"))
    expect(row.locator(".stores")).to_contain_text(f"{job.source} → {job.target}")
    assert row.locator("img").count() == 0
    assert page.title() == "Dask: distlin"

    job.carry_on()
    running.result(PATIENCE)

    expect(row.locator(".state")).to_have_text("finished")
    expect(row.locator(".blocks")).to_have_text(f"{BLOCKS} of {BLOCKS}")
    expect(row.locator(".failures")).to_have_text("6 NON_FINITE_INPUT")
    expect(row.locator(".matrices")).to_have_text(re.compile(r"^\s*[1-9]"))
    expect(row.locator(".bytes")).to_have_text(re.compile(r"^\s*[1-9].*B"))
    shares = re.findall(r"(\w+) (\d+)%", row.locator(".split").inner_text())
    assert [part for part, _ in shares] == ["read", "compute", "write"]
    assert 99 <= sum(int(percent) for _, percent in shares) <= 101
    lines = page.evaluate("Bokeh.documents[0].get_model_by_name('throughput').data.matrices")
    assert max(lines[-1]) > 0


def test_the_page_says_how_a_job_ended(page, processes, cluster, client, job, tmp_path):
    singular = write(tmp_path / "zeros.zarr", np.zeros((1, 3, 3)))
    with pytest.raises(dl.MatrixError):
        dl.store(dl.inv(dl.open(singular)), tmp_path / "inverse.zarr")
    page.goto(f"{cluster.dashboard}/distlin")
    newest = page.locator("tr.job").first
    expect(newest.locator(".state")).to_have_text("failed")
    expect(newest.locator(".error")).to_contain_text("the matrix at index (0,) is singular")

    other = processes.start(*job.command(cluster.address))
    expect(newest.locator(".state")).to_have_text("running")
    processes.kill(other)
    expect(newest.locator(".state")).to_have_text("client lost")


def test_a_job_that_fails_its_last_check_is_not_shown_as_finished(
    page, cluster, client, job, background
):
    running = background(job.run)
    job.wait_until_paused(workers=2)
    os.utime(next(Path(job.source).glob("c/0/*/*")), (0, 0))
    job.carry_on()
    with pytest.raises(dl.StoreError, match="changed while the job ran"):
        running.result(PATIENCE)
    page.goto(f"{cluster.dashboard}/distlin")
    expect(page.locator("tr.job .state").first).to_have_text("failed")


def test_the_page_follows_the_prefix_of_the_dashboard(processes):
    cluster = Cluster(processes, "--dashboard-prefix=/site/dask")
    with Client(cluster.address) as client:
        add_job_board(client)
        add_job_board(client)
        assert client.run_on_scheduler(page_location)[2] == "/site/dask/distlin"
    with urlopen(f"{cluster.dashboard}/site/dask/distlin") as response:
        assert response.read().decode().count('href="distlin"') == 1


def test_a_job_runs_on_a_scheduler_without_a_dashboard(processes, job):
    cluster = Cluster(processes, "--no-dashboard")
    cluster.add_worker()
    job.carry_on()
    with Client(cluster.address) as client:
        assert job.run().blocks_computed == BLOCKS
        assert client.run_on_scheduler(page_location) is None


def test_rates_follow_the_recent_pace_and_a_long_history_stays_short():
    job = JobHistory(1, replace(FIRST, blocks_total=7000))
    for second in range(1, 5001):
        blocks = second + max(0, second - 4000)  # A second worker joins.
        now = {"seconds": second, "blocks_done": blocks, "matrices": 10 * blocks}
        job.update(replace(job.latest, **now))
    assert (job.rates.matrices, job.seconds_left) == (20, 500)
    assert MOST_SAMPLES / 4 < len(job.history) <= MOST_SAMPLES

    job.update(replace(job.latest, state="finished"))
    assert (job.rates.matrices, job.seconds_left) == (12, None)


def test_the_scheduler_forgets_old_jobs_but_no_running_one(client):
    add_job_board(client)
    client.log_event(TOPIC, asdict(replace(FIRST, id="long")))
    for number in range(2 * MOST_ENDED_JOBS):
        client.log_event(TOPIC, asdict(replace(FIRST, id=str(number), state="finished")))
    kept = client.run_on_scheduler(lambda dask_scheduler: [*dask_scheduler.plugins["distlin"].jobs])
    assert kept == ["long", *map(str, range(MOST_ENDED_JOBS - 1, 2 * MOST_ENDED_JOBS))]
