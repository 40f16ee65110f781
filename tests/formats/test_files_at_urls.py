"""A file at a URL reads as it does from a disk. The servers are on loopback."""

import itertools
import os
import pickle

import h5py
import netCDF4
import numpy as np
import pytest
import rasterio
import s3fs
import tifffile
import xarray as xr
from moto.server import create_backend_app
from numpy.testing import assert_array_equal

import distlin as dl
from distlin._cli import main
from tests.formats.files import IRIS, assert_same, write_geotiff, write_netcdf
from tests.storage.servers import serving, static_files

VALUES = np.random.default_rng(0).integers(0, 30_000, (3, 200, 300)).astype("i2")
TILES = {"tiled": True, "blockxsize": 64, "blockysize": 64, "compress": "deflate"}


@pytest.fixture
def web(tmp_path):
    with serving(static_files(tmp_path)) as server:
        server.url = f"http://{server.address}"
        yield server


def assert_as_from_disk(web, path, name=None):
    found = dl.open(f"{web.url}/{path}?token=secret", name, labelled=True)
    xr.testing.assert_identical(
        pickle.loads(pickle.dumps(found)), dl.open(path, name, labelled=True)
    )
    assert {query for *_, query in web.requests} == {"token=secret"}


def masked_geotiff(path):
    write_geotiff(path, VALUES, **TILES)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), rasterio.open(path, "r+") as file:
        file.write_mask(VALUES[0] > 999)


def short_variable_in_a_group(path):
    with netCDF4.Dataset(write_netcdf(path, VALUES), "a") as file:
        group = file.createGroup("g")
        variable = group.createVariable("v", "f4", ("lat", "time"), compression="zlib")
        variable[:, :2], variable.units, variable.coordinates = VALUES[0, :, :2], "K", "name"
        group.createVariable("name", str, "time")[:] = np.array(["a", "b", "c"])


def linked_hdf5(path):
    with h5py.File("held.h5", "w") as file:
        file.create_dataset("v", data=VALUES, compression="gzip")
    with h5py.File(path, "w") as file:
        layout = h5py.VirtualLayout(VALUES.shape, "i2")
        layout[::2] = h5py.VirtualSource(os.path.abspath("held.h5"), "v", VALUES.shape)[:2]
        file.create_virtual_dataset("v", layout)


@pytest.mark.parametrize(
    ("path", "name", "write"),
    [
        ("a.tif", None, lambda path: write_geotiff(path, VALUES, driver="COG", nodata=5)),
        ("a.tif", None, masked_geotiff),
        ("a.tif", None, lambda path: tifffile.imwrite(path, VALUES[:2], compression="zlib")),
        ("a.nc", "v", lambda path: write_netcdf(path, VALUES, scale_factor=np.float32(2))),
        ("a.nc", "v", lambda path: write_netcdf(path, VALUES, format="NETCDF3_CLASSIC")),
        ("a.nc", "g/v", short_variable_in_a_group),
        ("a.h5", "v", linked_hdf5),
        ("a.npy", None, lambda path: np.save(path, VALUES)),
    ],
)
def test_each_format(web, path, name, write):
    write(path)
    assert_as_from_disk(web, path, name)
    assert dl.info(f"{web.url}/{path}")["arrays"] == dl.info(path)["arrays"] or name == "g/v"


@pytest.mark.parametrize("path", ["ostia_monthly.nc", "hybrid_height.nc", "space_weather.nc"])
def test_samples_of_iris(web, path):
    os.symlink(IRIS / path, path)
    with xr.open_dataset(path, decode_coords="all", decode_timedelta=False) as dataset:
        assert_as_from_disk(web, path, next(iter(dataset.data_vars)))


def test_a_tile_is_fetched_without_the_rest(web):
    values = np.tile(VALUES[0], (6, 6))
    write_geotiff("a.tif", values, **TILES)
    ranges = []
    web.edit = lambda environ: ranges.append(environ.get("HTTP_RANGE", "bytes=0-0")[6:].split("-"))
    assert_same(dl.open(f"{web.url}/a.tif", chunks=64)[640:704, :64], values[640:704, :64])
    assert sum(int(b) - int(a) for a, b in ranges) < os.path.getsize("a.tif") / 10


@pytest.mark.parametrize("path", ["a.tif", "a.nc"])
def test_a_refusal_a_change_and_a_resume(web, path):
    write = write_geotiff if path == "a.tif" else write_netcdf
    url = f"{web.url}/{write(path, VALUES)}?token=secret"
    opened = dl.open(url)
    web.fault = lambda method, path: 403 if method == "GET" else None
    with pytest.raises(dl.StoreError, match="403") as caught:
        opened.compute()
    assert "secret" not in str(caught.value)
    web.reset()
    dl.store(opened, "out.zarr")
    assert not dl.store(dl.open(url), "out.zarr", resume=True).blocks_computed
    write(path, VALUES + 1)
    with pytest.raises(dl.StoreError, match="not as it was"):
        opened.compute()
    assert_same(dl.open(url), VALUES + 1)
    with pytest.raises(dl.StoreError, match="cannot resume"):
        dl.store(dl.open(url), "out.zarr", resume=True)


def test_a_file_at_a_url_cannot_name_a_local_one(web, tmp_path_factory):
    local = tmp_path_factory.mktemp("private") / "raw.bin"
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("v", data=VALUES, external=[(local, 0, VALUES.nbytes)])
    with pytest.raises(dl.StoreError, match="there is no file"):
        dl.open(f"{web.url}/a.h5")


def test_a_variable_on_the_command_line(web):
    write_netcdf("a.nc", VALUES)
    assert main(["rechunk", f"{web.url}/a.nc/v?token=x", "b.zarr", "--core-axes", "time"]) == 0
    assert_same(dl.open("b.zarr"), VALUES)


def test_from_a_pattern_in_a_bucket_to_files_in_it(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with serving(create_backend_app("s3")) as server:
        options = {"key": "dummy", "secret": "dummy", "endpoint_url": f"http://{server.address}"}
        options["config_kwargs"] = {"proxies": {}}
        (bucket := s3fs.S3FileSystem(**options)).mkdir("scenes")
        for year, values in enumerate(VALUES, 2020):
            bucket.put(write_geotiff(f"{year}.tif", values, **TILES), f"scenes/{year}.tif")
        found = dl.open("s3://scenes/*.tif", time="%Y", labelled=True, storage_options=options)
        assert_same(found, VALUES)
        assert_array_equal(found.time.dt.year, [2020, 2021, 2022])

        for name, factor in itertools.product(("out.nc", "out.ome.zarr"), (1, 2)):
            url = f"s3://scenes/maps/{name}"
            dl.store(found // factor, url, overwrite=True, storage_options=options)
            assert_same(dl.open(url, storage_options=options), VALUES // factor)
        assert bucket.ls("scenes/maps", refresh=True) == [
            "scenes/maps/out.nc",
            "scenes/maps/out.ome.zarr",
        ]
