"""Slow matrices of an `iterate` are put off and packed together, which must change no result."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import distlin as dl
from distlin._engines.lanes.cpu import launch
from tests.vectorize.comparing import ENGINES, on

RNG = np.random.default_rng(0)
EXPONENTS = RNG.choice([1, 40, 200, 900], (30, 50), p=[0.85, 0.1, 0.04, 0.01])


@dl.vectorize(signature="(n),()->(),(n)")
def halvings(x, limit):
    def halve(state):
        return (state[0] + 1, state[1] / 2), state[1].max() <= 2 * limit

    return dl.iterate(halve, (0, x), max_steps=500)


@pytest.mark.parametrize("layout", ["packed", "lanes", "scattered", "masked"])
def test_rounds_change_nothing(layout, monkeypatch):
    x = np.ldexp([1.0, 0.5, 0.25], EXPONENTS[..., None])
    x = {
        "lanes": np.moveaxis(np.moveaxis(x, -1, 0).copy(), 0, -1),
        "scattered": x.repeat(2, -1)[..., ::2],
    }.get(layout, x)
    where = RNG.random(EXPONENTS.shape) < 0.9 if layout == "masked" else None
    rounds, for_others = [], launch.Launch.for_others
    monkeypatch.setattr(
        launch.Launch, "for_others", lambda *given: rounds.append(1) or for_others(*given)
    )
    with on("simd"):
        count, last, status = halvings(x, 1, return_status=True, where=where)
    expected = np.where(EXPONENTS > 500, dl.Status.NO_CONVERGENCE, dl.Status.OK)
    assert_array_equal(
        status, expected if where is None else np.where(where, expected, dl.Status.SKIPPED)
    )
    assert_array_equal(count, np.where(status == 0, EXPONENTS, -1))
    assert (last[status == 0] == [1, 0.5, 0.25]).all()
    assert len(rounds) >= 2


@pytest.mark.slow
def test_rounds_keep_each_series_with_its_own_design():
    designs = RNG.normal(size=(6, 1, 30, 2))
    y = designs.sum(axis=-1) + RNG.standard_t(1, (6, 200, 30)) * (RNG.random((6, 200, 1)) < 0.1)
    with on("simd"):
        together = dl.regress(designs, y, loss="huber").coef
        apart = [dl.regress(designs, y[:, i : i + 2], loss="huber").coef for i in range(0, 200, 2)]
    assert_array_equal(together, np.concatenate(apart, axis=1))


@pytest.mark.parametrize("engine", ENGINES)
def test_a_state_that_has_stopped_changing_fails_at_once(engine):
    """With so many steps, anything else would never end."""

    def root(z):
        return dl.iterate(lambda x: ((x + z / x) / 2, abs(x * x - z) < 1e-9), z, max_steps=2**60)

    with on(engine):
        found = dl.vectorize(root, signature="()->()")([4, np.nan, 2e30, 2j], return_status=True)
    assert found.status.tolist() == [0, dl.Status.NO_CONVERGENCE, dl.Status.NO_CONVERGENCE, 0]
    with pytest.raises(dl.MatrixError, match="stopped changing"):
        root(np.nan)
