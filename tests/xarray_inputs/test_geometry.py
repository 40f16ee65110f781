"""Affines, projections and GeoTransforms are compared between inputs, and follow slices."""

import sys

import nibabel
import numpy as np
import pyproj
import pytest
import rasterio
import rioxarray
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from rasterio import Affine

import distlin as dl
from distlin import Status, linalg
from distlin._cli import main

pytestmark = pytest.mark.filterwarnings("ignore:Use `@` matmul")  # inside rioxarray
RNG = np.random.default_rng(0)
OBLIQUE = np.array([[-2, 0.1, 0, 90], [0.1, 2, 0.5, -126], [0, -0.25, 3, -72], [0, 0, 0, 1]])
SCAN = nibabel.Nifti1Image(RNG.normal(size=(6, 6, 4, 3)), np.float32(OBLIQUE))
MASK = nibabel.Nifti1Image(np.float32(RNG.random((6, 6, 4)) < 0.5), SCAN.affine)
NORTH_UP = Affine(10, 0, 500_000, 0, -10, 5_000_000)
SLICES = [np.s_[2:, :], np.s_[1::2, ::3], np.s_[::-1, :], np.s_[4:0:-2, 3:4]]
MEAN = np.ones((3, 1))
total = dl.vectorize(np.sum, signature="(n)->()")
product = dl.vectorize(np.dot, signature="(n),(n)->()")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def opened(image, name="image.nii"):
    nibabel.save(image, name)
    return dl.open(name, labelled=True)


def affine_of(array):
    return np.reshape(array.affine.matrix, (4, 4))


def raster(name="map.tif", crs="EPSG:32632", transform=NORTH_UP, **keywords):
    with rasterio.open(name, "w", "GTiff", 6, 6, 3, crs, transform, "float64") as file:
        file.write(RNG.normal(size=(3, 6, 6)))
    return rioxarray.open_rasterio(name, **keywords).transpose("x", "y", "band")


def transform_of(array):
    return Affine.from_gdal(*map(float, array.spatial_ref.GeoTransform.split()))


@pytest.mark.parametrize("index", SLICES, ids=str)
def test_an_affine_follows_slices_into_results_and_stores(index):
    scan, expected = opened(SCAN), SCAN.slicer[index].affine
    result = total(scan[index])
    dl.store({"raw": scan[index], "total": result}, "out.zarr")
    stored = dl.open("out.zarr", "raw", labelled=True)
    for found in (
        result,
        xr.open_zarr("out.zarr"),
        stored,
        total(stored),
        total(scan[index] - result),
    ):
        assert_allclose(affine_of(found), expected, 1e-6)
    again = nibabel.Nifti1Image(stored.values, expected).slicer[::-1, :, 1::2].affine
    for reopened in (stored, xr.open_zarr("out.zarr").raw):
        assert_allclose(affine_of(total(reopened[::-1, :, 1::2])), again, 1e-6)
    assert_array_equal(affine_of(scan), SCAN.affine)


def test_an_affine_follows_other_ways_to_select():
    scan = opened(SCAN)
    coarse = SCAN.affine @ [[2, 0, 0, 0.5], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    stacked = total(scan[1:].stack(voxel=("x", "y", "z")), dims="t").unstack()
    for found, expected in [
        (total(scan.isel(z=2)), SCAN.slicer[:, :, 2:3].affine),
        (total(scan.rename(x="i").isel(i=[1, 3, 5])), SCAN.slicer[1::2].affine),
        (total(scan.coarsen(x=2).mean()), coarse),
        (stacked, SCAN.slicer[1:].affine),
        (linalg.matrix_power(scan[1:, :, 1:], 2), SCAN.slicer[1:, :, 1:].affine),
    ]:
        assert_allclose(affine_of(found), expected, 1e-6)


def test_what_no_transform_describes_has_none():
    scan, cube = opened(SCAN), raster()
    repeated = scan[[0, 0, 1]], scan[[2, 2]]
    for uneven in (scan[[0, 1, 3]], *repeated, scan.isel(z=2, drop=True), scan.pad(x=1)):
        assert "matrix" not in total(uneven).affine.attrs
    assert "GeoTransform" not in total(cube[[0, 1, 3]]).spatial_ref.attrs
    assert total(cube[[0, 1, 3]]).rio.crs == cube.rio.crs


@pytest.mark.parametrize(
    "transform", [NORTH_UP, NORTH_UP @ Affine.rotation(20)], ids=["up", "turned"]
)
@pytest.mark.parametrize("index", SLICES, ids=str)
def test_a_geotransform_follows_slices_into_results_and_stores(index, transform):
    cube = raster(transform=transform)
    columns, rows = (np.arange(6)[part] + 0.5 for part in index)
    dl.store(cube[index].rename("raw"), "out.zarr")
    for found in (total(cube[index]), xr.open_zarr("out.zarr")):
        for i, j in np.ndindex(len(columns), len(rows)):
            centre = transform_of(found) @ (i + 0.5, j + 0.5)
            assert_allclose(centre, transform @ (columns[i], rows[j]), 0, 1e-6)
    assert total(cube).spatial_ref.attrs == cube.spatial_ref.attrs


def test_coordinates_in_single_precision_are_evenly_spaced():
    cube = raster(transform=Affine(3.3, 0, 500_000.1, 0, -3.3, 9_000_000.1))
    cube = cube.assign_coords(x=np.float32(cube.x), y=np.float32(cube.y))
    assert transform_of(total(cube[:, 2::2])).e == -6.6


ELSEWHERE = {
    "flipped": MASK.slicer[::-1],
    "half a voxel": nibabel.Nifti1Image(MASK.dataobj, MASK.affine + np.eye(4, k=3)),
    "finer": nibabel.Nifti1Image(MASK.dataobj, MASK.affine * [1, 1, 0.9, 1]),
}


@pytest.mark.parametrize("image", ELSEWHERE.values(), ids=ELSEWHERE)
def test_a_mask_that_lies_elsewhere_is_refused(image, capsys):
    scan, mask = opened(SCAN), opened(image, "mask.nii")
    for y, where in [(scan, mask), (scan, mask > 0), (scan, mask.data), (scan.data, mask.data)]:
        with pytest.raises(ValueError, match="regress: where lies elsewhere than y, as its affine"):
            dl.regress(MEAN, y, where=where)
    with pytest.raises(ValueError, match="where lies elsewhere than x"):
        linalg.norm(scan, axis=-1, where=mask)
    np.save("mean.npy", MEAN)
    assert main(["run", "regress", "mean.npy", "image.nii", "--where=mask.nii", "-o", "out"])
    assert "where lies elsewhere than y" in capsys.readouterr().err


def test_inputs_that_were_brought_to_one_place_are_taken():
    scan, flipped = opened(SCAN), opened(MASK.slicer[::-1], "flipped.nii")
    rounded = nibabel.Nifti1Image(MASK.dataobj, None)
    rounded.set_sform(MASK.affine + np.eye(4, k=3) * 1e-4)
    for index, mask in [
        (np.s_[:], flipped[::-1]),
        (np.s_[:], opened(rounded, "rounded.nii")),
        (np.s_[2:], opened(MASK.slicer[2:], "cropped.nii")),
    ]:
        result, status = total(scan[index], where=mask, return_status=True)
        assert_array_equal(status == Status.OK, MASK.dataobj[index])
        assert_allclose(affine_of(result), SCAN.slicer[index].affine, 1e-6)
    with pytest.raises(ValueError, match="affine differs"):
        product(scan[1:], scan[:-1])
    with pytest.raises(ValueError, match="affine differs"):
        product(scan[:, :, 1], scan[:, :, 2])


def test_a_point_or_a_slice_may_be_repeated_and_leaves_no_label():
    scan, cube = opened(SCAN), raster()
    for part in (scan[3, 4, 1], scan[:, :, 2]):
        assert_array_equal(affine_of(product(part, scan)), SCAN.affine)
    with pytest.raises(ValueError, match="affine differs"):
        product(scan[::-1, :, 2], scan)
    result = product(raster("other.tif", "EPSG:32633")[2, 3], cube)
    assert result.spatial_ref.attrs == cube.spatial_ref.attrs


def test_maps_in_other_projections_or_places_are_refused():
    cube, other = raster(), raster("other.tif", "EPSG:32633")
    for given in (other, other.where(other > 0), other.rename(spatial_ref="crs")):
        with pytest.raises(ValueError, match="its projection differs"):
            product(cube, given)
    shifted = raster(
        "shifted.tif", transform=NORTH_UP @ Affine.translation(0.5, 0), parse_coordinates=False
    )
    with pytest.raises(ValueError, match="its GeoTransform differs"):
        product(cube, shifted)


def test_one_projection_may_be_spelled_in_two_ways(monkeypatch):
    cube, crs = raster(), pyproj.CRS.from_epsg(32632)

    def spelled(attributes):
        return cube.drop_vars("spatial_ref").assign_coords(crs=((), 0, attributes))

    assert product(cube, spelled({"crs_wkt": crs.to_wkt("WKT2_2019")})).rio.crs == cube.rio.crs
    monkeypatch.setitem(sys.modules, "pyproj", None)
    parameters = {key: value for key, value in crs.to_cf().items() if key != "crs_wkt"}
    assert "crs" not in product(cube, spelled(parameters)).coords
    with pytest.raises(ValueError, match="its projection differs"):
        product(cube, spelled(parameters | {"longitude_of_central_meridian": 15.0}))
