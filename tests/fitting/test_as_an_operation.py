"""`curve_fit` with labels, masks and stores, and inside functions. SciPy gives the answers."""

import dask.array as da
import numpy as np
import pytest
import scipy.optimize
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import distlin as dl
from tests.fitting.models import POSITIVE, START, TIMES, decay, decays
from tests.vectorize.comparing import on

NAMES = ["amplitude", "tau", "floor"]
SCAN = decays(4, 3)
EXPECTED = np.apply_along_axis(
    lambda y: scipy.optimize.curve_fit(decay, TIMES, y, START)[0], -1, SCAN
)
CUBE = xr.DataArray(SCAN, {"y": [4, 3, 2, 1], "echo": TIMES}, ("y", "x", "echo")).transpose(
    "echo", ...
)


def test_labels_name_the_parameters_and_imply_the_dimension():
    fit = dl.curve_fit(decay, CUBE.echo, CUBE, START, extras=["cov", "residuals"])
    assert fit.params.dims == ("y", "x", "parameter")
    assert fit.cov.dims[2:] == ("parameter", "parameter_2")
    assert fit.stderr.parameter.values.tolist() == fit.cov.parameter_2.values.tolist() == NAMES
    assert_array_equal(fit.residuals.echo, TIMES)
    assert_allclose(fit.params.sel(parameter="tau", y=1), EXPECTED[3, :, 1], 1e-5)
    star = dl.curve_fit(lambda t, a, *rest: decay(t, a, *rest), TIMES, CUBE, START, dims="echo")
    assert star.params.parameter.values.tolist() == ["a", "rest_0", "rest_1"]
    masked = dl.curve_fit(decay, TIMES, SCAN, START, where=CUBE[0] > 0)
    assert masked.params.parameter.values.tolist() == NAMES
    with pytest.raises(ValueError, match="coordinate 'echo'"):
        dl.curve_fit(decay, CUBE.echo.assign_coords(echo=TIMES + 1), CUBE, START)


def test_a_labelled_start_is_read_by_name():
    start = xr.DataArray(EXPECTED, {"parameter": NAMES}, ("y", "x", "parameter")).T[::-1]
    fit = dl.curve_fit(decay, TIMES, CUBE, start, dims="echo", extras=["steps"])
    assert_allclose(fit.params, EXPECTED, 1e-5)
    assert fit.steps.max() <= 2
    with pytest.raises(ValueError, match="p0 has the parameters"):
        dl.curve_fit(decay, CUBE.echo, CUBE, start.assign_coords(parameter=[*"abc"]))


def test_labelled_bounds_are_read_by_name():
    lower, upper = (
        xr.DataArray(side, {"parameter": NAMES})[::-1] for side in ([0, 0, 7], [1e4, 1e3, 7])
    )
    with on("lapack"):
        fit = dl.curve_fit(decay, TIMES, SCAN[0, 0], START, bounds=(lower, upper))
    expected = scipy.optimize.curve_fit(lambda *p: decay(*p, 7), TIMES, SCAN[0, 0], START[:2])[0]
    assert_allclose(fit.params, [*expected, 7], 1e-5)


def test_a_masked_lazy_fit_is_stored_and_resumed(tmp_path):
    brain, target = CUBE[0] > CUBE[0].median(), tmp_path / "fit.zarr"
    CUBE.rename("scan").chunk(y=1).to_zarr(tmp_path / "scan.zarr", consolidated=False)

    def fit(model=decay, bounds=POSITIVE):
        scan = dl.open(tmp_path / "scan.zarr", "scan", labelled=True)
        return dl.curve_fit(model, scan.echo, scan, START, bounds=bounds, where=brain)

    dl.store(fit(), target)
    stored = xr.open_zarr(target)
    assert stored.parameter.values.tolist() == NAMES
    assert_allclose(stored.params, np.where(brain.values[..., None], EXPECTED, np.nan), 1e-5)
    assert dl.store(fit(), target, resume=True).blocks_computed == 0
    for other in (
        fit(bounds=(1, np.inf)),
        fit(lambda t, amplitude, tau, floor: decay(t, amplitude, 2 * tau, floor)),
    ):
        with pytest.raises(dl.StoreError, match="has changed"):
            dl.store(other, target, resume=True)


def test_bits_depend_on_neither_neighbours_nor_chunks():
    y = decays(300, noise=200)
    whole = dl.curve_fit(decay, TIMES, y, START, bounds=POSITIVE, on_error="nan")
    lazy = dl.curve_fit(
        decay, TIMES, da.from_array(y[::-1], (37, 16)), START, bounds=POSITIVE, on_error="nan"
    )
    for one, other in zip(whole, da.compute(*lazy), strict=True):
        assert_array_equal(one, other[::-1])


def test_inside_a_vectorized_function(engine):
    @dl.vectorize(signature="(k,m)->(),(k)")
    def mean_rate(rows):
        fit = dl.curve_fit(decay, TIMES, rows, [rows[-1].max(), 60, 0], return_status=True)
        return np.nanmean(1 / fit.params[:, 1]), fit.status

    scan = SCAN.copy()
    scan[0, 0, 0] = np.nan
    rates, status = mean_rate(scan)
    assert_array_equal(status, dl.Status.NON_FINITE_INPUT * np.isnan(scan[..., 0]))
    assert_allclose(rates, np.mean(1 / EXPECTED[..., 1], axis=1, where=status == 0), 1e-5)


def test_a_call_like_the_last_one_sees_what_has_changed():
    x, power, upper = np.arange(1.0, 5), [1], np.array([9.0])

    def model(x, a):
        return a * x ** power[0]

    def fitted(**options):
        return dl.curve_fit(model, x, 2 * x, 1, bounds=(0, upper), **options)

    assert_allclose([fitted().params, fitted().params], 2)
    power[0] = 0
    assert_allclose(fitted().params, 5)
    upper[0] = 4
    assert_allclose(fitted().params, 4)
    assert fitted(extras=["steps"]).steps > 0
