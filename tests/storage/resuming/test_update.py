"""`update=True` computes again the blocks whose inputs changed, and equals a fresh run."""

import itertools
import os
import shutil
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose

import distlin as dl
from distlin import Status
from distlin._jobs import RefusedError, dry_run
from tests.storage import crashing
from tests.storage.stores import assert_update_is_refused, files, spd, write


def opened(name="a"):
    return dl.open(f"{name}.zarr")


def mend(where, value, name="a"):
    zarr.open_array(f"{name}.zarr")[where] = value


def assert_updates(job, blocks):
    estimate = dry_run(job(), "out.zarr", update=True)
    report = dl.store(job(), "out.zarr", update=True)
    fresh = dl.store(job(), "fresh.zarr", overwrite=True)
    assert report.blocks_computed == estimate.blocks_total - estimate.blocks_done == blocks
    assert report.failures == fresh.failures
    assert files("out.zarr") == files("fresh.zarr")


def labelled():
    array = xr.DataArray(opened(), dims=("n", "i", "j"), coords={"n": np.arange(45)})
    scaled = array.fillna(0) * xr.DataArray(np.arange(1.0, 46), dims="n")
    return dl.inv(scaled.transpose("n", "j", "i"), dims=("i", "j"), on_error="nan")


JOBS = {
    "a status": lambda: dl.inv(opened(), return_status=True),
    "no status": lambda: dl.det(dl.inv(opened(), on_error="nan"), on_error="nan"),
    "arithmetic": lambda: dl.inv(2 * opened() + np.zeros(3), on_error="nan").astype("f4") ** 2,
    "indexing": lambda: (a := opened())[:, 0, 1:] / da.where(a > 0, a, 1)[:, :1, 2],
    "labelled": labelled,
    "vectorized": lambda: dl.vectorize(lambda m: dl.inv(m) @ m, signature="(n,n)->(n,n)")(
        opened(), return_status=True
    ),
}


@pytest.mark.parametrize("job", JOBS)
def test_only_the_blocks_of_changed_chunks_are_computed(job, a):
    mend(np.s_[[3, 4, 25]], 0)
    assert_updates(JOBS[job], 5)
    assert_updates(JOBS[job], 0)
    mend(3, np.eye(3))
    mend(44, 0)
    with pytest.raises(RefusedError, match="differs in its objects; use update to"):
        dl.store(JOBS[job](), "out.zarr", resume=True)
    assert_updates(JOBS[job], 2)
    assert dl.store(JOBS[job](), "out.zarr", resume=True).blocks_computed == 0


def test_chunks_that_come_and_go_and_blocks_that_are_missing(a):
    job = JOBS["a status"]
    assert_updates(job, 5)
    mend(np.s_[10:20], 0)  # zarr-python deletes a chunk that holds only the fill value.
    Path("out.zarr/result/c/3/0/0").unlink()
    assert_updates(job, 2)
    assert dl.info("out.zarr")["job"]["failures"] == {"SINGULAR": 10}
    mend(np.s_[10:20], a[10:20])
    assert_updates(job, 1)
    assert_allclose(dl.open("out.zarr", "result"), np.linalg.inv(a), atol=1e-13)


@pytest.mark.parametrize("seed", range(3))
def test_inputs_with_other_chunks_axes_and_broadcasting(seed):
    """The blocks to compute are those in which the chunk that was written again is an operand."""
    rng = np.random.default_rng(seed)
    shapes = {"a": (7, 9, 2, 2), "b": (2, 9), "scale": (7,)}
    chunks = {
        name: tuple(rng.integers(1, np.add(shape, 1)).tolist()) for name, shape in shapes.items()
    }
    for name, shape in shapes.items():
        write(f"{name}.zarr", rng.uniform(1, 2, shape), chunks[name])

    def job():
        a = dl.open("a.zarr", chunks=(2, 4, 2, 2)) * opened("scale")[:, None, None, None]
        return dl.solve(a, dl.open("b.zarr", core_axes=0), vector=True).rechunk((3, 2, 2))

    dl.store(job(), "out.zarr")
    for name, shape in shapes.items():
        touched = np.zeros(shape, bool)
        corner = rng.integers(shape) // chunks[name] * chunks[name]
        region = tuple(map(slice, corner, corner + chunks[name]))
        touched[region] = True
        mend(region, rng.uniform(1, 2, touched[region].shape), name)
        by_matrix = {"a": lambda t: t.any((2, 3)), "b": lambda t: t.any(0), "scale": np.vstack}
        rows, columns = np.nonzero(np.broadcast_to(by_matrix[name](touched), (7, 9)))
        assert_updates(job, len(set(zip(rows // 3, columns // 2, strict=True))))


def test_in_a_file_or_a_shard_only_the_values_that_changed_count(a):
    np.save("b.npy", np.ones((45, 3, 1)))
    write("a.zarr", a, shards=(20, 3, 3))

    def job():
        return dl.solve(opened(), dl.open("b.npy"))

    assert_updates(job, 5)
    np.save("b.npy", np.arange(135.0).reshape(45, 3, 1))
    assert_updates(job, 5)
    mend(21, np.eye(3))
    assert_updates(job, 1)


def test_a_series_of_files(a):
    def save(start, stop):
        part = xr.Dataset({"a": (("n", "i", "j"), a[start:stop])}, {"n": np.arange(start, stop)})
        part.to_netcdf(f"part-{start}.nc", engine="scipy")

    def job():
        return dl.det(dl.open("part-*.nc", chunks=(10, 3, 3)) + 0)

    for start, stop in itertools.pairwise([0, 12, 25, 45]):
        save(start, stop)
    assert_updates(job, 5)
    a[13] = np.eye(3)
    save(12, 25)
    assert_updates(job, 1)


def test_shards_for_readers_are_updated_whole(a):
    for blocks in (5, 1):
        report = dl.store(JOBS["a status"](), "out.zarr", update=True, chunks=5)
        assert report.blocks_computed == blocks
        mend(17, 0)
    assert dl.failures("out.zarr").index.tolist() == [[17]]


def test_an_update_passes_down_a_chain_of_stores(a):
    for blocks in (5, 1):
        dl.store(dl.inv(opened()), "first.zarr", update=True)
        assert_updates(lambda: dl.det(opened("first")), blocks)
        mend(12, np.eye(3))


def test_attributes_count_only_if_they_change_the_values(a):
    assert_updates(opened, 5)
    zarr.open_array("a.zarr").attrs["title"] = "tensors"
    assert_updates(opened, 0)
    write("a.zarr", a, attributes={"scale_factor": 2})
    dl.store(opened(), "out.zarr", overwrite=True)
    zarr.open_array("a.zarr").attrs["scale_factor"] = 3
    assert_updates(opened, 5)


def test_an_input_may_have_moved_and_be_on_the_web(a, web):
    dl.store(dl.det(opened()), "out.zarr")
    os.rename("a.zarr", "moved.zarr")
    mend(0, np.eye(3), "moved")
    assert_updates(lambda: dl.det(opened("moved")), 1)
    shutil.rmtree("out.zarr")
    for blocks in (5, 1):
        assert_updates(lambda: dl.det(dl.open(f"{web.url}/moved.zarr")), blocks)
        mend(40, 2 * np.eye(3), "moved")


def test_failures_that_dask_noted_on_other_blocks_are_counted_anew(a):
    mend(np.s_[[3, 15]], 0)

    def job():
        return dl.inv(dl.open("a.zarr", chunks=(20, 3, 3)) + 0, on_error="nan").rechunk(10) + 0

    assert dl.store(job(), "out.zarr").failures == {Status.SINGULAR: 2}
    mend(3, np.eye(3))
    assert dl.store(job(), "out.zarr", update=True).failures == {Status.SINGULAR: 1}


def test_the_first_run_fixes_the_blocks_and_the_engine(a):
    first = {"distlin.engine": "lapack"}
    with dask.config.set(first):
        dl.store(dl.inv(opened()), "out.zarr")
    mend(0, a[1])
    with dask.config.set({"distlin.block-size": "1 MiB"}):
        assert dl.store(dl.inv(opened()), "out.zarr", update=True).blocks_computed == 1
    with dask.config.set(first):
        assert_updates(lambda: dl.inv(opened()), 0)


def test_an_input_that_changed_during_the_run(a):
    def mending(graph, keys, **options):
        reports = dask.get(graph, keys, **options)
        mend(25, np.eye(3))
        return reports

    with (
        dask.config.set(scheduler=mending),
        pytest.raises(dl.StoreError, match="again with update"),
    ):
        dl.store(dl.inv(opened()), "out.zarr")
    assert_updates(lambda: dl.inv(opened()), 1)


def test_a_kill_before_each_change_to_the_disk():
    """The input then changes once more, and one chunk goes back to what it was at first."""
    values = spd(30)
    values[[1, 11]] = np.nan
    write("a.zarr", values)
    crashing.eigh("out.zarr")
    for name in ("a", "out"):
        shutil.copytree(f"{name}.zarr", f"old-{name}.zarr")
    mend(1, np.eye(3))
    for change, _ in enumerate(crashing.each_state(crashing.eigh, update=True)):
        mend(1, np.eye(3))
        mend(11, np.nan)
        if dl.info("out.zarr")["job"]["state"] == "finished":
            now = {key: data for key, data in files("out.zarr").items() if "/c/" in key}
            crashing.eigh("fresh.zarr", overwrite=True)
            assert any(now.items() <= files(f"{n}.zarr").items() for n in ("old-out", "fresh"))
            assert len(now) == 9
        if change % 2:
            shutil.copy2("old-a.zarr/c/0/0/0", "a.zarr/c/0/0/0")
        if change % 3:
            mend(11, np.eye(3))
        crashing.eigh("out.zarr", update=True)
        crashing.eigh("fresh.zarr", overwrite=True)
        assert {k: v for k, v in files("out.zarr").items() if "partial" not in k} == files(
            "fresh.zarr"
        )


OTHER_STEPS = {
    "reversed": (lambda: opened()[::-1], 1),
    "one matrix for all": (lambda: opened()[:1] + opened(), 5),
    "a reduction": (lambda: opened() - opened().mean(axis=0), 5),
    "a function of NumPy": (lambda: opened().map_blocks(np.flip), 1),
    "from_zarr": (lambda: da.from_zarr("a.zarr") * 2, 1),
}


@pytest.mark.parametrize("step", OTHER_STEPS)
def test_other_steps_that_are_described(step, a):
    job, blocks = OTHER_STEPS[step]
    dl.store(job(), "out.zarr", update=True)
    mend(0, 1)
    assert_updates(job, blocks)


def test_a_data_array_that_distlin_decodes_is_described(a):
    write("a.zarr", np.round(100 * a).astype("i2"))

    def job(scale=0.01):
        packing = {"scale_factor": scale, "_FillValue": -1}
        packed = xr.DataArray(da.from_zarr("a.zarr"), dims=("n", "i", "j"), attrs=packing)
        return dl.trace(packed)

    assert_updates(job, 5)
    mend(12, 100)
    assert_update_is_refused(job(0.02), "comes out other")
    assert_updates(job, 1)
    assert_allclose(dl.open("out.zarr")[12], 3, rtol=1e-6)


def test_an_opaque_step_is_refused(a):
    def denoise(block):
        return block

    dl.store(opened().map_blocks(denoise), "out.zarr", update=True)
    mend(0, 1)
    assert_update_is_refused(opened().map_blocks(denoise), "step denoise runs code")


def test_another_job_is_refused(a):
    write("b.zarr", a + 1)
    dl.store(dl.solve(opened() * 2, opened("b")), "out.zarr")
    mend(0, np.eye(3))
    assert_update_is_refused(dl.matmul(opened() * 2, opened("b")), "operations were solve")
    assert_update_is_refused(dl.solve(opened("b") * 2, opened()), r"have the input \S*b.zarr")
    assert_update_is_refused(dl.solve(opened() * 3, opened("b")), "comes out other")
    other = dl.open(write("c.zarr", a))
    assert_update_is_refused(dl.solve(opened() * 2, other), r"have the input \S*c.zarr")
    write("a.zarr", 2 * a)
    assert_update_is_refused(dl.solve(opened() * 3, opened("b")), "Dask steps has changed")
    write("a.zarr", a[:1])
    assert_update_is_refused(dl.solve(opened() * 2, opened("b")), "differs in its shape")
    with pytest.raises(ValueError, match="update and overwrite"):
        dl.store(opened(), "out.zarr", update=True, overwrite=True)


def test_a_changed_function_is_named(a):
    def scaled(factor):
        return dl.vectorize(lambda m: factor * m, signature="(n,n)->(n,n)")(opened())

    dl.store(scaled(2.0), "out.zarr")
    mend(0, 1)
    assert_update_is_refused(scaled(3.0), "or a value that it uses, has changed")


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"damaged")])
def test_without_the_table_every_block_is_compared(damage, a):
    dl.store(opened(), "out.zarr")
    damage(Path("out.zarr/ledger/table"))
    mend(0, 1)
    assert_updates(opened, 1)
