"""The `/distlin` page, in a real browser during real jobs."""

import os
import re
import signal
import sys
import time
from dataclasses import asdict, replace
from pathlib import Path
from urllib.request import urlopen

import dask.array as da
import numpy as np
import pytest
import zarr
from distributed import Client
from playwright.sync_api import expect

import distlin as dl
from distlin._cluster.history import MOST_SAMPLES, JobHistory
from distlin._cluster.plugin import MOST_ENDED_JOBS, TOPIC, page_location
from distlin._cluster.running import add_job_board
from distlin._jobs.watching.events import Snapshot
from tests.cli.stacks import positive_definite, write
from tests.cluster.browser import CHROMIUM, behind_a_proxy, browser_page, map_of
from tests.cluster.harness import BLOCKS, PATIENCE, Cluster, PausingJob, wait_until
from tests.support import needs

MARKUP = "<img src=x onerror=document.title='owned'> &amp; $$x^2$$ {{7*7}}.zarr"
FIRST = Snapshot("id", ["eigh"], ["in"], "out", blocks_total=1000, blocks_done=0)


@pytest.fixture
def page():
    needs(CHROMIUM, "needs Chromium")
    with browser_page() as opened:
        yield opened


def shares(row):
    found = re.findall(r"(\w[\w ]*) (\d+)%", row.locator(".split").inner_text())
    return {part: int(percent) for part, percent in found}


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
    expect(row.locator(".started")).to_have_text(re.compile(r"\d{4}-\d\d-\d\d [\d:]{8} UTC"))
    assert "." in "".join(map_of(row))
    expect(row.locator(".stores")).to_contain_text(f"{job.source} → {job.target}")
    assert row.locator(".stores img").count() == 0
    assert page.title() == "Dask: distlin"

    row.locator(".stores").select_text()
    selected = page.evaluate("getSelection().toString()")
    assert MARKUP in selected
    job.carry_on()
    running.result(PATIENCE)

    expect(row.locator(".state")).to_have_text("finished")
    expect(row.locator(".blocks")).to_have_text(f"{BLOCKS} of {BLOCKS}")
    expect(row.locator(".failures")).to_have_text("6 NON_FINITE_INPUT")
    expect(row.locator(".matrices")).to_have_text(re.compile(r"^\s*[1-9]"))
    expect(row.locator(".bytes")).to_have_text(re.compile(r"[1-9].*B"))
    assert list(shares(row)) == ["Dask steps", "read", "compute", "write"]
    assert 98 <= sum(shares(row).values()) <= 102
    assert "".join(map_of(row)).rstrip() == "xooo" * 6
    lines = page.evaluate("Bokeh.documents[0].get_model_by_name('throughput').data.matrices")
    assert min(lines[-1]) > 0

    dl.store(da.ones(3), tmp_path / "next.zarr")
    expect(row.locator(".operation")).to_have_text("copy")
    assert page.evaluate("getSelection().toString()") == selected


@pytest.mark.parametrize(
    "kept",
    [lambda r: r, lambda r: r.result, lambda r: r.result * 2],
    ids=["status", "none", "Dask"],
)
def test_failures_are_those_of_the_whole_job_each_once(kept, page, cluster, client, tmp_path):
    values = positive_definite(48).reshape(4, 12, 3, 3)
    values[0, 5], values[1, 1], values[3, 4:], values[2, 2] = 0, 0, 0, np.nan
    source = write(tmp_path / "a.zarr", values, rows=2)
    job = kept(dl.inv(dl.open(source, chunks=(2, 4, 3, 3)), return_status=True))
    row, target = page.locator("tr.job").first, tmp_path / "out.zarr"
    for blocks in (6, 1):
        assert dl.store(job, target, resume=True).blocks_computed == blocks
        page.goto(f"{cluster.dashboard}/distlin")
        expect(row.locator(".state")).to_have_text("finished")
        expect(row.locator(".failures div")).to_have_text(["1 NON_FINITE_INPUT", "10 SINGULAR"])
        singular = "SINGULAR at (0, 5), (1, 1), (3, 4), (3, 5), (3, 6), …"
        expect(row.locator(".first div")).to_have_text(["NON_FINITE_INPUT at (2, 2)", singular])
        assert map_of(row) == ["xxo", "xxx"]
        min(target.glob("**/c/1/1/0/0")).unlink()


def slowly(block):
    time.sleep(1)
    return block


def test_the_time_of_a_users_dask_array_is_shown_as_such(page, cluster, client, tmp_path):
    dl.store(da.ones((4, 2), chunks=1).map_blocks(slowly, meta=np.eye(0)), tmp_path / "out.zarr")
    page.goto(f"{cluster.dashboard}/distlin")
    row = page.locator("tr.job").first
    expect(row.locator(".stores")).to_contain_text(str(tmp_path))
    assert max(shares(row), key=shares(row).get) == "Dask steps"


def test_long_names_fit_narrow_windows(page, cluster, client, tmp_path):
    for letter in "ab":
        source = write(tmp_path / f"{letter * 200}.zarr", np.zeros((30, 3, 3)))
        dl.store(dl.inv(dl.open(source), on_error="nan"), tmp_path / (letter * 250))
    page.goto(f"{cluster.dashboard}/distlin")
    expect(page.locator("tr.job .stores").first).to_contain_text("b" * 250)
    fits = """() => [document.documentElement, ...document.querySelectorAll(".job, .job td")]
        .every(e => e.scrollWidth <= e.clientWidth && e.getBoundingClientRect().right <= innerWidth)
    """
    for width in (1280, 800, 400):
        page.set_viewport_size({"width": width, "height": 800})
        page.wait_for_function(fits)


def test_a_job_without_workers_says_so_and_the_page_is_there_before_it(page, processes, job):
    cluster = Cluster(processes, "--preload=distlin.dashboard")
    page.goto(f"{cluster.dashboard}/distlin")
    expect(page.locator("#jobs")).to_contain_text("No job has run on this cluster yet")

    client = processes.start(*job.command(cluster.address))
    row = page.locator("tr.job")
    for times in (1, 2):
        expect(row.locator(".state")).to_have_text("Waiting for workers")
        expect(row.locator(".matrices, .bytes, .left")).to_have_text(["–"] * 3)
        assert client.log().count("Waiting for workers") == times
        worker = cluster.add_worker()
        expect(row.locator(".state")).to_have_text("running")
        if times == 1:
            job.wait_until_paused(workers=1)
            processes.kill(worker)

    cluster.scheduler.terminate()
    expect(row.locator(".state")).to_have_text(re.compile("scheduler stopped|failed"))
    expect(page.locator("#lost")).to_be_visible()


GATED = """
import os, sys, time
from distlin._cli import main, run

def store(*arguments, store=run.store, **keywords):
    while not os.path.exists("gate"):
        time.sleep(0.05)
    return store(*arguments, **keywords)

if __name__ == "__main__":
    run.store = store
    sys.exit(main(["run", "eigh", "a.zarr", "-o", "out.zarr", "--workers", "1"]))
"""


def test_the_end_shows_though_the_cluster_closes_with_it(page, processes):
    write(processes.folder / "a.zarr", positive_definite(20))
    command = processes.start(sys.executable, "-c", GATED)
    page.goto(wait_until(lambda: re.search(r"http\S+/distlin\n", command.log()), "it is up")[0])
    expect(page.locator("#jobs")).to_contain_text("No job has run")
    (processes.folder / "gate").touch()
    expect(page.locator("#lost")).to_be_visible()
    assert page.locator("tr.job .state").inner_text() == "finished"
    assert command.wait(PATIENCE) == 0, command.log()


def test_the_page_says_how_a_job_ended(page, processes, cluster, client, job, tmp_path):
    singular = write(tmp_path / "zeros.zarr", np.zeros((1, 3, 3)))
    with pytest.raises(dl.MatrixError):
        dl.store(dl.inv(dl.open(singular)), tmp_path / "inverse.zarr")
    page.goto(f"{cluster.dashboard}/distlin")
    newest = page.locator("tr.job").first
    expect(newest.locator(".state")).to_have_text("failed")
    assert "Dask steps" not in shares(newest)
    expect(newest.locator(".error")).to_contain_text("the matrix at index (0,) is singular")
    expect(newest.locator(".failures")).to_have_text("1 SINGULAR")
    shown = eval(newest.locator(".first code").inner_text(), {"dl": dl})
    assert shown.index.tolist() == [[0]]

    other = processes.start(*job.command(cluster.address))
    expect(newest.locator(".state")).to_have_text("running")
    processes.kill(other)
    expect(newest.locator(".state")).to_have_text("client lost")
    expect(newest.locator(".blocks")).to_contain_text("at least")


def assert_ends_as_the_store(row, target):
    job = dl.info(target)["job"]
    assert 0 < job["blocks_done"] < job["blocks_total"]
    expect(row.locator(".blocks")).to_have_text(f"{job['blocks_done']} of {job['blocks_total']}")
    written = {int(file.relative_to(target).parts[2]) for file in target.glob("status/c/*")}
    assert {i for i, cell in enumerate("".join(map_of(row))) if cell == "o"} == written


def test_after_an_error_the_page_has_the_blocks_of_the_store(page, cluster, client, tmp_path):
    values, target = positive_definite(480), tmp_path / "out.zarr"
    values[255] = 0
    inverse = dl.inv(dl.open(write(tmp_path / "a.zarr", values), chunks=(10, 3, 3)))
    with pytest.raises(dl.MatrixError):
        dl.store({"inverse": inverse, "status": (inverse[:, 0, 0] < 0).astype("u1")}, target)
    page.goto(f"{cluster.dashboard}/distlin")
    assert_ends_as_the_store(row := page.locator("tr.job").first, target)
    assert "".join(map_of(row)).index("x") == 25


def test_a_suspended_client_and_then_ctrl_c(page, processes, cluster, client, job, tmp_path):
    other = processes.start(*job.command(cluster.address))
    job.wait_until_paused(workers=2)
    page.goto(f"{cluster.dashboard}/distlin")
    row = page.locator("tr.job", has_text=str(job.target))

    other.send_signal(signal.SIGSTOP)
    expect(row.locator(".state")).to_have_text(re.compile(r"no news for \d+\.\d s"))
    expect(row.locator(".matrices, .bytes, .left")).to_have_text(["–"] * 3)
    other.send_signal(signal.SIGCONT)
    expect(row.locator(".state")).to_have_text("running")

    other.send_signal(signal.SIGINT)
    wait_until(lambda: not any(client.processing().values()), "the job stops")
    job.carry_on()  # The paused tasks end unreported.
    expect(row.locator(".state")).to_have_text("interrupted")
    assert_ends_as_the_store(row, job.target)


def test_comparing_is_a_phase_of_its_job(page, cluster, client, tmp_path):
    values, target = positive_definite(40), tmp_path / "out.zarr"
    values[::8] = 0
    a = dl.open(write(tmp_path / "a.zarr", values), chunks=(10, 3, 3))
    job = dl.inv(a.map_blocks(lambda block: block, meta=a._meta), on_error="nan")
    dl.store(job, target)
    page.goto(f"{cluster.dashboard}/distlin")
    rows = page.locator("tr.job", has_text=str(target))
    for cards, checked in ((2, 4), (3, 3)):
        dl.store(job, target, resume=True)
        expect(rows.locator(".state")).to_have_text(["finished"] * cards)
        expect(rows.first.locator(".operation")).to_have_text("inv")
        expect(rows.first.locator(".checked")).to_have_text(f"{checked} of {checked}")
        expect(rows.first.locator(".blocks")).to_have_text("4 of 4")
        expect(rows.first.locator(".failures")).to_have_text("5 SINGULAR")
        assert bool(shares(rows.first)) == (checked < 4)  # Only written blocks are timed.
        (target / "c/2/0/0").unlink()


MOVES = {
    "sliced": lambda x: x[2:, 4:],
    "transposed": lambda x: x.transpose(1, 0, 2, 3),
    "flipped": lambda x: x[::-1, ::-1],
    "reshaped": lambda x: x.reshape(-1, 3, 3),
    "rolled": lambda x: da.roll(x, 2, axis=0),
}


@pytest.mark.parametrize("move", MOVES)
def test_the_map_marks_where_a_failure_is_stored_or_says_that_it_cannot(
    move, page, cluster, client, tmp_path
):
    values, target = positive_definite(72).reshape(6, 12, 3, 3), tmp_path / "out.zarr"
    values[5, 5] = 0
    a = dl.open(write(tmp_path / "a.zarr", values, rows=2), chunks=(2, 4, 3, 3))
    dl.store(MOVES[move](dl.inv(a, on_error="nan")), target)
    page.goto(f"{cluster.dashboard}/distlin")
    row = page.locator("tr.job", has_text=str(target))
    expect(row.locator(".failures")).to_have_text("1 SINGULAR")
    stored, cells = zarr.open_array(target), "".join(map_of(row)).rstrip()
    if move in ("reshaped", "rolled"):
        expect(row.locator(".unmapped")).to_contain_text("cannot be placed")
        assert set(cells) == {"o"}
    else:
        failed = [
            "ox"[bool(np.isnan(stored.blocks[i]).any())] for i in np.ndindex(stored.cdata_shape)
        ]
        assert cells == "".join(failed)
        assert row.locator(".unmapped").count() == 0


def test_an_error_in_own_code_says_where_its_message_is(page, cluster, client, tmp_path):
    def failing(block):
        raise ValueError("a password")

    with pytest.raises(ValueError, match="a password"):
        dl.store(da.ones(3).map_blocks(failing, meta=np.empty(0)), tmp_path / "out.zarr")
    page.goto(f"{cluster.dashboard}/distlin")
    error = page.locator("tr.job", has_text=str(tmp_path)).locator(".error")
    expect(error).to_have_text(re.compile("ValueError.*terminal or notebook that started the job"))
    assert "a password" not in page.content()


def test_a_lost_worker_as_seen_behind_a_proxy(page, processes, job, background):
    cluster = Cluster(processes)
    workers = [cluster.add_worker() for _ in range(2)]
    with Client(cluster.address) as client, behind_a_proxy(cluster.dashboard) as proxied:
        client.wait_for_workers(2, PATIENCE)
        running = background(job.run)
        job.wait_until_paused(workers=2)
        client.log_event(TOPIC, asdict(replace(FIRST, state="finished")))
        missing = []
        page.on("response", lambda answer: answer.ok or missing.append(answer.url))
        page.goto(f"{proxied}/workers")
        page.get_by_role("link", name="Distlin").click()
        rows = page.locator("tr.job")
        expect(rows.locator(".state")).to_have_text(["running", "finished"])
        colours = "rows => rows.map(row => getComputedStyle(row).backgroundColor)"
        assert len(set(rows.evaluate_all(colours))) == 2
        expect(rows.first.locator(".workers")).to_have_text("2")
        processes.kill(workers[0])
        expect(rows.first.locator(".workers")).to_have_text("1, 1 lost")
        job.carry_on()
        running.result(PATIENCE)
        expect(rows.locator(".state")).to_have_text(["finished"] * 2)
        assert page.url == f"{proxied}/distlin"
        assert not missing


def test_the_plot_has_a_gap_for_a_stall_and_paints_over_old_labels(page, processes):
    def tell(seconds, matrices):
        now = replace(FIRST, seconds=seconds, matrices=matrices, bytes=matrices)
        client.log_event(TOPIC, asdict(now))

    cluster = Cluster(processes, "--preload=distlin.dashboard")
    lines = "Bokeh.documents[0].get_model_by_name('throughput').data"
    with Client(cluster.address) as client:
        page.goto(f"{cluster.dashboard}/distlin")
        for second in range(11):
            tell(second, 100 * second)
        expect(page.locator(".bk-Figure").first).to_be_visible()
        for second in range(11, 41):
            tell(second, 1000 + 10**7 * max(0, second - 29))
        page.wait_for_function(f"{lines}.seconds.flat().at(-1) == 40")
        data = page.evaluate(f"[{lines}.seconds, {lines}.matrices]")
        assert [(line[0], line[-1]) for line in data[0]] == [(0, 10), (30, 40)]
        assert [set(line) for line in data[1]] == [{100}, {10**7}]
        # Without a colour for the border, old labels would show through.
        fills = "Bokeh.documents[0].roots()[0].children.map(plot => plot.border_fill_color)"
        assert page.evaluate(fills) == ["white"] * 2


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


def test_a_slow_job_has_a_line_and_a_long_history_stays_short():
    job = JobHistory(FIRST, "black")
    for second in range(1, 50_001):
        blocks = second // 20
        job.update(replace(FIRST, seconds=second, blocks_done=blocks, matrices=10 * blocks))
    (line,) = job.lines
    assert MOST_SAMPLES / 4 < len(line) <= MOST_SAMPLES
    assert [rates.matrices for rates in line] == pytest.approx([0.5] * len(line), 0.1)


def test_the_scheduler_forgets_old_jobs_but_no_running_one(client):
    add_job_board(client)
    client.log_event(TOPIC, asdict(replace(FIRST, id="long")))
    for number in range(2 * MOST_ENDED_JOBS):
        client.log_event(TOPIC, asdict(replace(FIRST, id=str(number), state="finished")))
    kept = client.run_on_scheduler(lambda dask_scheduler: [*dask_scheduler.plugins["distlin"].jobs])
    assert kept == ["long", *map(str, range(MOST_ENDED_JOBS - 1, 2 * MOST_ENDED_JOBS))]
    plotted = client.run_on_scheduler(
        lambda dask_scheduler: [j.latest.id for j in dask_scheduler.plugins["distlin"].plotted()]
    )
    assert "long" in plotted
