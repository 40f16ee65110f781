"""A resumed store equals a fresh run, or the resume is refused before anything is written."""

import gc
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import dask
import dask.array as da
import netCDF4  # noqa: F401  Its first import warns, which would fail a test.
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from xarray.backends.file_manager import FILE_CACHE

import distlin as dl
from distlin._jobs import RefusedError
from distlin._jobs.identity.rounding import agree
from tests.storage.stores import edit_record, files, flip_bit, record, spd, write

COUNT = 200  # twenty blocks


@pytest.fixture
def a():
    values = spd(COUNT)
    write("a.zarr", values)
    return values


def unfinish(*blocks):
    for block in blocks:
        Path(f"out.zarr/c/{block}/0/0").write_bytes(b"")
    dl.verify("out.zarr", repair=True)


def assert_refused(result, text, resume=True):
    before = files("out.zarr")
    with pytest.raises(RefusedError, match=text):
        dl.store(result, "out.zarr", resume=resume)
    assert files("out.zarr") == before


def one_entry(value, position=77):
    offsets = np.zeros((COUNT, 3, 3))
    offsets[position, 0, 0] = value
    return offsets


def assigned(x, k):
    x = x.copy()
    x[70 + k] = np.eye(3)
    return x


def clipped(limit):
    return lambda block: np.minimum(block, limit)


def labelled(x, k):
    dims = ("i", "j") if k == 1 else ("j", "i")
    return dl.inv(xr.DataArray(x + np.tri(3), dims=("n", "i", "j")), dims=dims).data


def opened():
    return dl.open("a.zarr")


LARGEST = np.sort(spd(COUNT), axis=None)[-2:].mean()  # One entry is above it.
EDITS = {
    "factor": lambda x, k: dl.inv(x * (1 + k)),
    "tiny factor": lambda x, k: dl.inv(x * (1 + k * 1e-9)),
    "step removed": lambda x, k: dl.inv(x * 2 if k == 1 else x),
    "step added": lambda x, k: dl.inv(x if k == 1 else x * 2),
    "after the call": lambda x, k: dl.inv(x) + k,
    "one entry of an operand": lambda x, k: dl.inv(x + one_entry(k)),
    "place of that entry": lambda x, k: dl.inv(x + one_entry(1, 67 + 10 * k)),
    "slice": lambda x, k: dl.inv(x[k : k + 190]),
    "one index": lambda x, k: dl.inv(x[np.r_[:77, k, 78:COUNT]]),
    "assignment": assigned,
    "closure": lambda x, k: x.map_blocks(clipped(LARGEST + k - 1), meta=x._meta),
    "threshold": lambda x, k: da.where(x > LARGEST * k, 0, x),
    "dims": labelled,
    "persist": lambda x, k: dl.inv((x + one_entry(k)).persist()),
    "persisted result": lambda x, k: dl.inv(x + one_entry(k)).persist(),
    "optimize": lambda x, k: dask.optimize(dl.inv(x + one_entry(k)))[0],
    "optimized option": lambda x, k: dask.optimize(dl.inv(x + np.tri(3), adjoint=k == 1))[0],
    "in memory": lambda x, k: dl.inv(da.from_array(x.compute() + one_entry(k), x.chunks)),
}


@pytest.mark.slow
@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_job_is_refused_and_the_same_one_resumes(edit, a):
    dl.store(EDITS[edit](opened(), 1), "out.zarr")
    clean = files("out.zarr")
    assert_refused(EDITS[edit](opened(), 2), "comes out other|NumPy array.* differs in its values")
    unfinish(2, 15)
    assert_refused(EDITS[edit](opened(), 2), "comes out other|NumPy array.* differs in its values")
    assert dl.store(EDITS[edit](opened(), 1), "out.zarr", resume=True).blocks_computed == 2
    assert files("out.zarr") == clean


def test_an_edit_that_leaves_finished_blocks_as_they_are_carries_on(a):
    dl.store(dl.inv(opened() + one_entry(1)), "out.zarr")
    unfinish(7)
    assert dl.store(dl.inv(opened() + one_entry(2)), "out.zarr", resume=True).blocks_computed == 1
    assert_allclose(dl.open("out.zarr"), np.linalg.inv(a + one_entry(2)), atol=1e-13)
    assert_refused(dl.inv(opened() + one_entry(1)), "NumPy array.* differs in its values")


@pytest.mark.parametrize("blank", [np.nan, 0])
def test_a_change_that_no_graph_shows_is_found_among_blank_blocks(blank, a, monkeypatch):
    a[:60] = a[70:] = blank
    write("a.zarr", a)

    def job():
        return opened().map_blocks(lambda x: x * float(os.environ["FACTOR"]), meta=a[:0])

    monkeypatch.setenv("FACTOR", "2")
    dl.store(job(), "out.zarr")
    monkeypatch.setenv("FACTOR", "3")
    assert_refused(job(), r"result\[60:70\]")


def with_xarray(x):
    array = xr.DataArray(x, dims=("n", "i", "j"))
    return (array.where(array < 99, 0).clip(-99).fillna(1) * 2).transpose("n", "j", "i").data


DESCRIBED = {
    "nothing": lambda x: x,
    "rechunk": lambda x: x.rechunk((10, 1, 3)).rechunk((10, 3, 3)),
    "arithmetic": lambda x: da.maximum(abs(x * 2 + np.eye(3)), 1e-6).astype("f8"),
    "slices": lambda x: x[::-1, :2, :2].swapaxes(1, 2),
    "xarray": with_xarray,
    "reduction": lambda x: x + x.mean(axis=0),
    "concatenate": lambda x: da.concatenate([x[100:], x[:100]]),
    "from_zarr": lambda x: da.from_zarr("a.zarr"),
}


@pytest.mark.parametrize("step", DESCRIBED)
def test_described_steps_resume_without_computing_a_finished_block(step, a, kernel_runs, capsys):
    dl.store(dl.inv(DESCRIBED[step](opened())), "out.zarr")
    unfinish(3)
    before = kernel_runs()
    report = dl.store(dl.inv(DESCRIBED[step](opened())), "out.zarr", resume=True)
    assert (report.blocks_computed, kernel_runs() - before) == (1, {"inv": 1})
    assert not capsys.readouterr().err


@pytest.mark.parametrize("step", ["arithmetic", "slices", "xarray", "from_zarr"])
def test_entrywise_steps_run_inside_the_task_of_their_block(step, a):
    sizes = []

    def counting(graph, keys, **options):
        sizes.append(sum(isinstance(task, dask.task_spec.Task) for task in graph.values()))
        return dask.get(graph, keys, **options)

    result = DESCRIBED[step](dl.inv(DESCRIBED[step](opened())))
    with dask.config.set(scheduler=counting):
        assert [dl.store(result, "out.zarr").blocks_total] == sizes
    assert_array_equal(dl.open("out.zarr"), result)


def test_behind_an_opaque_step_every_block_is_compared_and_that_is_said(a, kernel_runs, capsys):
    def denoise(block):
        return block

    dl.store(dl.inv(opened().map_blocks(denoise)), "out.zarr")
    unfinish(3)
    before = kernel_runs()
    dl.store(dl.inv(opened().map_blocks(denoise)), "out.zarr", resume=True)
    assert kernel_runs() - before == {"inv": 20}
    said = capsys.readouterr().err
    assert all(text in said for text in ("19 finished blocks", "step denoise", "To avoid this"))


def test_a_floor_that_is_edited_within_rounding_is_refused():
    values = np.broadcast_to(np.diag([0, 1e3, 1e3]), (COUNT, 3, 3)).astype("f4")
    values[:, 0, 0] = np.where(np.arange(COUNT) == 77, 0, 1e3)
    write("a.zarr", values)
    dl.store(da.maximum(dl.eigvalsh(opened()), 1e-6), "out.zarr")
    assert_refused(da.maximum(dl.eigvalsh(opened()), 1e-4), r"result\[\d+:\d+\] now comes out")


def test_an_unseen_edit_is_found_to_the_bit_here_and_within_rounding_elsewhere(a, monkeypatch):
    side = Path("factor.txt")

    def job():
        return opened().map_blocks(lambda x: x * float(side.read_text()), meta=a[:0])

    side.write_text("1")
    dl.store(job(), "out.zarr")
    side.write_text(repr(1 + 2**-52))
    assert_refused(job(), "comes out other")
    monkeypatch.setattr("distlin._jobs.running.actions.this_machine", lambda: 1)
    assert dl.store(job(), "out.zarr", resume=True).blocks_computed == 0
    side.write_text("1.00001")
    assert_refused(job(), "comes out other")


def test_a_new_option_at_its_default_leaves_a_job_the_same(a, kernel_runs):
    dl.store(dl.inv(opened()), "out.zarr")
    unfinish(3)
    edit_record("out.zarr", lambda job: job["operations"][0]["options"].pop("adjoint"))
    assert_refused(dl.inv(opened(), adjoint=True), "option adjoint of inv was False")
    before = kernel_runs()
    dl.store(dl.inv(opened()), "out.zarr", resume=True)
    assert kernel_runs() - before == {"inv": 1}


def test_numpy_s_precision_makes_another_job(a):
    dl.store(dl.inv(opened().astype("f4")), "out.zarr")
    assert_refused(dl.linalg.inv(opened().astype("f4")), "option double")


def test_a_function_that_another_version_traced_is_known_by_its_blocks(a, capsys):
    def job(factor):
        return dl.vectorize(lambda m: factor * m, signature="(n,n)->(n,n)")(opened())

    dl.store(job(2.0), "out.zarr")
    unfinish(3)
    edit_record("out.zarr", lambda job: job["operations"][0]["options"].update(digest="other"))
    edit_record("out.zarr", lambda job: job["steps"].update(source="other"))
    assert_refused(job(3.0), "comes out other")
    assert dl.store(job(2.0), "out.zarr", resume=True).blocks_computed == 1
    assert "another version of distlin traced" in capsys.readouterr().err
    assert_array_equal(dl.open("out.zarr"), 2 * a)


def test_random_steps_resume_only_unchecked(a):
    def job(operation=dl.inv):
        return operation(opened() + da.random.default_rng().random((COUNT, 1, 1), chunks=10))

    dl.store(job(), "out.zarr")
    unfinish(4)
    assert_refused(job(), 'resume="unchecked"')
    assert_refused(job(dl.pinv), "operations were inv", "unchecked")
    assert dl.store(job(), "out.zarr", resume="unchecked").blocks_computed == 1
    with pytest.raises(ValueError, match="True, False or 'unchecked'"):
        dl.store(job(), "out.zarr", resume="check")


def test_a_finished_block_with_failures_is_compared_under_either_policy(a):
    a[0] = 0
    write("a.zarr", a)
    for step in (lambda x: x, lambda x: x + 0):
        dl.store(step(dl.inv(opened() * 2, on_error="nan")), "out.zarr", overwrite=True)
        unfinish(4)
        assert dl.store(step(dl.inv(opened() * 2)), "out.zarr", resume=True).blocks_computed == 1


def test_a_damaged_block_that_is_compared_is_written_again(a):
    job = opened().map_blocks(lambda x: 2 * x)
    dl.store(job, "out.zarr")
    flip_bit("out.zarr/c/0/0/0", 40)
    assert dl.store(job, "out.zarr", resume=True).blocks_computed == 1
    assert_array_equal(dl.open("out.zarr"), 2 * a)


def as_dataset(values):
    return xr.Dataset({"a": (("n", "i", "j"), values)})


def from_xarray(path, **options):
    with xr.open_dataset(path, chunks={"n": 10}, **options) as dataset:
        return dataset.a.data


FORMATS = {
    "from_zarr": (lambda values, path: write(path, values), da.from_zarr),
    "open_zarr": (
        lambda values, path: as_dataset(values).chunk(n=10).to_zarr(path, mode="w", zarr_format=2),
        lambda path: from_xarray(path, engine="zarr"),
    ),
    "netCDF4": (
        lambda values, path: as_dataset(values).to_netcdf(path, engine="netcdf4"),
        from_xarray,
    ),
    "scipy": (
        lambda values, path: as_dataset(values).to_netcdf(path, engine="scipy"),
        lambda path: from_xarray(path, engine="scipy"),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMATS)
def test_an_input_of_another_library_is_fingerprinted_and_protected(name):
    save, read = FORMATS[name]
    Path("in").mkdir()
    save(spd(COUNT), "in/a")
    save(spd(COUNT) + one_entry(1), "in/b")
    dl.store(dl.inv(read("in/a")), "out.zarr")
    unfinish(6)
    assert_refused(dl.inv(read("in/b")), r"input \S*in[/\\]b\S* differs from \S*in[/\\]a")
    assert dl.store(dl.inv(read("in/a")), "out.zarr", resume=True).blocks_computed == 1
    with pytest.raises(RefusedError, match="inside the input"):
        dl.store(dl.inv(read("in/a")), "in", overwrite=True)

    def touching(graph, keys, **options):
        for path in [Path("in/a"), *Path("in/a").rglob("*")]:
            os.utime(path, ns=(1, 1))
        return dask.get(graph, keys, **options)

    with dask.config.set(scheduler=touching), pytest.raises(dl.StoreError, match="changed while"):
        dl.store(dl.inv(read("in/a")), "other.zarr")
    assert dl.store(dl.inv(read("in/a")), "out.zarr", resume=True).blocks_computed == 0
    gc.collect()  # xarray has opened the file again, and closes it only with the last array.
    while FILE_CACHE:  # It skips that if its lock happens to be held.
        FILE_CACHE.popitem()[1].close()
    save(spd(COUNT) + one_entry(1), "in/a")
    for resume in (True, "unchecked"):
        assert_refused(dl.inv(read("in/a")), r"input \S*in[/\\]a\S* differs in its objects", resume)


def test_a_store_that_the_graph_itself_writes_is_no_input(a):
    side = zarr.create_array("side.zarr", shape=a.shape, chunks=(10, 3, 3), dtype="f8")
    passed_on = da.store(opened(), side, compute=False, return_stored=True)
    dl.store(passed_on, "out.zarr")
    assert_array_equal(dl.open("out.zarr"), side[:])


STEPS = [
    lambda x, k: x * (1 + k),
    lambda x, k: x + k * np.eye(3),
    lambda x, k: x + one_entry(k, 31),
    lambda x, k: da.roll(x, 10 * k, axis=0),
    lambda x, k: x.swapaxes(1, 2) if k else x,
    lambda x, k: x.map_blocks(clipped(LARGEST * (1 + k)), meta=x._meta),
    lambda x, k: x.rechunk((10 + 10 * k, 3, 3)),
    lambda x, k: x.persist() if k else x,
    lambda x, k: dask.optimize(x)[0] if k else x,
    lambda x, k: dl.inv(x, adjoint=bool(k)),
    lambda x, k: dl.matmul(x, np.eye(3) + k * np.tri(3) / 9),
    lambda x, k: dl.matrix_transpose(x) if k else x,
]
SOURCES = [
    opened,
    lambda: dl.open("b.zarr"),
    lambda: da.from_zarr("a.zarr"),
    lambda: da.from_zarr("b.zarr"),
]


def built(source, steps):
    x = SOURCES[source]()
    for step, k in steps:
        x = STEPS[step](x, k)
    return x


@pytest.mark.slow
def test_random_pairs_of_jobs(a):
    write("b.zarr", a + one_entry(1, 123))
    rng, outcomes = random.Random(0), set()
    for _ in range(30):
        source = rng.randrange(4)
        steps = [(rng.randrange(len(STEPS)), rng.randrange(2)) for _ in range(rng.randint(1, 4))]
        first = source, steps
        position = rng.randrange(len(steps))
        flipped = [(step, k ^ (i == position)) for i, (step, k) in enumerate(steps)]
        second = rng.choice([first, (source ^ 1, steps), (source, flipped), (source, steps[1:])])

        shutil.rmtree("out.zarr", ignore_errors=True)
        total = dl.store(built(*first), "out.zarr").blocks_total
        unfinish(*rng.sample(range(total), rng.randrange(total + 1)))
        before = files("out.zarr")
        try:
            dl.store(built(*second), "out.zarr", resume=True)
        except RefusedError:
            assert second != first
            assert files("out.zarr") == before
            outcomes.add("refused")
        else:
            assert_array_equal(dl.open("out.zarr"), built(*second), str((first, second)))
            outcomes.add("the same" if second == first else "equivalent")
    assert outcomes == {"refused", "the same", "equivalent"}


SCRIPT = """
import dask, dask.array as da, numpy as np, xarray as xr
import distlin as dl

SETTINGS = {"limit": 50.0, "names": frozenset("abcdef")}

def limited(block, shift):
    return np.minimum(block, SETTINGS["limit"]) + shift

with dask.config.set({"distlin.block-size": 1000}):
    a = dl.open("a.zarr")
    mixed = (a - a.mean(axis=0) + da.from_zarr("a.zarr"))[::-1].map_blocks(limited, np.eye(3))
    weights = xr.DataArray(np.arange(200.0), dims="n")
    jobs = {
        "mixed": {"x": dl.matmul(mixed, a), "y": da.concatenate([a[:5], 2 * a[5:]])},
        "labelled": (xr.DataArray(a, dims=("n", "i", "j")) * weights).where(weights > 3),
        "persisted": dl.matmul(a, a).persist() + 1,
        "optimized": dask.optimize(dl.matmul(a * 2 + 1, a))[0],
    }
    print([dl.store(job, name, resume=True).blocks_computed for name, job in jobs.items()])
"""


@pytest.mark.slow
def test_an_unchanged_job_reads_the_same_in_a_new_process(a):
    def run(seed):
        environment = {**os.environ, "PYTHONHASHSEED": seed}
        return subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, text=True)

    names = ("mixed", "labelled", "persisted", "optimized")
    run("1")
    first = list(map(record, names))
    for name in names:
        next(path for path in Path(name).rglob("c/0/0/0")).unlink()
    assert run("2") == "[1, 1, 1, 1]\n"
    assert list(map(record, names)) == first


@pytest.mark.parametrize("step", [lambda x: x, lambda x: x + 0], ids=["fused", "run by Dask"])
def test_auto_keeps_the_recorded_engine(step, a):
    with dask.config.set({"distlin.engine": "lapack"}):
        dl.store(step(dl.inv(opened())), "out.zarr")
    clean = files("out.zarr")
    dl.store(step(dl.inv(opened())), "auto.zarr")
    assert files("auto.zarr")["c/4/0/0"] != clean["c/4/0/0"]
    unfinish(4)
    dl.store(step(dl.inv(opened())), "out.zarr", resume=True)
    assert files("out.zarr") == clean


def test_new_attributes_are_written_and_those_of_others_are_kept(a):
    def job(units):
        array = xr.DataArray(opened(), dims=("n", "i", "j"), attrs={"units": units})
        return xr.Dataset({"a": array}, attrs={"history": units})

    dl.store(job("m"), "out.zarr")
    zarr.open_group("out.zarr").attrs["checked"] = True
    dl.store(job("m"), "out.zarr", resume=True)
    assert xr.open_zarr("out.zarr").attrs["checked"]
    assert dl.store(job("km"), "out.zarr", resume=True).blocks_computed == 0
    dl.store(job("km"), "fresh.zarr")
    assert files("out.zarr") == files("fresh.zarr")


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
def test_blocks_agree_within_rounding_only(dtype):
    eps = np.finfo(dtype).eps
    stored = (spd(100) * [1, 1, 1e-20]).astype(dtype)
    stored[:60], stored[60, 0] = np.nan, np.inf
    noise = 1 + 8 * eps * np.random.default_rng(0).uniform(-1, 1, stored.shape)
    noise[70] = 1 + 1000 * eps  # an ill-conditioned matrix

    def agrees_after(factor, where=np.s_[61:]):
        computed = stored.copy()
        computed[where] *= np.broadcast_to(factor, stored.shape)[where]
        return agree(stored, computed, 1)

    assert agrees_after(noise)
    assert not agrees_after(1 + eps**0.6)
    assert not agrees_after(1.01, np.s_[80, 1, 1:2])
    assert not agrees_after(2, np.s_[61:, :, 2])  # a column in tiny units
    assert not agrees_after(np.nan, np.s_[80, 1, 1:2])
    assert not agree(np.int64([10**17]), np.int64([10**17 + 1]), 1)


@pytest.mark.parametrize("count", [3, 100])
def test_entries_that_are_only_rounding_noise_agree_but_two_floors_do_not(count):
    a = spd(count)
    inverse = np.linalg.inv(a)
    assert agree(a @ inverse, inverse @ a, 1)
    values = np.broadcast_to(np.float32([0, 1e3, 1e3]), (100, 3))
    assert not agree(np.maximum(values, 1e-6), np.maximum(values, 1e-4), 1)
