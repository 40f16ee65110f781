"""Files with no coordinate to join on are stacked, by their names or by the dates in those."""

from datetime import date
from pathlib import Path

import dask
import h5py
import nibabel
import numpy as np
import pytest
import tifffile
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from rasterio import Affine
from rasterio.control import GroundControlPoint

import distlin as dl
from distlin._io import grid
from distlin._io.sources.tiff import maps
from tests.formats.files import NORTH_UP, assert_same, write_geotiff, write_netcdf

VALUES = np.arange(3 * 2 * 32 * 48, dtype="i2").reshape(3, 2, 32, 48)


def write_hdf5(path, values):
    with h5py.File(path, "w") as file:
        file["v"] = values


def write_nifti(path, values, origin=0):
    nibabel.save(nibabel.Nifti1Image(values, nibabel.affines.from_matvec(np.eye(3), origin)), path)


WRITERS = {
    "npy": np.save,
    "h5": write_hdf5,
    "nc": lambda path, values: xr.DataArray(values, name="v").to_netcdf(path),
    "tif": write_geotiff,
    "tiff": tifffile.imwrite,
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_format_in_natural_order_and_by_date(suffix):
    names = [f"echo-{n}.{suffix}" for n in (1, 2, 10)]
    for name, values in zip(names, VALUES, strict=True):
        WRITERS[suffix](name, values)
    assert_same(dl.open(f"echo-*.{suffix}", chunks=(2, 1, 20, 48)), VALUES)
    assert_same(found := dl.open(names, labelled=True), VALUES)
    assert suffix in ("npy", "h5") or list(found.file) == names
    with pytest.warns(UserWarning, match="not in that of the list"):
        assert_same(dl.open(names[::-1]), VALUES)
    assert [array["shape"] for array in dl.info(f"*.{suffix}")["arrays"].values()] == [
        [3, 2, 32, 48]
    ]

    dated = dl.open(names, labelled=True, time=lambda p: date(2020, 1, 20 - int(Path(p).stem[5:])))
    assert_same(dated, VALUES[::-1])
    assert dated.dims[0] == "time"
    assert_array_equal(dated.time, np.array(["2020-01-10", "2020-01-18", "2020-01-19"], "M8[D]"))


@pytest.mark.parametrize("suffix", ["nii.gz", "hdr", "img.gz"])
def test_nifti_files_and_pairs_gain_a_last_axis_t(suffix):
    for n, values in zip((1, 2, 10), VALUES, strict=True):
        write_nifti(f"echo-{n}.{suffix}", values, origin=5 + n * 1e-4)
    assert_same(dl.open(f"echo-2.{suffix}"), VALUES[1])
    found = dl.open(f"echo-*.{suffix}", labelled=True)
    assert_same(found, np.moveaxis(VALUES, 0, -1))
    assert (found.dims, round(found.affine.matrix[3])) == (tuple("xyzt"), 5)
    write_nifti(f"echo-3.{suffix}", VALUES[0], origin=5.5)
    with pytest.raises(dl.StoreError, match=r"echo-1.* and .*echo-3.*their affine differs"):
        dl.open(f"echo-*.{suffix}")


def test_runs_of_nifti_continue_along_t():
    write_nifti("run-1.nii", VALUES[..., :5]), write_nifti("run-2.nii", VALUES[..., 5:])
    assert_same(dl.open("run-?.nii"), VALUES)


def scenes(*stamps, **options):
    for stamp, values in zip(stamps, VALUES, strict=False):
        write_geotiff(f"S2_{stamp}_B4.tif", values[0], **options)


@pytest.mark.parametrize(
    ("form", "stamps", "dates"),
    [
        ("S2_%Y%m%d", ["20200131", "20200201120000"], ["2020-01-31", "2020-02-01"]),
        ("S2_%d-%m-%Y", ["9-3-2019", "01-2-2020"], ["2019-03-09", "2020-02-01"]),
        ("S2_A%Y%jT%H%z", ["A2020060T08+0200"], ["2020-02-29T06"]),
    ],
)
def test_dates_from_the_start_of_each_name(form, stamps, dates):
    scenes(*stamps)
    found = dl.open("S2_*.tif", time=form, labelled=True)
    assert found.dims == ("time", "y", "x")
    assert_same(found, VALUES[: len(dates), 0])
    assert_array_equal(found.time, np.array(dates, "M8[s]"))


@pytest.mark.parametrize(
    ("stamp", "time", "text"),
    [
        ("20201301", "S2_%Y%m%d", "20201301_B4.tif does not start with a date"),
        ("20200101T10", "S2_%Y%m%d", "the same date, 2020-01-01"),
        ("20200102", lambda path: path[-15:-7], "gives '20200101'.*needs to give a date"),
        ("20200102", lambda path: 3, "needs to give a date"),
        ("20200102", "S2_", "needs to be a format"),
    ],
)
def test_names_that_give_no_date_of_their_own(stamp, time, text):
    scenes("20200101", stamp)
    with pytest.raises((dl.StoreError, TypeError), match=text):
        dl.open("S2_*.tif", time=time)


def test_a_date_replaces_the_one_time_in_a_file():
    write_netcdf("1999.nc", VALUES[0, :1]), write_netcdf("2000.nc", VALUES[0, 1:])
    found = dl.open("*.nc", time="%Y", labelled=True)
    assert_same(found, VALUES[0])
    assert list(found.time.dt.year) == [1999, 2000]
    write_netcdf("2001.nc", VALUES[0])
    with pytest.raises(dl.StoreError, match=r"2001\.nc has 2 entries along time"):
        dl.open("*.nc", time="%Y")


@pytest.mark.parametrize(
    ("changes", "text"),
    [
        ({"transform": NORTH_UP @ Affine.translation(0.5, 0)}, "GeoTransform differs"),
        ({"transform": NORTH_UP @ Affine.scale(2)}, "GeoTransform differs"),
        ({"transform": NORTH_UP @ Affine.rotation(1)}, "coordinates"),
        ({"crs": "EPSG:32634"}, "projection differs"),
        ({"crs": None}, "projection differs"),
        ({"values": VALUES[0, :, 1:]}, "y has 32 and 31"),
        ({"values": VALUES[0, 0]}, "dimensions"),
        ({"tags": {"descriptions": ("nir", "red")}}, "band_name"),
    ],
)
def test_maps_on_different_grids_are_refused(changes, text):
    write_geotiff("a.tif", VALUES[0], {"descriptions": ("red", "nir")})
    write_geotiff("b.tif", **{"values": VALUES[0], **changes})
    with pytest.raises(dl.StoreError, match=rf"a\.tif and .*b\.tif.*{text}"):
        dl.open("*.tif")


def test_swaths_with_other_control_points_are_refused():
    for name, east in (("a1", 15), ("a2", 15), ("b", 16)):
        corners = [(0, 0, east, 50), (0, 48, east + 1, 50), (32, 0, east, 49)]
        points = [GroundControlPoint(*corner) for corner in corners]
        write_geotiff(f"{name}.tif", VALUES[0], gcps=points, crs="EPSG:4326", transform=None)
    assert_array_equal(dl.open("a?.tif"), VALUES[[0, 0]])
    with pytest.raises(dl.StoreError, match="their set of control points differs"):
        dl.open("*.tif")


def test_rounding_packing_and_names_of_bands_may_differ():
    write_geotiff("a.tif", VALUES[0], {"descriptions": ("0101_red", "0101_nir")}, nodata=0)
    tags = {"descriptions": ("0102_red", "0102_nir"), "scales": (2, 2)}
    write_geotiff("b.tif", VALUES[1], tags, transform=NORTH_UP @ Affine.translation(1e-6, 0))
    found = dl.open("*.tif", labelled=True)
    assert_array_equal(found, [np.where(VALUES[0], VALUES[0], np.nan), 2 * VALUES[1]])
    assert found.x[0] == 500_005


def test_two_formats_and_two_shapes_are_refused():
    np.save("a.npy", VALUES), np.save("b.npy", VALUES[1:]), write_geotiff("a.tif", VALUES[0])
    for pattern, text in {"a.*": "of two formats", "*.npy": "unequal grids: the shapes"}.items():
        with pytest.raises(dl.StoreError, match=text):
            dl.open(pattern)


def test_a_block_of_series_does_not_grow_with_the_files():
    image = np.tile(VALUES[0, 0], (5, 3))
    for day in range(40):
        write_geotiff(f"{day}.tif", image + day, tiled=True, blockxsize=128, blockysize=128)
    with dask.config.set({"distlin.block-size": "32KiB"}):
        for count in (4, 40):
            series = dl.open([f"{day}.tif" for day in range(count)], core_axes="file")
            assert 2**16 < series.blocks[0, 0].nbytes <= 2**17
    assert_array_equal(series[:20, :20], image[:20, :20, None] + np.arange(40))


@pytest.mark.parametrize("change", [lambda a: a, lambda a: (a * 2).where(a >= 0)[:-1] / 2])
def test_a_job_on_series_decodes_each_tile_once(change, monkeypatch):
    image = np.tile(VALUES[0, 0], (4, 8))
    for day in range(4):
        write_geotiff(f"{day}.tif", image + day, tiled=True, blockxsize=64, blockysize=64)
    decoded, read = [], maps.read_part

    def counted(page, starts, sizes, part, out):
        decoded.extend(grid.pieces(part[2:4], (64, 64)))
        read(page, starts, sizes, part, out)

    monkeypatch.setattr(maps, "read_part", counted)
    cube = change(dl.open("*.tif", labelled=True))
    report = dl.store(dl.regress(np.vander(range(len(cube)), 2), cube, dims="file"), "fit.zarr")
    assert_allclose(dl.open("fit.zarr", "coef")[..., 1], image, atol=1e-9)
    assert report.blocks_total > 1
    assert len(decoded) == 4 * 12


def test_a_pattern_that_is_opened_again_sees_a_new_sidecar():
    for name in ("a", "b"):
        write_geotiff(f"{name}.tif", VALUES[0, 0])
    assert_array_equal(dl.open("*.tif")[1], VALUES[0, 0])
    band = '<PAMRasterBand band="1"><Scale>10</Scale></PAMRasterBand>'
    Path("b.tif.aux.xml").write_text(f"<PAMDataset>{band}</PAMDataset>")
    assert_array_equal(dl.open("*.tif")[1], 10 * VALUES[0, 0])


def test_a_band_that_has_another_place_in_one_file_is_refused():
    write_geotiff("a.tif", VALUES[0], {"descriptions": ("red", "nir")})
    write_geotiff("b.tif", VALUES[1], {"descriptions": ("nir", "swir")})
    with pytest.raises(dl.StoreError, match=r"a\.tif and .*b\.tif.*nir is another band"):
        dl.open("*.tif")


def test_a_copy_of_dated_npy_files_keeps_their_dates():
    for day, values in enumerate(VALUES, 1):
        np.save(f"2020010{day}.npy", values)
    dl.rechunk("*.npy", "copy.zarr", "time", time="%Y%m%d")
    assert dl.open("copy.zarr", labelled=True).time.dt.day.values.tolist() == [1, 2, 3]


@pytest.mark.parametrize(("name", "form"), [("202011_month", "%Y%m%d"), ("A2021366", "A%Y%j")])
def test_a_name_that_only_resembles_a_date_is_refused(name, form):
    np.save(name, VALUES[0])
    with pytest.raises(dl.StoreError, match="does not start with a date"):
        dl.open("*.npy", time=form)


@pytest.mark.parametrize("latitudes", [(1, None, 2), (None, 1, 2)])
def test_grids_are_compared_though_one_file_lacks_the_coordinate(latitudes):
    for day, lat in enumerate(latitudes):
        labels = {"time": [day]} | ({"lat": ("x", [lat])} if lat else {})
        xr.DataArray([[0]], labels, ("time", "x"), "v").to_netcdf(f"{day}.nc")
    with pytest.raises(dl.StoreError, match=r"2\.nc, which have unequal grids: they differ in lat"):
        dl.open("*.nc")
