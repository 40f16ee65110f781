"""Dates and durations in a function, against NumPy on one series at a time."""

import numpy as np
import pytest
import rasterio
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

import distlin as dl
from tests.formats.files import write_geotiff
from tests.vectorize.comparing import check

RNG = np.random.default_rng(0)
DAY, NAT = np.timedelta64(1, "D"), np.datetime64("NaT")
TIMES = RNG.integers(-(10**10), 10**10, (40, 10)).astype("M8[s]")
TIMES[RNG.random(TIMES.shape) < 0.08], TIMES[1] = NAT, NAT
TIMES[0, :4] = ["1900-03-01", "2000-02-29T23:59:59", "1969-12-31T23:59:59", "2024-01-01"]
VALUES = RNG.integers(-3, 4, TIMES.shape) * 1.5
VALUES[2, :3] = np.nan, np.inf, -np.inf


def arithmetic(t, y):
    gaps, counts = np.diff(t), np.arange(-4, 5)
    return (
        *(gaps / DAY, gaps // DAY, gaps % DAY, -gaps, abs(gaps), gaps[0] / gaps),
        *(gaps * y[1:], gaps / y[1:], gaps * counts, gaps / counts, gaps // counts),
        *(t + 1, t[0] + y.clip(-9, 9).astype("m8[D]"), gaps.astype(float), t.astype("i8")),
    )


def order(t, y):
    limit = np.datetime64("1990-05")
    return (
        *(t < limit, t >= t[0], t == t[::-1], t != t, np.isnat(t), np.isfinite(t)),
        *(t.min(), t.max(), np.nanmin(t), np.nanmax(t), t.argmin(), t.argmax(), np.ptp(t)),
        *(np.sort(t), np.argsort(t, stable=True), np.searchsorted(np.sort(t), t)),
        *(np.clip(t, limit, t[0]), np.diff(t).sum(), np.diff(t).cumsum()),
    )


def calendar(t, y):
    units = [t.astype(f"M8[{unit}]") for unit in ("Y", "M", "W", "D", "7h", "ms")]
    return (*units, (t - units[0]) / DAY, units[1].astype("M8[h]"), t.astype("M8"))


def moves_and_loops(t, y):
    def step(last, pair):
        last = np.where(pair[1] > 0, pair[0], last)
        return last, pair[0] - last

    changed = t.copy()
    changed[y > 2] = NAT
    changed[0] = np.datetime64("2020-02-03")
    return (
        *(t[np.argmax(y)], np.where(y > 0, t, NAT), changed, np.array([t[0], t[1]])),
        *(np.concatenate([t, TIMES[0].astype("M8[D]")]), *dl.scan(step, NAT, (t, y))),
    )


@pytest.mark.slow
@pytest.mark.parametrize("function", [arithmetic, order, calendar, moves_and_loops])
def test_as_in_numpy(function):
    check(function, TIMES, VALUES, ulps=0)


def test_the_first_and_last_second_of_every_month_in_400_years():
    months = np.arange("1800-01", "2200-02", dtype="M8[M]")
    month_of = dl.vectorize(lambda t: t.astype("M8[M]"), signature="()->()")
    assert_array_equal(month_of(months.astype("M8[s]")), months)
    assert_array_equal(month_of(months.astype(">M8[s]") - 1), months - 1)


@pytest.mark.parametrize("function", [np.median, np.nan_to_num, lambda t: np.isin(t, TIMES[0])])
def test_other_functions_are_refused(function):
    with pytest.raises(TypeError, match="cannot be traced on dates or durations"):
        dl.vectorize(lambda t: function(t - t[0]), signature="(n)->()")(TIMES)


@dl.vectorize(signature="(time),(time)->(),()")
def peak(t, y):
    dl.require(y.max() > 0)
    return {"date": t[np.argmax(y)], "after": t[np.argmax(y)] - t[0]}


def test_from_dated_files_to_a_map_of_dates(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_geotiff("19700102.tif", np.float32([[5, 1], [0, 1]]))
    write_geotiff("19700201.tif", np.float32([[2, 3], [0, 9]]))
    cube = dl.open("*.tif", time="%Y%m%d", labelled=True)
    job = peak(cube.time, cube, where=cube.max("time") < 9, on_error="nan")
    expected = np.array([["1970-01-02", "1970-02-01"], ["NaT", "NaT"]], cube.time.dtype)
    assert_array_equal(job["date"], expected)

    dl.store(job, "peak.zarr", chunks=(1, 2))
    assert dl.store(job, "peak.zarr", resume=True).blocks_computed == 0
    assert not dl.verify("peak.zarr").damaged
    assert_array_equal(dl.open("peak.zarr", "date"), expected)
    assert_array_equal(zarr.open_array("peak.zarr/after")[...], expected - expected[0, 0])
    assert_array_equal(xr.open_zarr("peak.zarr").date, expected)

    dl.export("peak.zarr", "peak.nc")
    with xr.open_dataset("peak.nc") as found:
        assert_array_equal(found.date, expected)
    dl.store(job, "peak.tiff")
    with rasterio.open("peak.tiff") as file:
        assert file.units == ("days since 1970-01-01", "days")
        assert_array_equal(file.read(), [[[1, 31], [np.nan] * 2], [[0, 30], [np.nan] * 2]])
