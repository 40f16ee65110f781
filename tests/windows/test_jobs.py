"""Jobs on windows: halos, memory, failures, resuming and updating."""

import itertools
import pickle
import re
import signal
import tracemalloc
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import distlin as dl
from distlin._arrays import task
from distlin._jobs import dry_run
from tests.storage import crashing
from tests.storage.stores import files, spd, write
from tests.storage.writing.test_one_pass import graph_of
from tests.windows.reference import MODES, by_numpy, image, placed, total

negated = dl.vectorize(np.negative, signature="()->()")


def random_step(rng, lazy, plain):
    """One more step on both arrays."""
    kind = rng.choice(["windows", "windows", "crop", "slice", "transpose", "call", "both"])
    if kind == "slice":
        index = tuple(
            slice(*sorted(rng.integers((0, 1), (n, n + 1))))
            if rng.random() < 0.5
            else slice(None, None, rng.choice([-1, 2, -2]))
            for n in plain.shape
        )
        return (lazy[index], plain[index]) if plain[index].size else (lazy, plain)
    if kind == "transpose":
        return lazy.T + 1, plain.T + 1
    if kind == "call":
        return negated(lazy), -plain
    sizes = dict(enumerate(rng.integers(1, 6, 2).tolist()))
    mode, step = str(rng.choice(MODES)), 1 if kind == "both" else int(rng.choice([1, 1, 2]))
    weights = np.arange(1, sizes[0] * sizes[1] + 1).reshape(sizes[0], -1)
    expected = (by_numpy(plain, sizes, mode, 3, {0: step, 1: step}) * weights).sum((2, 3))
    w = dl.windows(lazy, sizes, mode=mode, fill=3, step=step)
    if kind == "crop":
        index = tuple(slice(rng.integers(n), None, rng.integers(1, 3)) for n in expected.shape)
        w, expected = w[index], expected[index]
    result = placed(w)
    return (result - lazy, expected - plain) if kind == "both" else (result, expected)


@pytest.mark.slow
@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize("seed", range(24))
def test_any_chain_of_steps_is_stored_and_updated_right(seed):
    def job(plain):
        rng = np.random.default_rng(seed)
        chunks = rng.choice([2, 3, 5, 8], 2).tolist() if seed % 4 else [7, 9]
        lazy = dl.open("a.zarr", chunks=chunks) if seed % 5 else da.from_array(plain, chunks)
        for _ in range(rng.integers(1, 5)):
            lazy, plain = random_step(rng, lazy, plain)
        return lazy, plain

    write("a.zarr", a := image(13, 17), (2, 3))
    lazy, expected = job(a)
    assert_array_equal(lazy, expected)
    dl.store(lazy, "out.zarr")
    assert_array_equal(dl.open("out.zarr"), expected)
    if seed % 5:
        place = [0, 12, 6][seed % 3], [16, 0, 8, 1][seed % 4]
        zarr.open_array("a.zarr")[place] = a[place] = 1000
        lazy, expected = job(a)
        dl.store(lazy, "out.zarr", update=True)
        assert_array_equal(dl.open("out.zarr"), expected)


@pytest.fixture
def runs(monkeypatch):
    """An item for each block that a kernel has run on."""
    items, run = [], task.run
    monkeypatch.setattr(task, "run", lambda *given: items.append(1) or run(*given))
    return items


def tiles(size=10):
    return dl.open("a.zarr", chunks=(size, size))


@pytest.mark.parametrize(
    ("mode", "place", "blocks"),
    [
        ("reflect", (15, 15), 1),
        ("reflect", (17, 12), 1),
        ("reflect", (18, 12), 2),
        ("reflect", (18, 10), 4),
        ("reflect", (15, 11), 1),  # An even window reaches 2 back, but only 1 on.
        ("edge", (0, 0), 1),
        ("wrap", (0, 15), 2),
        ("wrap", (29, 39), 4),
    ],
)
def test_an_update_computes_the_blocks_whose_halo_has_changed(runs, mode, place, blocks):
    write("a.zarr", a := image(30, 40), (10, 10))
    dl.store(placed(dl.windows(tiles(), (5, 4), mode=mode)), "out.zarr")
    zarr.open_array("a.zarr")[place] = a[place] = 1000
    result = placed(dl.windows(tiles(), (5, 4), mode=mode))
    runs.clear()
    with pytest.raises(dl.StoreError, match="use update"):
        dl.store(result, "out.zarr", resume=True)
    assert dl.store(result, "out.zarr", update=True).blocks_computed == len(runs) == blocks
    assert_array_equal(dl.open("out.zarr"), placed(by_numpy(a, {0: 5, 1: 4}, mode)))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("new_rows", [0.0, 5.0])
def test_an_update_follows_an_axis_that_has_grown(runs, mode, new_rows):
    write("a.zarr", a := image(40, 10), (10, 10))
    dl.store(placed(dl.windows(tiles(), (5, 4), mode=mode, fill=1)), "out.zarr")
    zarr.open_array("a.zarr").append(more := np.full((10, 10), new_rows))
    result = placed(dl.windows(tiles(), (5, 4), mode=mode, fill=1))
    runs.clear()
    report = dl.store(result, "out.zarr", update=True)
    assert report.blocks_computed == len(runs) == 2 + (mode == "wrap")
    expected = by_numpy(np.vstack([a, more]), {0: 5, 1: 4}, mode, 1)
    assert_array_equal(dl.open("out.zarr"), placed(expected))


def test_a_stopped_job_resumes_and_other_windows_are_another_job():
    def job(shape=(3, 3), mode="constant", fill=1, step=1, size=10):
        return dl.inv(
            dl.windows(tiles(size), shape, mode=mode, fill=fill, step=step), on_error="nan"
        )

    write("a.zarr", image(30, 40), (10, 10))
    dl.store(job(), "clean.zarr")
    Path("a.zarr/c/2/3").rename("hidden")
    Path("a.zarr/c/2/3").write_bytes(b"torn")
    with dask.config.set(scheduler="sync"), pytest.raises(dl.StoreError):
        dl.store(job(), "out.zarr")
    Path("hidden").replace("a.zarr/c/2/3")
    done = dl.info("out.zarr")["job"]["blocks_done"]
    assert 0 < done < 12
    for other in (job(fill=2), job(mode="edge"), job((5, 5)), job(step=2)):
        with pytest.raises(dl.StoreError, match="cannot resume"):
            dl.store(other, "out.zarr", resume=True)
    assert dl.store(job(size=20), "out.zarr", resume=True).blocks_computed == 12 - done
    assert files("out.zarr/c") == files("clean.zarr/c")


def test_windows_of_a_result_are_computed_in_the_task_of_each_block(runs):
    write("a.zarr", a := image(40, 40), (20, 20))
    squares = placed(dl.windows(tiles(20), (3, 3))) ** 2
    results = {"squares": squares, "sharp": total(dl.windows(squares, (5, 5))) - squares}
    assert not [key for key in graph_of(results) if re.search("halo|windows|open", str(key))]
    assert len(runs) == 2 * 4
    expected = (by_numpy(a, {0: 3, 1: 3}) * np.arange(1, 10).reshape(3, 3)).sum((2, 3)) ** 2
    assert_array_equal(dl.open("out.zarr", "squares"), expected)
    sharp = by_numpy(expected, {0: 5, 1: 5}).sum((2, 3)) - expected
    assert_array_equal(dl.open("out.zarr", "sharp"), sharp)


@pytest.mark.parametrize(("mode", "step"), [("reflect", 1), ("reflect", 2), ("wrap", 1)])
def test_a_matrix_that_fails_in_several_halos_counts_once(mode, step):
    matrices = spd(20, 20, n=2)
    matrices[9, 10] = matrices[0, 3] = 0
    a = dl.open(write("a.zarr", matrices, (10, 10, 2, 2)), chunks=10)

    def job(**policy):
        return total(dl.windows(dl.inv(a, **policy)[..., 0, 0], (3, 3), mode=mode, step=step))

    assert dl.store(job(on_error="nan"), "out.zarr").failures == {dl.Status.SINGULAR: 2}
    assert dl.failures("out.zarr").index.tolist() == [[0, 3], [9, 10]]
    with pytest.raises(dl.MatrixError) as caught:
        dl.store(job(), "other.zarr")
    assert caught.value.index in [(0, 3), (9, 10)]


def test_tasks_do_not_depend_on_the_window_and_blocks_are_square():
    zarr.create_array("burst.zarr", shape=(1500, 20000, 20), chunks=(100, 100, 20), dtype="c8")
    mean = dl.vectorize(lambda w: w.mean((0, 1)), signature="(y,x,d)->(d)")
    results = [mean(dl.windows(dl.open("burst.zarr"), s)) for s in [(3, 3), (11, 23), (25, 25)]]
    assert len({(len(result.dask), result.chunks) for result in results}) == 1
    assert results[0].chunksize == (200, 400, 20)
    inside = mean(dl.windows(dl.open("burst.zarr"), (25, 25))[12:-12, 12:-12])
    assert inside.chunksize == (200, 400, 20)


@pytest.mark.parametrize("engine", ["simd", "lapack"])
def test_memory_does_not_depend_on_the_window(engine):
    write("a.zarr", image(1000, 1000), (500, 500))
    largest = dl.vectorize(lambda w: w[0].max() + w[1, 1], signature="(y,x)->()")
    peaks, estimates = [], []
    for size in (3, 15):
        with dask.config.set({"distlin.engine": engine, "scheduler": "sync"}):
            largest(dl.windows(image(40, 40), (size, size)))  # Compiling takes memory too.
            result = largest(dl.windows(dl.open("a.zarr"), (size, size)))
            estimates.append(dry_run(result, "out.zarr", overwrite=True).block_bytes)
            tracemalloc.start()
            dl.store(result, "out.zarr", overwrite=True)
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]
    assert estimates[1] < 1.3 * estimates[0]
    assert peaks[1] < 1.5 * estimates[1]


def test_windows_of_a_numpy_array_join_a_lazy_call_without_a_copy():
    a, mask = image(200, 200), da.ones((200, 200), chunks=100)
    result = total(dl.windows(a, (15, 15), step=(1, 1)), where=mask)
    assert len(pickle.dumps(dict(result.dask))) < 3 * a.nbytes
    assert_array_equal(result, by_numpy(a, {0: 15, 1: 15}).sum((2, 3)))


@pytest.mark.usefixtures("uncompiled")
def test_windows_themselves_can_be_stored_and_used_by_dask():
    write("a.zarr", a := image(12, 14), (5, 5))
    for mode, step in itertools.product(["reflect", "wrap"], [1, 4]):
        w = dl.windows(tiles(5), (4, 3), mode=mode, step=step)
        expected = by_numpy(a, {0: 4, 1: 3}, mode, steps={0: step, 1: step})
        for use in (np.asanyarray, lambda w: w[1:, 2, ::-2, 0], lambda w: w.mean((2, 3))):
            dl.store(w if use is np.asanyarray else use(w), "out.zarr", overwrite=True)
            assert_allclose(dl.open("out.zarr"), use(expected))


def test_stored_windows_get_blocks_for_their_full_size():
    w = dl.windows(da.zeros((2000, 2000), chunks=1000), (15, 15))
    assert dry_run(w, "out.zarr").block_bytes < 100 * 2**20


def smoothed(target, **options):
    return dl.store(
        total(dl.windows(placed(dl.windows(tiles(), (3, 3))), (5, 5))), target, **options
    )


def test_a_killed_job_resumes_to_the_same_bits():
    write("a.zarr", np.random.default_rng(0).normal(size=(40, 40)), (10, 10))
    smoothed("clean.zarr")
    assert crashing.run_until(smoothed, 45, crashing.kill) == -signal.SIGKILL
    assert 0 < smoothed("out.zarr", resume=True).blocks_computed < 16
    assert files("out.zarr/c") == files("clean.zarr/c")
