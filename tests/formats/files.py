"""Real files from packages, and small ones written by each format's own library.

The NetCDF samples are from iris-sample-data (British Crown copyright, Open Government Licence), and
the images from DIPY and NiBabel (BSD and MIT licences).
"""

from importlib.util import find_spec
from pathlib import Path

import iris_sample_data
import netCDF4
import numpy as np
import rasterio
from numpy.testing import assert_array_equal

IRIS = Path(iris_sample_data.path)
DIPY = Path(find_spec("dipy").origin).parent / "data" / "files"
NIBABEL = Path(find_spec("nibabel").origin).parent / "tests" / "data"
OSTIA = IRIS / "ostia_monthly.nc"
NORTH_UP = rasterio.Affine(10, 0, 500_000, 0, -10, 4_600_000)


def write_netcdf(path, values, times=None, *, format="NETCDF4", time=None, lat=None, **attributes):
    """The variable v(time, lat, lon), with its values stored as they are."""
    with netCDF4.Dataset(path, "w", format=format) as file:
        for dim, length in zip(("time", "lat", "lon"), (None, *values.shape[1:]), strict=True):
            file.createDimension(dim, length)
        clock = file.createVariable("time", "f8", "time")
        clock.setncatts({"units": "days since 2000-01-01", **(time or {})})
        clock[:] = np.arange(len(values)) if times is None else times
        file.createVariable("lat", "f4", "lat")[:] = (
            np.arange(values.shape[1]) if lat is None else lat
        )
        fill = attributes.pop("_FillValue", None)
        variable = file.createVariable("v", values.dtype, ("time", "lat", "lon"), fill_value=fill)
        variable.set_auto_maskandscale(False)
        variable.setncatts(attributes)
        variable[:] = values
    return str(path)


def write_geotiff(path, values, tags=None, **options):
    """Bands of 10 m pixels in UTM zone 33. `tags` are properties of rasterio's dataset."""
    values = values.reshape(-1, *values.shape[-2:])
    sizes = dict(zip(("count", "height", "width"), values.shape, strict=True))
    profile = {"driver": "GTiff", "crs": "EPSG:32633", "transform": NORTH_UP, "dtype": values.dtype}
    with rasterio.open(path, "w", **sizes, **profile | options) as file:
        file.write(values)
        for key, value in (tags or {}).items():
            setattr(file, key, value)
    return str(path)


def assert_same(found, expected):
    assert found.dtype == expected.dtype.newbyteorder("=")
    assert_array_equal(np.asarray(found), np.asarray(expected))
