"""From a run with failures, through `failures`, to a mended store with `--update`."""

import numpy as np
import xarray as xr
import zarr

import distlin as dl
from tests.cli.stacks import positive_definite


def test_failures_are_listed_with_coordinates_and_mended(distlin):
    values = positive_definite(12).reshape(4, 3, 3, 3)
    values[1, 2], values[3, 0] = 0, np.nan
    coordinates = {
        "time": xr.date_range("2020-01-01", periods=4, freq="12h"),
        "site": ["Oslo", "Rome", "Lima"],
        "depth": (("time", "site"), np.float32(0.1) * np.eye(4, 3, 1, "f4")),
    }
    array = xr.DataArray(values, dims=("time", "site", "i", "j"), coords=coordinates)
    dl.store({"a": array.chunk(time=1)}, "in.zarr")
    run = "run inv in.zarr -o out.zarr --on-error nan --block-size 500"
    assert "`distlin failures` says which" in distlin(run).out

    assert [line.split() for line in distlin("failures out.zarr").out.splitlines()] == [
        ["INDEX", "depth", "site", "time", "STATUS", "OPERATION"],
        ["(1,", "2)", "0.1", "Lima", "2020-01-01T12:00", "SINGULAR", "inv"],
        ["(3,", "0)", "0.0", "Oslo", "2020-01-02T12:00", "NON_FINITE_INPUT", "inv"],
    ]
    first = distlin("failures out.zarr --limit 1 --json")
    labels = {"depth": 0.1, "site": "Lima", "time": "2020-01-01T12:00"}
    assert first.json["failures"] == [
        {"index": [1, 2], "status": "SINGULAR", "operation": "inv", "coordinates": labels}
    ]
    assert first.json["truncated"]
    assert "a higher --limit" in first.err
    assert "no such failed" in distlin("failures out.zarr --status overflow").out

    zarr.open_array("in.zarr/a")[1, 2] = np.eye(3)
    assert "use --update to" in distlin(f"{run} --resume", status=2).err
    assert "--update and --overwrite" in distlin(f"{run} --update --overwrite", status=2).err
    report = distlin(f"{run} --update --json").json
    assert (report["blocks_computed"], report["failures"]) == (1, {"NON_FINITE_INPUT": 1})
    assert distlin("failures out.zarr --status singular --json").json["failures"] == []
    assert "holds no status" in distlin("failures a.zarr", status=2).err
