"""`dl.store` and `distlin run` with a file for a target."""

import os
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
import rasterio
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import distlin as dl
from distlin._cli import main
from tests.formats.files import NORTH_UP, write_geotiff

CUBE = np.random.default_rng(0).normal(size=(3, 45, 70))
DESIGN = np.array([[1.0, -1], [1, 0], [1, 1]])
SLOPE = (CUBE[2] - CUBE[0]) / 2
SUFFIXES = ["tif", "nc", "nii.gz", "ome.zarr"]


@pytest.fixture
def scenes():
    for day, values in enumerate(CUBE, 1):
        write_geotiff(f"S2_2020010{day}.tif", values)
    np.save("design.npy", DESIGN)
    return dl.open("S2_*.tif", time="S2_%Y%m%d", labelled=True)


def volume():
    return xr.DataArray(CUBE, dims=[*"zyx"]).chunk(z=1)


def values_in(path):
    return dl.open(path, labelled=True).transpose(..., "y", "x").values


def test_from_dated_geotiffs_to_a_trend_map(scenes):
    trend = dl.regress(DESIGN, scenes, dims="time").coef.isel(term=1)
    report = dl.store({"trend": trend}, "trend.tif", attributes={"units": "K/day"})
    assert report.target == os.path.abspath("trend.tif")
    with rasterio.open("trend.tif") as file:
        assert (file.crs, file.transform, file.units) == ("EPSG:32633", NORTH_UP, ("K/day",))
        assert_allclose(file.read(1), SLOPE)
    assert len(os.listdir()) == 5


def test_the_same_on_the_command_line(scenes, capsys):
    flags = ["--time", "S2_%Y%m%d", "--core-axes", "time"]
    command = ["run", "regress", "design.npy", "S2_*.tif", "-o", "fit.tif", *flags]
    assert main([*command, "--dry-run"]) == 0
    assert not list(Path().glob("fit*"))
    assert main([*command, "--attribute", "coef.units=K"]) == 0
    with rasterio.open("fit.tif") as file:
        assert (file.descriptions[1], file.units[1], file.transform) == ("coef_1", "K", NORTH_UP)
        assert_allclose(file.read(2), SLOPE)
    assert main(["rechunk", "S2_*.tif", "series.zarr", *flags]) == 0
    xr.testing.assert_equal(xr.open_zarr("series.zarr").image, scenes)
    assert main([*command[:3], "series.zarr", *command[4:]]) == 2
    assert "--time is for a pattern" in capsys.readouterr().err


def test_an_input_without_labels_still_gives_its_affine():
    affine = np.diag([2.0, -3, 4, 1])
    nibabel.save(nibabel.Nifti1Image(CUBE.T[:, :, None], affine), "in.nii")
    dl.store(dl.regress(DESIGN, dl.open("in.nii")).coef, "coef.nii")
    assert_array_equal(nibabel.load("coef.nii").affine, affine)
    assert_allclose(nibabel.load("coef.nii").dataobj[:, :, 0, 1], SLOPE.T)
    with pytest.raises(dl.StoreError, match="labelled=True"):  # Nothing tells where this lies.
        dl.store(dl.regress(DESIGN, dl.open("in.nii")[2:]).coef, "crop.nii")


@pytest.mark.parametrize(
    ("target", "keywords", "text"),
    [
        ("a.nc", {}, "is complex"),
        ("a.tif", {"encoding": {"dtype": "int16"}}, "cannot hold values"),
        ("a.tif", {"update": True}, "keep the results in a Zarr store"),
        ("S2_20200101.tif", {"overwrite": True}, "is, holds or lies inside the input"),
        ("a.zarr", {"encoding": {"dtype": "int16"}}, "encoding is for files"),
        ("a.h5", {}, "needs to be a Zarr folder"),
    ],
)
def test_refusals_come_before_the_job(scenes, target, keywords, text):
    with pytest.raises((dl.StoreError, ValueError), match=text):
        dl.store(scenes * 1j, target, **keywords)
    assert len(os.listdir()) == 4


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_finished_file_is_only_replaced_by_its_own_job_or_on_request(suffix):
    dl.store(volume(), target := f"a.{suffix}", resume=True)
    for job, keywords in ((volume(), {}), (volume() * 2, {"resume": True})):
        with pytest.raises(dl.StoreError, match="already exists; use overwrite"):
            dl.store(job, target, **keywords)
    dl.store(volume(), target, resume=True)
    assert_array_equal(values_in(target), CUBE)
    dl.store(volume() * 2, target, overwrite=True)
    assert_array_equal(values_in(target), CUBE * 2)
    assert os.listdir() == [target]


def test_an_export_that_fails_keeps_the_work():
    with pytest.raises(dl.StoreError, match="does not fit int8"):
        dl.store(volume(), "a.nc", encoding={"dtype": "int8", "scale_factor": 0.01})
    assert os.listdir() == ["a.nc.partial.zarr"]
    assert dl.store(volume(), "a.nc", resume=True).blocks_computed == 0
    assert_array_equal(values_in("a.nc"), CUBE)
    with xr.open_dataset("a.nc") as file:
        assert "distlin_replaces" not in file.attrs


@pytest.mark.parametrize("suffix", ["nc", "ome.zarr"])
@pytest.mark.parametrize("overwrite", [False, True])
def test_a_resume_spares_a_file_that_was_written_meanwhile(suffix, overwrite):
    target = f"a.{suffix}"
    dl.store(volume() * 3, "other.zarr")
    if overwrite:
        dl.store(volume() * 2, target)
    with pytest.raises(dl.StoreError, match="does not fit int8"):
        dl.store(volume() * 100, target, overwrite=overwrite, encoding={"dtype": "int8"})
    dl.export("other.zarr", target, overwrite=True)
    with pytest.raises(dl.StoreError, match="already exists"):
        dl.store(volume() * 100, target, resume=True)
    assert_array_equal(values_in(target), CUBE * 3)


KILLED = """
import os, sys
from tests.formats.test_jobs_into_files import dl, volume

def die(event, arguments):
    if event == "os.rename" and str(arguments[int(sys.argv[1])]).endswith(sys.argv[2]):
        os._exit(9)

sys.addaudithook(die)
dl.store(volume() * 2, "a.tif", overwrite=True)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("moment", "factor"), [(("1", "c/1/0/0"), 1), (("1", "a.tif"), 1), (("0", "c/1/0/0"), 2)]
)
def test_killed_while_computing_exporting_or_tidying(moment, factor):
    dl.store(volume(), "a.tif")
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    assert subprocess.call([sys.executable, "-c", KILLED, *moment], env=environment) == 9
    assert_array_equal(values_in("a.tif"), CUBE * factor)
    dl.store(volume() * 2, "a.tif", resume=True)
    assert_array_equal(values_in("a.tif"), CUBE * 2)
    assert os.listdir() == ["a.tif"]


@pytest.mark.parametrize("target", ["a.tif", "a.nc", "a.ome.zarr"])
def test_a_zarr_folder_of_such_a_name_carries_on(target):
    dl.store(volume(), "a.zarr")
    os.rename("a.zarr", target)
    os.remove(f"{target}/result/c/1/0/0")
    assert dl.store(volume(), target, resume=True).blocks_computed == 1
    assert dl.store(volume(), target, update=True).blocks_computed == 0
    assert_array_equal(dl.open(target, "result"), CUBE)
    dl.store(volume() * 2, target, overwrite=True)
    assert_array_equal(values_in(target), CUBE * 2)
    assert not os.path.exists(f"{target}/result")


def test_attributes_in_a_zarr_store():
    dl.store({"a": volume(), "b": volume()}, "a.zarr", attributes={"units": "K", "b": {"units": 1}})
    assert [array.units for array in xr.open_zarr("a.zarr").values()] == ["K", 1]
