"""An exported file lies where its values were measured, and when, or says nothing of that."""

import os

import nibabel
import numpy as np
import pytest
import rasterio
import rioxarray
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from rasterio import Affine
from rasterio.control import GroundControlPoint
from rasterio.transform import GCPTransformer

import distlin as dl
from tests.formats.files import NIBABEL, NORTH_UP, write_geotiff

pytestmark = pytest.mark.filterwarnings("ignore:Use `@` matmul")  # inside rioxarray
BANDS = np.arange(3 * 6 * 8, dtype="f4").reshape(3, 6, 8)
SLICES = [np.s_[:, 2:, 3:], np.s_[:, ::2, 1::3], np.s_[:, ::-1, :]]
FUNCTIONAL = NIBABEL / "functional.nii"
total = dl.vectorize(np.sum, signature="(band)->()")


@pytest.mark.parametrize("index", SLICES, ids=str)
@pytest.mark.parametrize("reader", [lambda p: dl.open(p, labelled=True), rioxarray.open_rasterio])
def test_a_map_that_lost_its_coordinates_gets_no_stale_transform(reader, index):
    part = reader(write_geotiff("in.tif", BANDS))[index].drop_vars(["x", "y"]).rename("v")
    assert "GeoTransform" not in total(part).spatial_ref.attrs
    with pytest.raises(dl.StoreError, match="show no regular grid"):
        dl.store(part, "out.tif")
    dl.store(part, "out.zarr")
    dl.export("out.zarr", "out.nc")
    with xr.open_dataset("out.nc") as found:
        assert "GeoTransform" not in found.spatial_ref.attrs


def test_a_slice_without_labels_does_not_take_the_place_of_its_file():
    flipped = dl.open(write_geotiff("in.tif", BANDS), core_axes="band")[::-1, 2:]
    dl.store({"total": total(flipped)}, "out.nc")
    with xr.open_dataset("out.nc") as found:
        assert not any("GeoTransform" in one.attrs for one in found.variables.values())


def test_a_stored_map_with_only_a_transform_follows_a_crop():
    given = rioxarray.open_rasterio(write_geotiff("in.tif", BANDS), parse_coordinates=False)
    given.rename("v").to_zarr("in.zarr", consolidated=False)
    dl.store(dl.open("in.zarr", labelled=True)[:, 2:, 3:], "out.tif")
    with rasterio.open("out.tif") as file:
        assert file.transform == NORTH_UP @ Affine.translation(3, 2)


def test_packed_coordinates_locate_a_map():
    given = rioxarray.open_rasterio(write_geotiff("in.tif", BANDS))[:, :, 3:].rename("v")
    given.x.encoding = {"dtype": "i2", "scale_factor": 5.0, "add_offset": 5e5, "_FillValue": -1}
    given.to_netcdf("in.nc")
    dl.export("in.nc", "out.tif", "v")
    with rasterio.open("out.tif") as file:
        assert file.transform == NORTH_UP @ Affine.translation(3, 0)


@pytest.mark.parametrize("target", ["out.nii", "out.ome.zarr"])
def test_an_affine_that_no_longer_fits_is_refused(target):
    scan = dl.open(FUNCTIONAL, labelled=True)[2:, ::-1]
    with pytest.raises(dl.StoreError, match="no affine describes"):
        dl.store(scan.drop_vars(["voxel_x", "voxel_y", "voxel_z"]), target)
    with pytest.raises(dl.StoreError, match="axes of its transform are not its dimensions"):
        dl.store(scan.rename(x="z", z="x"), target)
    assert not os.listdir()


def test_an_image_is_located_by_all_its_coordinates_or_by_none():
    axes = {"x": 10 + 2.0 * np.arange(3), "y": 20 + 3.0 * np.arange(6), "z": 30 + np.arange(8.0)}
    image = xr.DataArray(BANDS, axes)
    dl.store(image[1:, :, 5], "slice.nii")
    assert_array_equal(nibabel.load("slice.nii").affine[:3, 3], [12, 20, 35])
    dl.store(image[1:].drop_vars("x"), "lost.nii")
    header = nibabel.load("lost.nii").header
    assert (header["sform_code"], header["qform_code"], header.get_zooms()[1]) == (0, 0, 3)


def swath(name, east=15):
    corners = [(0, 0, east, 50), (0, 8, east + 1, 50.1), (6, 0, east, 49), (6, 8, east + 1.2, 49)]
    points = [GroundControlPoint(*corner, 7) for corner in corners]
    return dl.open(
        write_geotiff(name, BANDS, gcps=points, crs="EPSG:4326", transform=None), labelled=True
    )


@pytest.mark.parametrize("index", [np.s_[:, :, :], *SLICES], ids=str)
def test_control_points_follow_slices(index):
    result = total(swath("in.tif")[index])
    dl.store(result, "out.tif")
    rows, columns = np.indices(BANDS.shape)[1:][:, *index][:, 0].reshape(2, -1)
    with rasterio.open("in.tif") as given, rasterio.open("out.tif") as found:
        assert (found.gcps[1], found.gcps[0][0].z) == ("EPSG:4326", 7)
        expected = GCPTransformer(given.gcps[0]).xy(rows, columns)
        for points in (found.gcps[0], result.rio.get_gcps()):
            places = GCPTransformer(points).xy(*np.indices(found.shape).reshape(2, -1))
            assert_allclose(places, expected, 1e-12)


def test_swaths_from_two_places_are_not_combined():
    product = dl.vectorize(np.dot, signature="(band),(band)->()")
    with pytest.raises(ValueError, match="its set of control points differs"):
        product(swath("a.tif"), swath("b.tif", 16))


def clock_of(path):
    header = nibabel.load(path).header
    return header.get_zooms()[3], header.get_xyzt_units()[1], header["toffset"]


def test_the_repetition_time_is_kept():
    step, unit, start = clock_of(FUNCTIONAL)
    assert (step, unit) == (2, "sec")
    scan = dl.open(FUNCTIONAL, labelled=True)
    dl.export(FUNCTIONAL, "copy.nii")
    dl.store(dl.vectorize(np.cumsum, signature="(t)->(t)")(scan[..., 3::2]), "part.nii")
    dl.store(scan[..., [0, 1, 5]], "uneven.nii")
    assert clock_of("copy.nii") == (step, unit, start)
    assert clock_of("part.nii") == (2 * step, unit, start + 3 * step)
    assert clock_of("uneven.nii")[1] == "unknown"
    dl.export(FUNCTIONAL, "a.ome.zarr")
    image = zarr.open_group("a.ome.zarr").attrs["ome"]["multiscales"][0]
    assert image["datasets"][0]["coordinateTransformations"][0]["scale"][0] == step
    dl.export("a.ome.zarr", "back.nii")
    assert clock_of("back.nii") == (step, unit, start)


@pytest.mark.parametrize(("second", "expected"), [(2, (2, "sec")), (3, (1, "unknown"))])
def test_joined_runs_keep_a_repetition_time_that_they_share(second, expected):
    image = nibabel.load(FUNCTIONAL)
    nibabel.save(image, "run1.nii")
    image.header["pixdim"][4] = second
    nibabel.save(image, "run2.nii")
    dl.store(dl.open("run?.nii", labelled=True), "out.nii")
    assert clock_of("out.nii")[:2] == expected


def test_volumes_of_different_times_combine():
    scan, values = dl.open(FUNCTIONAL, labelled=True), nibabel.load(FUNCTIONAL).get_fdata()
    dl.store({"steps": scan[..., 1:] - scan[..., :-1]}, "a.zarr")
    dl.store({"first": scan[..., 0], "last": scan[..., -1], "all": scan}, "b.zarr")
    assert_allclose(xr.open_zarr("a.zarr").steps, np.diff(values))
    assert_array_equal(xr.open_zarr("b.zarr")["last"], values[..., -1])


def test_shifted_series_combine_and_lose_their_time():
    scan, values = dl.open(FUNCTIONAL, labelled=True), nibabel.load(FUNCTIONAL).get_fdata()
    product = dl.vectorize(np.multiply, signature="(t),(t)->(t)")
    dl.store(product(scan[..., 1:], scan[..., :-1]), "lag.nii")
    assert_allclose(nibabel.load("lag.nii").get_fdata(), values[..., 1:] * values[..., :-1])
    assert clock_of("lag.nii")[1] == "unknown"
    dl.store({"later": scan[..., 1:], "earlier": scan[..., :-1]}, "both.zarr")
    assert_array_equal(xr.open_zarr("both.zarr").later, values[..., 1:])
    dl.store(product(scan, scan), "square.nii")
    assert clock_of("square.nii") == clock_of(FUNCTIONAL)


@pytest.mark.parametrize("target", ["out.tif", "out.nc"])
@pytest.mark.parametrize("names", [{"x": "y", "y": "x"}, {"x": "i", "y": "j"}], ids=str)
@pytest.mark.parametrize("transform", [NORTH_UP, NORTH_UP @ Affine.rotation(20)], ids=["up", "20"])
def test_renaming_dimensions_does_not_move_a_map(transform, names, target):
    given = dl.open(write_geotiff("in.tif", BANDS, transform=transform), labelled=True)
    dl.store(given[:, 2:, 3:].rename(names).rename("v"), target)
    with rasterio.open(target) as file:
        assert file.transform.almost_equals(transform @ Affine.translation(3, 2))
        assert file.shape == (4, 5)


@pytest.mark.parametrize(("x", "y"), [("col", "row"), ("easting", "northing"), ("lon", "lat")])
def test_a_file_with_only_a_transform_keeps_it_under_other_names(x, y):
    given = rioxarray.open_rasterio(write_geotiff("in.tif", BANDS), parse_coordinates=False)
    given.rename("v").rename(x=x, y=y).to_netcdf("in.nc")
    dl.store(total(dl.open("in.nc", "v", labelled=True)[:, 2:, 3:]), "out.tif")
    with rasterio.open("out.tif") as file:
        assert file.transform == NORTH_UP @ Affine.translation(3, 2)
        assert_array_equal(file.read(1), BANDS[:, 2:, 3:].sum(axis=0))


@pytest.mark.parametrize("width", [8, 80])
def test_coordinates_in_kilometres_locate_a_map_in_metres(width):
    part = dl.open(write_geotiff("in.tif", np.ones((3, 6, width))), labelled=True)[:, 2:, 3:]
    in_km = {dim: (dim, part[dim].values / 1000, {"units": "km"}) for dim in "xy"}
    dl.store(part.assign_coords(in_km), "out.tif")
    with rasterio.open("out.tif") as file:
        assert file.transform.almost_equals(NORTH_UP @ Affine.translation(3, 2))
    all_in_km = part.assign_coords(in_km).rio.write_transform(Affine.scale(1e-3) @ NORTH_UP)
    dl.store(all_in_km, "both.tif")
    with rasterio.open("both.tif") as file:
        assert file.transform.almost_equals(NORTH_UP @ Affine.translation(3, 2))
