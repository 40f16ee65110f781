"""The command line reads names and masks as Python does."""

from pathlib import Path

import nibabel
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

RNG = np.random.default_rng(0)
FUNCTIONS = """
import numpy as np, distlin as dl
running = dl.vectorize(np.cumsum, signature="(time)->(time)")
unclear = dl.vectorize(np.cumsum, signature="(y)->(y)")
"""


def test_a_name_in_a_signature_means_that_dimension(distlin):
    cube = xr.DataArray(RNG.normal(size=(3, 3, 3)), dims=("time", "y", "x"), name="v")
    cube.to_zarr("cube.zarr", consolidated=False)
    Path("f.py").write_text(FUNCTIONS)
    distlin("run f.py:running cube.zarr -o time.zarr")
    assert "with --core-axes" in distlin("run f.py:unclear cube.zarr -o y.zarr", 2).err
    distlin("run f.py:unclear cube.zarr -o y.zarr --core-axes y")
    for dim in ("time", "y"):
        found = xr.open_zarr(f"{dim}.zarr").result
        assert_allclose(found.transpose(*cube.dims), cube.cumsum(dim))


@pytest.mark.parametrize("shape", [(4, 3, 2), (4, 3, 2, 1)])
def test_a_nifti_mask_of_floats(distlin, shape):
    scan, mask = RNG.normal(size=(4, 3, 2, 5)), RNG.choice([0, 1, np.nan], (4, 3, 2))
    nibabel.save(nibabel.Nifti1Image(scan, np.eye(4)), "scan.nii")
    nibabel.save(nibabel.Nifti1Image(np.float32(mask).reshape(shape), np.eye(4)), "mask.nii.gz")
    np.save("mean.npy", np.ones((5, 1)))
    distlin("run regress mean.npy scan.nii -o out.zarr --where mask.nii.gz")
    coef = xr.open_zarr("out.zarr").coef
    assert_allclose(coef[..., 0], np.where(mask == 1, scan.mean(axis=-1), np.nan))
    assert coef.affine.matrix == np.eye(4).ravel().tolist()


def test_an_inverse_exchanges_only_names_that_were_given(distlin):
    a = xr.DataArray([[1.0, 2.0], [0.0, 1.0]], {"equation": [1, 2], "unknown": [5, 6]}, name="a")
    a.to_zarr("named.zarr", consolidated=False)
    np.save("plain.npy", a)
    distlin("run inv named.zarr -o first.zarr")
    distlin("run inv plain.npy -o second.zarr")
    assert xr.open_zarr("first.zarr").result.sel(unknown=5, equation=2) == -2
    assert xr.open_zarr("second.zarr").result.isel(row=0, column=1) == -2


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_times_that_count_from_different_dates_are_compared(distlin, calendar):
    for name, first, start in (("a", 0, "2000-01-02"), ("same", 1, "2000-01-01"), ("b", 0, "2010")):
        time = "time", first + np.arange(5), {"units": f"days since {start}", "calendar": calendar}
        series = xr.DataArray(RNG.random((5, 3)), {"time": time}, ("time", "site"), "v")
        series.to_netcdf(f"{name}.nc")
    np.save("mean.npy", np.ones((5, 1)))
    command = "run regress mean.npy a.nc {0}.nc -o {0}.zarr --core-axes time"
    distlin(command.format("same"))
    assert "other values of the coordinate time" in distlin(command.format("b"), 2).err
