"""`distlin run curve_fit`."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

TIMES, RATES = np.arange(6.0), np.array([[0.2, 0.5], [1, 2]])
MODELS = """
import numpy as np

def decay(t, size, rate):
    return size * np.exp(-rate * t)

def guess(t, y):
    return y[0], np.log(y[0] / y[1])

def of_both(x, size, rate):
    return decay(x[0] - x[1], size, rate)
"""


@pytest.fixture
def run(distlin):
    cube = xr.DataArray(3 * np.exp(-TIMES[:, None, None] * RATES), dims=("time", "y", "x"))
    cube.rename("v").to_zarr("cube.zarr", consolidated=False)
    Path("m.py").write_text(MODELS)
    for name, array in {
        "t": TIMES,
        "ones": np.ones(6),
        "later": TIMES + 1,
        "start": [1, 1],
    }.items():
        np.save(name, array)
    return lambda line, *status: distlin(
        f"run curve_fit {line} -o fit.zarr --core-axes y=time", *status
    )


@pytest.mark.parametrize(
    "line",
    [
        "t.npy cube.zarr --model m.py:decay --p0 1,1",
        "t.npy cube.zarr ones.npy --model m.py:decay --p0 start.npy --lower=-inf,0 --upper 9",
        "later.npy cube.zarr --predictor ones.npy --model m.py:of_both --p0 1,1",
        "t.npy cube.zarr --model m.py:decay --p0 m.py:guess --max-steps 1",
    ],
)
def test_the_ways_to_name_a_fit(run, line):
    run(f"{line} --extras cov")
    fit = xr.open_zarr("fit.zarr")
    assert fit.cov.dims == ("y", "x", "parameter", "parameter_2")
    assert_allclose(fit.params.sel(parameter="rate"), RATES)
    assert_allclose(fit.params.sel(parameter="size"), 3)
    run(f"{line} --extras cov --resume")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--p0 1,1", "--model"),
        ("--model m.py --p0 1,1", "FILE.py:NAME"),
        ("--model m.py:other --p0 1,1", "no function other"),
        ("--model m.py:decay --p0 1,1,1", "3 parameters"),
        ("--model m.py:decay --p0 1,nan", "finite"),
        ("--model m.py:decay --p0 1,1 --lower 2 --upper 1", "no number between"),
    ],
)
def test_mistakes_are_named(run, flags, message):
    assert message in run(f"t.npy cube.zarr {flags}", 2).err
