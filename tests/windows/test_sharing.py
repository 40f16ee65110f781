"""Neighbours share their sums, with the bits that each window has alone, and without drift."""

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose

import distlin as dl
from distlin._engines import sharing
from distlin._trace.array import traced
from distlin._trace.passes import simplify, with_prologue
from distlin._trace.slicing import moving_totals, split
from distlin._trace.tracing import trace
from distlin._trace.user_code import call_traced
from tests.ops.checks import assert_same_bits
from tests.vectorize.expressions import LINES, as_function, inputs
from tests.vectorize.test_passes import interpreted, validate
from tests.windows.reference import by_numpy, total

RNG = np.random.default_rng(0)
A = RNG.normal(size=(19, 35, 3))
BANDS, ACROSS, DOWN = RNG.normal(size=3), RNG.normal(size=(5, 1)), RNG.normal(size=(7, 1, 1))


@pytest.fixture(autouse=True)
def patches(monkeypatch):
    """An item for each shared sum. The patches are small, so that these arrays have many."""
    items = []
    monkeypatch.setattr(sharing, "_FEWEST_ENTRIES", 0)
    monkeypatch.setattr(sharing, "_PATCH_BYTES", 0)
    monkeypatch.setattr(sharing, "_FEWEST_WINDOWS", 1)
    monkeypatch.setattr(sharing, "moving_totals", lambda *a: items.append(1) or moving_totals(*a))
    with dask.config.set({"distlin.engine": "simd"}):
        yield items


def centred(w):
    looks = (w - w.mean((0, 1))).reshape(-1, 3)
    return (looks.T @ looks)[0]


def around_the_centre(w):
    looks = w.reshape(-1, 3)
    return np.linalg.solve(looks.T @ looks.conj(), w[3, 2] - looks.mean(0))


def root_mean_square(w):
    square = (w * w).mean((0, 1))

    def step(y):
        return (y + square / y) / 2, (y * y - square < 1e-13).all()

    return dl.iterate(step, square + 1, max_steps=30)


SHARED = {
    "iterated": root_mean_square,
    "mean": lambda w: w.mean((0, 1)),
    "gaps": lambda w: np.nanmean(np.where(w > 1, np.nan, 0.5 * w), (0, 1)),
    "in turns": lambda w: (w[::-1] * ACROSS * BANDS).sum(1).sum(0),
    "stacked": lambda w: np.stack([w[..., 0] * w[..., 1], w.max(2), np.exp(w[..., 2])]).sum((1, 2)),
    "counts": lambda w: (w > 0).sum((0, 1)),
    "einsum": lambda w: np.einsum("yxi,yxj->ij", w, w)[1],
    "solved": around_the_centre,
}
NOT_SHARED = {
    "weights": lambda w: (w * DOWN * ACROSS).sum((0, 1)),
    "centred": centred,
    "mirrored": lambda w: (w * w[::-1, ::-1]).sum((0, 1)),
    "a part": lambda w: w[1:, 1:].sum((0, 1)),
    "repeats": lambda w: w[[0, 0, 1, 2, 3, 4, 5, 6]][:, [0, 0, 1, 2, 3, 4]].sum((0, 1)),
    "staggered": lambda w: np.stack([w[i, i % 2 : 4 + i % 2] for i in range(7)]).sum((0, 1)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", [*SHARED, *NOT_SHARED])
def test_the_values_are_numpys_and_the_bits_those_of_a_copy(patches, name):
    pyfunc = (SHARED | NOT_SHARED)[name]
    function = dl.vectorize(pyfunc, signature="(h,w,n)->(n)")
    copies = by_numpy(A, {0: 7, 1: 5}).copy()
    alone = function(copies)
    assert not patches
    assert_same_bits(function(dl.windows(A, (7, 5))), alone)
    assert bool(patches) == (name in SHARED)
    expected = np.vectorize(pyfunc, signature="(h,w,n)->(n)")(copies)
    assert_allclose(alone, expected, rtol=1e-11, atol=1e-12)


def test_chunks_steps_flips_and_masks_change_no_bit(patches):
    function = dl.vectorize(around_the_centre, signature="(y_window,x_window,n)->(n)")
    a = (A + 1j * A[::-1]).astype(np.complex64)
    w, mask = dl.windows(a, (7, 5)), RNG.random(A.shape[:2]) > 0.1
    whole = function(w)
    for result, expected in [
        (lambda: function(dl.windows(da.from_array(a, (4, 17, 1)), (7, 5))).compute(), whole),
        (lambda: function(dl.windows(a, (7, 5), step=(3, 2))), whole[::3, ::2]),
        (lambda: function(w[:, ::-1].swapaxes(0, 1)), whole[:, ::-1].swapaxes(0, 1)),
        (lambda: function(w, where=mask)[mask], whole[mask]),
    ]:
        patches.clear()
        assert_same_bits(result(), expected)
        assert patches
    assert np.isnan(function(w, where=mask)[~mask]).all()
    assert_same_bits(function(w[5, 6]), whole[5, 6])


@pytest.mark.parametrize("length", [5, 8, 13, 100])
def test_a_named_window_along_one_axis(patches, length):
    function = dl.vectorize(
        lambda w, v, s: s * (w * v).sum(), signature="(t_window),(t_window),()->()"
    )
    x, y, scale = RNG.normal(size=(3, 150))
    copies = [by_numpy(series, {0: length}).copy() for series in (x, y)]
    result = function(dl.windows(x, length), dl.windows(y, length), scale)
    assert patches
    assert_same_bits(result, function(*copies, scale))
    assert_allclose(result, scale * np.vecdot(*copies), atol=1e-13)
    assert_same_bits(function(copies[0][3], copies[1][3], scale)[3], result[3])


def test_a_huge_or_missing_value_spoils_only_the_windows_that_hold_it(patches):
    a = np.ones((60, 20))
    a[5, 5], a[30, 10] = 1e30, np.nan
    expected = by_numpy(a, {0: 7, 1: 7}).sum((2, 3))
    assert (expected == 49).sum() == a.size - 2 * 49
    assert_allclose(total(dl.windows(a, (7, 7))), expected, rtol=1e-15)
    assert patches


def test_a_failure_in_the_rest_is_that_of_its_own_window():
    a = A.copy()
    a[8:15, 20:25] = 0
    function = dl.vectorize(around_the_centre, signature="(h,w,n)->(n)")
    status = function(dl.windows(a, (7, 5)), return_status=True).status
    assert np.argwhere(status).tolist() == [[11, 22]]


def test_three_axes_and_a_core_that_starts_with_another(patches):
    a = RNG.normal(size=(2, 6, 7, 18))
    pyfunc = lambda w: (w[0] * w[1]).sum() + w[1, 2, 1, 1]  # noqa: E731
    w = np.moveaxis(dl.windows(a, {1: 5, 2: 3, 3: 3}), 0, 3)
    for signature in ("(2,a,b,c)->()", "(2,z_window,y_window,x_window)->()"):
        patches.clear()
        result = dl.vectorize(pyfunc, signature=signature)(w)
        assert_allclose(result, np.vectorize(pyfunc, signature="(n,a,b,c)->()")(w), atol=1e-13)
        assert patches


def test_a_split_of_any_expression_keeps_its_value():
    stacks, count = inputs("float64"), 0
    types = [(stack.shape[1:], stack.dtype) for stack in stacks]
    for line in (line for lines in LINES.values() for line in lines):
        function = as_function(line)
        program, captured = trace(lambda *x, f=function: [*map(traced, call_traced(f, *x))], types)
        program = with_prologue(simplify(program), tuple(range(len(stacks), len(program.inputs))))
        arrays = [*stacks, *(np.broadcast_to(c, (len(stacks[0]), *c.shape)) for c in captured)]
        for found in filter(None, (split(program, len(stacks), axis) for axis in range(3))):
            for stage in (found.first, found.rest, found.whole):
                validate(stage)
            pairs = zip(interpreted(found.whole, arrays), interpreted(program, arrays), strict=True)
            for result, expected in pairs:
                assert_allclose(result, expected, rtol=1e-12, atol=1e-13, err_msg=line)
            count += 1
    assert count > 30
