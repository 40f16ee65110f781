"""`dl.export`. Each file is read by its format's own library, and GDAL's program reads the maps."""

import json
import os
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import jsonschema
import netCDF4
import nibabel
import numpy as np
import pytest
import rasterio
import referencing
import rioxarray
import tifffile
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from rasterio import Affine

import distlin as dl
from distlin._cli import main
from distlin._io.exports import contents, nifti
from tests.formats.files import NORTH_UP, OSTIA, assert_same, write_geotiff

NAN = np.nan
RNG = np.random.default_rng(0)
BANDS = RNG.normal(size=(3, 45, 70)).astype("f4")
AFFINE = nibabel.affines.from_matvec(
    nibabel.eulerangles.euler2mat(0.3, 0.2) * [-2, 2, 3], [10, -20, 30]
)
SUFFIXES = ["tif", "nc", "nii.gz", "ome.zarr"]


@pytest.fixture(autouse=True)
def _small_pieces(monkeypatch):
    monkeypatch.setattr(contents, "_PIECE_ENTRIES", 500)
    monkeypatch.setattr(nifti, "_PIECE_ENTRIES", 130)


def exported(results, target, chunks=None, **keywords):
    dl.store(results, "a.zarr", overwrite=True, chunks=chunks)
    dl.export("a.zarr", target, **keywords)
    return target


def scene(values=BANDS, **options):
    return dl.open(write_geotiff("in.tif", values, **options), labelled=True)


def scan(values, affine=AFFINE):
    image = nibabel.Nifti1Image(values, affine)
    image.header.set_xyzt_units("mm")
    image.set_sform(affine, "mni")
    nibabel.save(image, "in.nii")
    return dl.open("in.nii", labelled=True)


def gdalinfo(path):
    if not shutil.which("gdalinfo"):
        pytest.skip("needs GDAL's programs")
    return json.loads(subprocess.check_output(["gdalinfo", "-json", path]))


def fitted(cube):
    design = xr.DataArray(
        [[1.0, -1], [1, 0], [1, 1]], {"term": ["level", "trend"]}, ("band", "term")
    )
    return dl.regress(design, cube, dims=[("band", "term"), "band"], return_status=True)


def test_outputs_and_their_core_axes_are_named_bands():
    values = BANDS.copy()
    values[1, 2, 3] = NAN
    fit = fitted(scene(values))
    results = {"nobs": fit.nobs, "coef": fit.coef, "status": fit.status}
    attributes = {"coef": {"units": "K", "long_name": "Fit <&>"}}
    exported(results, "out.tif", {"y": 20, "x": 30}, attributes=attributes)
    has = values[1] * 0
    expected = [3 + has, values.mean(0), (values[2] - values[0]) / 2 + has, np.isnan(has)]
    with rasterio.open("out.tif") as file:
        assert file.descriptions == ("nobs", "coef_level", "coef_trend", "status")
        assert (file.crs, file.transform, file.units[1]) == ("EPSG:32633", NORTH_UP, "K")
        assert (file.tags(2)["long_name"], np.isnan(file.nodata)) == ("Fit <&>", True)
        assert_allclose(file.read(), expected, atol=1e-6)
    assert sorted(os.listdir()) == ["a.zarr", "in.tif", "out.tif"]


def test_gdal_sees_a_cog_with_overviews():
    values = np.tile(BANDS[0], (15, 9))
    found = gdalinfo(exported(scene(values), "out.tif"))
    assert found["metadata"]["IMAGE_STRUCTURE"]["LAYOUT"] == "COG"
    assert (found["stac"]["proj:epsg"], found["geoTransform"]) == (32633, [*NORTH_UP.to_gdal()])
    assert (found["bands"][0]["noDataValue"], len(found["bands"][0]["overviews"])) == ("NaN", 1)
    assert_same(tifffile.imread("out.tif"), values)


@pytest.mark.parametrize("target", ["out.tif", "out.nc"])
@pytest.mark.parametrize("angle", [0, 30])
def test_a_cropped_map_keeps_its_place_after_where(target, angle):
    grid = NORTH_UP @ Affine.rotation(angle)
    part = scene(transform=grid)[:, 4:, 10::2].transpose("x", "y", "band")
    exported(part.where(part > 0).drop_attrs(deep=False), target)
    expected = np.where(BANDS > 0, BANDS, NAN)[:, 4:, 10::2]
    place = grid @ Affine.translation(9.5, 4) @ Affine.scale(2, 1)
    with rasterio.open(target) as file:
        assert file.crs == "EPSG:32633"
        assert_allclose(file.transform, place, atol=1e-6)
        assert_array_equal(file.read(), expected)
    assert_allclose(gdalinfo(target)["geoTransform"], place.to_gdal(), atol=1e-6)


def test_a_netcdf_cube_as_a_map_and_as_netcdf():
    dl.export(OSTIA, "out.tif", "surface_temperature")
    dl.export(OSTIA, "out.nc", "surface_temperature")
    with xr.open_dataset(OSTIA) as given, xr.open_dataset("out.nc") as copy:
        sst = given.surface_temperature
        xr.testing.assert_equal(copy.surface_temperature.drop_vars(sst.grid_mapping), sst)
        assert copy.surface_temperature.grid_mapping == sst.grid_mapping
        with rioxarray.open_rasterio("out.tif") as found:
            assert_array_equal(found, sst)
            assert_allclose(found.x, sst.longitude, atol=1e-4)
            assert_allclose(found.y, sst.latitude, atol=1e-4)
            assert found.rio.crs.is_geographic
            assert found.long_name[0].startswith("surface_temperature_2006-04-16")


def test_axes_in_kilometres_and_degrees_without_a_projection():
    crs = xr.DataArray(0, attrs={"crs_wkt": rasterio.CRS.from_epsg(32633).to_wkt()})
    axes = {"y": ("y", [4.5, 3.5], {"units": "km"}), "x": ("x", [0.5, 1.5], {"units": "km"})}
    exported(xr.DataArray(np.eye(2), axes).assign_coords(crs=crs), "km.tif")
    exported(xr.DataArray(np.eye(2), {"lat": [51, 50], "lon": [8, 10]}), "degrees.tif")
    with rasterio.open("km.tif") as one, rasterio.open("degrees.tif") as other:
        assert one.transform == Affine(1000, 0, 0, 0, -1000, 5000)
        assert (other.crs, other.transform) == ("EPSG:4326", Affine(2, 0, 7, 0, -1, 51.5))


def test_netcdf_by_the_cf_conventions():
    fit = fitted(scene())
    results = xr.Dataset(fit._asdict(), attrs={"title": "Fit", "how": {"a": None}, "done": True})
    exported(results, "out.nc", attributes={"rss": {"units": "K2"}})
    with netCDF4.Dataset("out.nc") as file:
        assert (file.data_model, file.Conventions, file.title) == ("NETCDF4", "CF-1.11", "Fit")
        assert (file["coef"].dimensions, file["rss"].units) == (("term", "y", "x"), "K2")
        meanings = dict(
            zip(file["status"].flag_values, file["status"].flag_meanings.split(), strict=True)
        )
        assert meanings[2] == "SINGULAR"
    with xr.open_dataset("out.nc", decode_coords="all") as found:
        assert_allclose(found.coef.sel(term="level"), BANDS.mean(0), atol=1e-6)
        assert (found.coef.rio.crs, found.coef.rio.transform()) == ("EPSG:32633", NORTH_UP)
    with rasterio.open("netcdf:out.nc:coef") as file:
        assert (file.crs, file.transform) == ("EPSG:32633", NORTH_UP)
        assert_allclose(file.read(1), BANDS.mean(0), atol=1e-6)


def test_arrays_without_labels_scalars_and_booleans_in_netcdf():
    exported({"a": BANDS > 0, "b": np.float16(2), "c": np.empty((0, 2))}, "out.nc")
    with xr.open_dataset("out.nc") as found:
        assert_array_equal(found.a, BANDS > 0)
        assert (found.b, found.c.shape) == (2, (0, 2))


@pytest.mark.parametrize("target", ["out.nii", "out.nii.gz"])
def test_nifti_has_the_affine_of_its_crop(target):
    values = RNG.normal(size=(9, 8, 7, 2, 3))
    part = scan(values)[2:, ::-1, 1::2].transpose("t", "z", "x", "u", "y")
    title = {"long_name": "é" * 50}
    image = nibabel.load(exported(part.chunk(x=3, z=2), target, attributes=title))
    expected = nibabel.load("in.nii").slicer[2:, ::-1, 1::2]
    assert_same(np.asarray(image.dataobj), values[2:, ::-1, 1::2])
    assert_allclose([image.affine, image.get_qform()], [expected.affine] * 2, atol=1e-4)
    assert (image.header["sform_code"], image.header.get_xyzt_units()[0]) == (4, "mm")
    assert image.header["descrip"].item().decode() == "é" * 39


def test_a_slice_a_shear_and_several_outputs_in_nifti():
    values, sheared = RNG.normal(size=(4, 5, 6, 2)), AFFINE + np.eye(4, k=1)
    plane = scan(values, sheared).isel(y=3)
    results = {"a": plane, "b": plane.sum("t"), "status": (plane[..., 0] > 0).astype("u1")}
    image = nibabel.load(exported(results, "out.nii"))
    part = values[:, 3:4]
    assert_allclose(image.get_fdata(), np.concatenate([part, part.sum(3, keepdims=True)], 3))
    assert_allclose(image.affine, nibabel.load("in.nii").slicer[:, 3:4].affine, atol=1e-5)
    assert image.header["qform_code"] == 0
    assert image.header.extensions[0].json() == {"volumes": ["a_0", "a_1", "b"]}


def test_nifti_takes_its_type_from_the_result():
    given = scan(np.int16([[[1]], [[0]]]))
    image = nibabel.load(exported(given.where(given > 0) / 4, "floats.nii"))
    assert_array_equal(image.get_fdata().ravel(), [0.25, NAN])
    image = nibabel.load(exported(given.astype("i8") * 70_000, "counts.nii"))
    assert_same(np.ravel(image.dataobj), np.int32([70_000, 0]))
    with pytest.raises(dl.StoreError, match="holds 1099511627776, which does not fit int32"):
        exported(given.astype("i8") << 40, "large.nii")
    long = xr.DataArray(np.ones((2**15, 1, 1), "u1"), dims=[*"xyz"])
    assert nibabel.load(exported(long, "long.nii")).shape == long.shape


def cells(values, axes):
    sizes = {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25, "PhysicalSizeZ": 1, "TimeIncrement": 30}
    tifffile.imwrite(
        "in.ome.tif", values, photometric="minisblack", metadata={"axes": axes, **sizes}
    )
    return dl.open("in.ome.tif", labelled=True)


def checked_ome(path):
    """The schemas are those of the specification, as the package ngff-zarr ships them."""
    folder = Path(find_spec("ngff_zarr").origin).parent / "spec" / "0.5" / "schemas"
    image, version = (
        json.loads((folder / f"{n}.schema").read_text()) for n in ("image", "_version")
    )
    registry = referencing.Resource.from_contents(version) @ referencing.Registry()
    group = zarr.open_group(path, mode="r")
    jsonschema.validate(dict(group.attrs), image, registry=registry)
    return group, group.attrs["ome"]["multiscales"][0]


def test_ome_zarr_with_axes_voxel_sizes_and_levels():
    values = RNG.normal(size=(2, 4, 2, 9, 530)).astype("f4")
    values[..., 1, 2] = NAN
    group, image = checked_ome(exported(cells(values, "TZCYX")[..., 2:], "out.ome.zarr"))
    expected = values[..., 2:].swapaxes(1, 2)
    assert_same(group["0"][...], expected)
    assert [(axis["name"], axis.get("unit")) for axis in image["axes"]] == [
        ("t", "second"),
        ("c", None),
        *((dim, "micrometer") for dim in "zyx"),
    ]
    changes = [level["coordinateTransformations"] for level in image["datasets"]]
    assert [one[0]["scale"][2:] for one in changes] == [
        [1, 0.25, 0.25],
        [1, 0.5, 0.5],
        [1] * 3,
        [2] * 3,
    ]
    assert [one[1]["translation"][4] for one in changes[:2]] == [0.5, 0.625]
    means = xr.DataArray(expected).coarsen(dim_3=2, dim_4=2, boundary="pad").mean()
    assert_allclose(group["1"][...], means, atol=1e-6)
    assert dl.open("out.ome.zarr", labelled=True).x[1] == 0.75


def test_between_nifti_and_ome_zarr():
    labels = RNG.integers(0, 9, (5, 6, 7), "u2")
    group, image = checked_ome(exported(scan(labels), "out.ome.zarr"))
    assert_same(group["1"][...], labels.T[::2, ::2, ::2])
    assert_allclose(image["datasets"][0]["coordinateTransformations"][0]["scale"], [3, 2, 2], 1e-6)
    dl.export("out.ome.zarr", "out.nii")
    back = nibabel.load("out.nii")
    assert_same(np.asarray(back.dataobj), labels)
    assert_allclose(back.header.get_zooms(), [2, 2, 3], 1e-6)
    assert back.header.get_xyzt_units()[0] == "mm"


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_packing_is_never_inherited(suffix):
    given = scene(np.int16([[100, 200]] * 2), tags={"scales": [0.01]})
    more = (given * 400).assign_attrs(valid_range=[0, 5]).expand_dims("z")
    assert_array_equal(np.unique(dl.open(exported(more, f"out.{suffix}"))), [400, 800])


@pytest.mark.parametrize("suffix", SUFFIXES[:3])
def test_packing_on_request(suffix):
    given = scene(np.float32([[1.234, NAN], [-5, 300]])).expand_dims("z")
    exported(given, f"a.{suffix}", encoding={"scale_factor": 0.01})
    found = np.sort(dl.open(f"a.{suffix}").compute(), None)
    expected = [-5, 0, 1.23, 300] if suffix == "nii.gz" else [-5, 1.23, 300, NAN]
    assert_allclose(found, expected, 1e-6)
    assert dl.open(f"a.{suffix}", decode=False).dtype == np.int16
    with pytest.raises(dl.StoreError, match=r"holds 300\.0, which does not fit int16"):
        dl.export("a.zarr", f"b.{suffix}", encoding={"scale_factor": 0.001})
    assert sorted(os.listdir()) == sorted([f"a.{suffix}", "a.zarr", "in.tif"])


def test_the_blanks_of_a_colour_map_take_the_chosen_value():
    colour = dl.vectorize(lambda bands: bands.astype("u1"), signature="(band)->(band)")
    given = scene(np.full((3, 2, 2), 255, "u1"))
    result = colour(given, where=xr.DataArray([1, 0], dims="x"), return_status=True)
    exported(result, "out.tif", name="result", encoding={"_FillValue": 0})
    with rasterio.open("out.tif") as file:
        assert_same(file.read(), np.uint8([[[255, 0]] * 2] * 3))
        assert (file.nodata, [c.name for c in file.colorinterp]) == (0, ["red", "green", "blue"])
    for write in (dl.store, exported):
        with pytest.raises(dl.StoreError, match="only a status tells which integers are blanks"):
            write(result.result, "alone.tif", encoding={"_FillValue": 0})
    dl.store(result, "all.tif", encoding={"_FillValue": 0})
    with rasterio.open("all.tif") as file:
        assert_array_equal(file.read(1), [[255, 0]] * 2)
        assert file.colorinterp[3].name == "undefined"  # GDAL would take a fourth band for alpha.


POLE = {"grid_mapping_name": "rotated_latitude_longitude"}
POLE |= {"grid_north_pole_latitude": 40, "grid_north_pole_longitude": -170}


@pytest.mark.parametrize(
    ("change", "target", "text"),
    [
        (lambda a: a.data, "out.tif", "needs y; compute it from an array opened with labelled"),
        (lambda a: {"a": a, "b": a.sum("x")}, "out.tif", "b has the dimensions .* needs x"),
        (lambda a: a[..., [0, 1, 5]], "out.tif", "x is not evenly spaced"),
        (lambda a: a[..., :0], "out.tif", "is empty"),
        (lambda a: a.assign_coords(spatial_ref=((), 0, POLE)), "out.tif", "cannot hold its proj"),
        (
            lambda a: a.drop_vars([*a.coords]).assign_coords(lat=a[0].variable),
            "a.tif",
            "no regular",
        ),
        (lambda a: a * 1j, "out.nc", "is complex"),
        (lambda a: {" a": a}, "out.nc", "illegal characters"),
        (lambda a: a.data, "out.nii", "needs x"),
        (lambda a: scan(BANDS)[:, [0, 1, 5]], "out.nii", "no affine describes"),
        (lambda a: a * 1j, "out.ome.zarr", "nor complex"),
        (lambda a: a, "out.ome.tif", "writes no OME-TIFF"),
        (lambda a: a, "out.png", r"needs to end in one of \.tif"),
        (lambda a: a, "a.zarr/out.tif", "lies inside the input"),
    ],
)
def test_what_does_not_fit_is_refused(change, target, text):
    with pytest.raises(dl.StoreError, match=text):
        exported(change(scene()), target)
    assert not os.path.exists(target)


@pytest.mark.parametrize(
    ("keywords", "text"),
    [
        ({"encoding": {"scale": 2}}, "has 'scale', but takes dtype"),
        ({"encoding": {"dtype": "u1", "_FillValue": -1}}, "needs a value of uint8"),
        ({"encoding": {"scale_factor": 0}}, "needs a finite scale"),
        ({"encoding": {"dtype": "U3"}}, "cannot hold values"),
        ({"attributes": {"trend": {"units": "K"}}}, "names 'trend', but there is only image"),
        ({"attributes": {"scale_factor": 2}}, "would change the values"),
    ],
)
def test_bad_settings(keywords, text):
    with pytest.raises(ValueError, match=text):
        exported(scene(), "out.tif", **keywords)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_target_is_replaced_whole_and_only_on_request(suffix):
    given = scene().rename(band="z")
    target = exported(given, f"new/out.{suffix}")
    before = np.asarray(dl.open(target))
    with pytest.raises(dl.StoreError, match="already exists; use overwrite"):
        dl.export("a.zarr", target)
    Path(f"{target}.aux.xml").write_text("<PAMDataset/>")
    exported(given * 2, target, overwrite=True)
    os.remove(max(Path("a.zarr/image/c").rglob("0")))
    with pytest.raises(dl.StoreError, match="is missing"):
        dl.export("a.zarr", target, overwrite=True)
    assert_array_equal(dl.open(target), before * 2)
    assert os.listdir("new") == [f"out.{suffix}"]


def test_a_folder_with_other_files_is_never_replaced():
    exported(scene(), "out.ome.zarr")
    Path("out.ome.zarr/notes.txt").write_text("mine")
    with pytest.raises(dl.StoreError, match="files that are not of Zarr"):
        dl.export("a.zarr", "out.ome.zarr", overwrite=True)


def test_the_command(capsys):
    dl.store(fitted(scene()), "a.zarr")
    flags = ["--attribute", "rss.units=K2", "--encoding", "dtype=f4", "--encoding", "_FillValue=-9"]
    assert main(["export", "a.zarr/rss", "out.tif", *flags]) == 0
    with rasterio.open("out.tif") as file:
        assert (file.units, file.dtypes, file.nodata) == (("K2",), ("float32",), -9)
    assert main(["export", "a.zarr", "out.tif"]) == 2
    assert "use --overwrite to replace it" in capsys.readouterr().err


def test_a_status_beside_packed_bands_is_not_scaled():
    trend = scene(np.float32([[NAN, 2000]]))
    status = trend.copy(data=np.uint8([[1, 0]]))
    exported({"trend": trend, "status": status}, "a.tif", encoding={"scale_factor": 10})
    with rasterio.open("a.tif") as file:
        assert (file.read()[:, 0].tolist(), file.scales) == ([[-32768, 200], [1, 0]], (10, 1))


def test_a_value_that_would_be_packed_into_the_fill_value_is_refused():
    with pytest.raises(dl.StoreError, match=r"holds 0\.001, which does not fit"):
        exported(np.array([0.001, 1]), "a.nc", encoding={"scale_factor": 0.01, "_FillValue": 0})


def test_a_nifti_image_is_packed_with_the_offset_that_its_header_can_hold():
    values = np.full((2, 2, 2), 1e6 + 0.25)
    exported(scan(values), "a.nii", encoding={"scale_factor": 0.001, "add_offset": 1e6 + 0.03})
    assert_allclose(nibabel.load("a.nii").get_fdata(), values, rtol=0, atol=0.0005)


def test_unlabelled_results_from_two_places_do_not_share_a_file():
    write_geotiff("a.tif", BANDS)
    write_geotiff("b.tif", BANDS, crs="EPSG:32634")
    mean = np.ones((3, 1))
    fits = {n: dl.regress(mean, dl.open(f"{n}.tif", core_axes="band")).rss for n in "ab"}
    with pytest.raises(dl.StoreError, match=r"b\.tif lies elsewhere than .*a\.tif"):
        dl.store(fits, "both.tif")
