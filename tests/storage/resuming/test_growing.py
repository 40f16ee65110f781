"""`update=True` brings a store up to date with inputs that have grown, and equals a fresh run."""

import os
import shutil

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import distlin as dl
from distlin._jobs import RefusedError
from tests.storage import crashing
from tests.storage.stores import assert_update_is_refused, files, spd, write

CUBE = np.random.default_rng(0).normal(size=(9, 6, 8))
DAYS = np.datetime64("2020-01-01", "ns") + np.arange(9) * np.timedelta64(1, "D")


def opened():
    return dl.open("a.zarr")


def append(values, axis=0):
    zarr.open_array("a.zarr").append(values, axis)


def save_day(day, values=None, date=None):
    values, date = CUBE[day] if values is None else values, date or DAYS[day]
    dataset = xr.Dataset({"v": (("time", "y", "x"), values[None])}, {"time": [date]})
    encoding = {"time": {"units": "days since 2020-01-01", "dtype": "f8"}}
    dataset.to_netcdf(f"day-{day}.nc", engine="scipy", encoding=encoding)


def without_ledger(store):
    found = files(store).items()
    return {key: data for key, data in found if "ledger" not in key and key != "zarr.json"}


def assert_updates(job, blocks=None):
    """`blocks` is None where all are computed."""
    report = dl.store(job(), "out.zarr", update=True)
    fresh = dl.store(job(), "fresh.zarr", overwrite=True)
    assert report.blocks_computed == (report.blocks_total if blocks is None else blocks)
    assert_same_stores()
    assert report.failures == fresh.failures
    assert dl.store(job(), "out.zarr", resume=True).blocks_computed == 0


def assert_same_stores():
    out, fresh = (zarr.open(f"{name}.zarr", mode="r") for name in ("out", "fresh"))
    if isinstance(out, zarr.Array):
        assert_array_equal(out[...], fresh[...], strict=True)
    else:
        xr.testing.assert_equal(xr.open_zarr("out.zarr"), xr.open_zarr("fresh.zarr"))
    assert not dl.verify("out.zarr").damaged
    if dl.info("fresh.zarr")["job"]["failures"]:
        assert_array_equal(dl.failures("out.zarr").index, dl.failures("fresh.zarr").index)


def test_five_values_in_chunks_of_four_and_then_six_more():
    write("a.zarr", np.arange(5.0), (4,))
    dl.store(dl.open("a.zarr", chunks=4), "out.zarr")
    append(np.arange(5.0, 11))
    assert dl.store(dl.open("a.zarr", chunks=4), "out.zarr", update=True).blocks_computed == 2
    assert_array_equal(zarr.open_array("out.zarr")[:], np.arange(11))


JOBS = {
    "a status": lambda: dl.inv(opened(), return_status=True),
    "no status": lambda: dl.det(dl.inv(2 * opened(), on_error="nan"), on_error="nan"),
    "a slice": lambda: opened()[:, 1:, 0] + 1,
    "a shared matrix": lambda: dl.solve(opened(), np.ones((3, 2)), on_error="nan"),
    "an argument that grows": lambda: (a := opened()) * np.arange(len(a))[:, None, None],
    "from_zarr": lambda: da.from_zarr("a.zarr") * 2,
    "vectorized": lambda: dl.vectorize(lambda m: dl.inv(m) @ m, signature="(n,n)->(n,n)")(
        opened(), return_status=True
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("job", JOBS)
def test_a_longer_batch_costs_the_new_blocks_and_a_partial_one(job, capsys):
    values = spd(70)
    values[[3, 22, 27, 55]] = 0
    write("a.zarr", values[:25])
    assert_updates(JOBS[job], 3)
    append(values[25:40])
    with pytest.raises(RefusedError, match="differs in its shape"):
        dl.store(JOBS[job](), "out.zarr", resume=True)
    assert_updates(JOBS[job], 2)
    append(values[40:])
    assert_updates(JOBS[job], 3)
    assert without_ledger("out.zarr") == without_ledger("fresh.zarr")
    assert not capsys.readouterr().err


def test_a_batch_that_grows_along_its_last_axis_and_in_shards():
    values = spd(5, 9)
    values[[0, 3], [1, 7]] = 0

    def job():
        return dl.inv(dl.open("a.zarr", chunks=(2, 4, 3, 3)), return_status=True)

    write("a.zarr", values[:4, :6], (2, 4, 3, 3))
    dl.store(job(), "out.zarr", chunks=(1, 2))
    append(values[:4, 6:], 1)
    assert_updates(job, 4)
    append(values[4:])
    assert_updates(job, 3)


@pytest.mark.parametrize(
    "job",
    [lambda: opened() - opened().mean(axis=0), lambda: opened()[::-1], lambda: opened()[-10:]],
)
def test_old_blocks_that_depend_on_the_length_are_computed_again(job):
    values = spd(30)
    write("a.zarr", values[:20])
    assert_updates(job)
    append(values[20:])
    assert_updates(job)


def test_a_first_run_on_little_data_does_not_fix_tiny_blocks():
    values = spd(200)
    write("a.zarr", values[:1], (10, 3, 3))
    assert_updates(opened, 1)
    append(values[1:])
    dl.store(opened(), "out.zarr", update=True)
    assert_array_equal(dl.open("out.zarr"), values)
    assert dl.info("out.zarr")["job"]["blocks_total"] <= 200


@pytest.mark.parametrize("reader", ["open", "xarray"])
def test_times_stored_as_whole_days_and_then_one_at_six(reader):
    def job():
        if reader == "xarray":
            return xr.open_zarr("a.zarr").v * 2
        return dl.open("a.zarr", labelled=True, chunks={"time": 1}) * 2

    def save(times):
        values = ("time", "y", "x"), CUBE[: len(times)]
        xr.Dataset({"v": values}, {"time": times}).chunk(time=1).to_zarr(
            "a.zarr", mode="w", zarr_format=2
        )

    save(DAYS[:3])
    assert_updates(job, 3)
    save(times := np.append(DAYS[:3], DAYS[3] + np.timedelta64(6, "h")))
    assert_updates(job, 1)
    assert_array_equal(xr.open_zarr("out.zarr").time, times)


def design(count):
    return np.stack([np.ones(count), np.arange(count)], axis=1)


def fit_by_regress(series):
    return dl.regress(design(series.shape[-1]), series).coef


def fit_by_a_function(series):
    solver = np.linalg.pinv(design(series.shape[-1]))
    return dl.vectorize(lambda y: solver @ y, signature="(t)->(p)")(series)


def fit_by_dask(series):
    return (series[..., None, :] * np.linalg.pinv(design(series.shape[-1]))).sum(axis=-1)


@pytest.mark.parametrize("fit", [fit_by_regress, fit_by_a_function, fit_by_dask])
def test_a_trend_with_one_more_date(fit):
    def job():
        return fit(dl.open("day-*.nc", core_axes="time"))

    for day in range(4):
        save_day(day)
    assert_updates(job)
    for day in (4, 5):
        save_day(day)
        assert_updates(job)
    expected = np.polyfit(range(6), CUBE[:6].reshape(6, -1), 1)[::-1].T.reshape(6, 8, 2)
    assert_allclose(dl.open("out.zarr"), expected, atol=1e-13)


def test_an_output_whose_core_grows_and_a_list_of_files():
    def job():
        paths = sorted(name for name in os.listdir() if name.endswith(".nc"))
        series = dl.open(paths, core_axes="time", labelled=True)
        return dl.vectorize(lambda y: y - y.mean(), signature="(time)->(time)")(series)

    for day in range(4):
        save_day(day)
        if day:
            assert_updates(job)
    assert_array_equal(xr.open_zarr("out.zarr").time, DAYS[:4])


def test_a_series_that_starts_as_one_file_and_spreads_to_another_folder():
    paths = []
    for day, folder in [(2, "2020"), (1, "2020"), (3, "2021")]:
        save_day(day)
        paths.append(f"{folder}/{day}.nc")
        os.renames(f"day-{day}.nc", paths[-1])
        assert_updates(lambda: dl.open(paths).sum(axis=0))
    assert_allclose(dl.open("out.zarr"), CUBE[1:4].sum(axis=0))


def test_files_that_xarray_joins():
    def job():
        return xr.open_mfdataset("day-*.nc", engine="scipy").v * 2

    for day in range(4):
        save_day(day)
        dl.store(job(), "out.zarr", update=True)
    assert_array_equal(dl.open("out.zarr"), 2 * CUBE[:4])
    os.remove("day-1.nc")
    save_day(4)
    assert_update_is_refused(job(), "lost 1 of its dates|no longer has")


def test_a_changed_numpy_argument_is_an_input(a):
    for value, blocks in [(1, 5), (2, 1)]:
        b = np.ones((45, 3, 1))
        b[17] = value
        assert_updates(lambda b=b: dl.solve(opened(), b), blocks)


def test_an_input_that_has_shrunk_or_lost_dates_is_refused():
    def job():
        return fit_by_regress(dl.open("day-*.nc", core_axes="time"))

    for day in range(5):
        save_day(day)
    dl.store(job(), "out.zarr")
    os.remove("day-2.nc")
    assert_update_is_refused(
        job(), r"\(\w+ of regress\) differs in its shape, .*5.* and is now .*4"
    )
    for day in (5, 6):  # First it has as many dates as before, and then more.
        save_day(day)
        assert_update_is_refused(job(), r"\(y of regress\) has lost 1 of its dates .* 2020-01-03")


def test_another_computation_on_a_grown_input_is_refused():
    def smoothed(factor, path="a.zarr"):
        series = dl.open(path, core_axes=0)
        return dl.vectorize(lambda y: factor * y.sum(), signature="(t)->()")(series)

    write("a.zarr", CUBE[:5], (1, 6, 8))
    dl.store(smoothed(2.0) + 1, "out.zarr")
    append(CUBE[5:])
    assert_update_is_refused(smoothed(3.0) + 1, "or a value that it uses, has changed")
    assert_update_is_refused(smoothed(2.0) + 2, "a constant in it")
    assert_update_is_refused(smoothed(2.0, write("b.zarr", CUBE)) + 1, r"have the input \S*b.zarr")
    assert_updates(lambda: smoothed(2.0) + 1)

    write("a.zarr", spd(20))
    dl.store(dl.inv(opened() * 2), "out.zarr", overwrite=True)
    append(spd(10))
    assert_update_is_refused(dl.inv(opened() * 3), "a constant in it")
    assert_update_is_refused(dl.inv(opened() * 2, adjoint=True), "option adjoint")


@pytest.mark.slow
@pytest.mark.parametrize("grows", ["batch", "core"])
def test_a_kill_before_each_change_to_the_disk(grows):
    values = spd(25, n=3)
    values[[1, 12]] = np.nan
    write("a.zarr", values[:15] if grows == "batch" else values[:, :2, :2], (10, 3, 3))
    crashing.eigh("old.zarr")
    zarr.open_array("a.zarr").resize(values.shape)
    zarr.open_array("a.zarr")[10 * (grows == "batch") :] = values[10 * (grows == "batch") :]
    crashing.eigh("fresh.zarr")
    shutil.copytree("old.zarr", "out.zarr")
    for _ in crashing.each_state(crashing.eigh, update=True):
        if dl.info("out.zarr")["job"]["state"] == "finished":
            now = {key: data for key, data in files("out.zarr").items() if "/c/" in key}
            assert any(now.items() <= files(f"{n}.zarr").items() for n in ("old", "fresh"))
        crashing.eigh("out.zarr", update=True)
        assert without_ledger("out.zarr") == without_ledger("fresh.zarr")
        assert dl.failures("out.zarr").index.tolist() == [[1], [12]]
