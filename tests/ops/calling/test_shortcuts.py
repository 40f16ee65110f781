"""Saved work: shortcuts are kept, views are not copied, and shared matrices are not redone."""

import sys
import tracemalloc

import dask
import numpy as np
import pytest

import distlin as dl
from distlin._engines import computing
from distlin._engines.batches import address_of
from tests.ops.cases import ONE_EACH, each
from tests.ops.checks import as_tuple, assert_close, assert_same_bits

RNG = np.random.default_rng(0)
A = RNG.normal(size=(5, 3, 3)) + 5 * np.eye(3)


@each(ONE_EACH)
def test_a_kept_shortcut_gives_the_results_of_a_new_one(case):
    """Lists take the way that keeps no shortcut."""
    runs = [case.inputs([5], seed) for seed in range(2)]
    for inputs, results in [(inputs, case.run(*inputs)) for inputs in runs]:
        assert_same_bits(results, case.run(*map(list, inputs)))


def test_a_second_call_does_little():
    calls = []
    dl.inv(A)
    previous = sys.getprofile()
    sys.setprofile(lambda frame, event, argument: calls.append(event))
    try:
        dl.inv(A)
    finally:
        sys.setprofile(previous)
    assert calls.count("call") < 30


def test_a_masked_call_keeps_its_shortcut_for_any_mask(monkeypatch):
    dl.inv(A, where=np.arange(5) < 2)
    monkeypatch.setattr("distlin._arrays.shortcuts.bind", None)
    monkeypatch.setattr("distlin._arrays.unlabelled.bind", None)
    x = dl.inv(A, where=np.arange(5) > 2)
    assert np.isnan(x[:3]).all()
    assert_close(x[3:], np.linalg.inv(A[3:]), 1e-14)


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 1])
def test_a_large_masked_call_on_one_thread(share):
    a = np.tile(A, (40_000, 1, 1))
    a[::7] = 0
    selected, is_zero = RNG.random(len(a)) < share, ~a.any(axis=(1, 2))
    with dask.config.set({"distlin.threads": 1}):
        x, status = dl.inv(a, where=selected, return_status=True)
    expected = np.where(selected, np.where(is_zero, dl.Status.SINGULAR, 0), dl.Status.SKIPPED)
    np.testing.assert_array_equal(status, expected)
    assert np.isnan(x[expected != 0]).all()
    np.testing.assert_allclose(x[expected == 0], np.linalg.inv(a[expected == 0]), atol=1e-14)


def test_a_shortcut_is_for_one_layout_and_for_any_values(engine):
    assert_close(dl.solve(A, A), np.broadcast_to(np.eye(3), A.shape), 1e-14)
    for a in (
        2 * A,
        A.mT,
        A[::-1],
        A.astype(">f8"),
        A.astype("f4"),
        np.broadcast_to(A[0], A.shape),
    ):
        assert_close(dl.solve(a, A), np.linalg.solve(a, A), 1e-6)
    unaligned = np.frombuffer(b" " + A.tobytes(), A.dtype, offset=1).reshape(A.shape)
    assert_same_bits(dl.solve(unaligned, A), dl.solve(A, A))
    singular = A * np.array([1, 1, 1, 0, 1])[:, None, None]
    with pytest.raises(dl.MatrixError, match=r"index \(3,\)"):
        dl.solve(singular, A)
    assert np.isnan(dl.solve(singular, A, on_error="nan")).sum() == 9


def test_a_kept_shortcut_hides_no_mistake_and_follows_the_settings():
    dl.inv(A, adjoint=True, return_status=True)
    with pytest.raises(TypeError, match="adjoint must be True or False"):
        dl.inv(A, adjoint=1.0, return_status=True)
    with pytest.raises(TypeError, match="return_status must be True or False"):
        dl.inv(A, adjoint=True, return_status=1)
    dl.eigvalsh(A, subset_by_index=(0, 1))
    with pytest.raises(TypeError, match="subset_by_index must be two integers"):
        dl.eigvalsh(A, subset_by_index=(0, 1.0))
    dl.sqrtm(A)
    with dask.config.set({"distlin.engine": "simd"}), pytest.raises(ValueError, match="'simd'"):
        dl.sqrtm(A)


def test_an_arrays_address_is_where_numpy_says():
    for array in (A, A[3:, ::-1], np.broadcast_to(A, (2, 5, 3, 3)), np.array(1), A[:0]):
        assert address_of(array) == array.ctypes.data


COPIED = {
    "transposed": lambda a: dl.det(a.mT),
    "components first": lambda a: dl.det(np.moveaxis(a.reshape(3, 3, -1), (0, 1), (-2, -1))),
    "with gaps": lambda a: dl.det(a.reshape(1000, -1, 3, 3)[:, 1:]),
    "integers": lambda a: dl.det(a.view("i8")),
    "half precision": lambda a: dl.det(a.view("f2")[..., 3::4], on_error="nan"),
    "another byte order": lambda a: dl.det(a.view(a.dtype.newbyteorder()), on_error="nan"),
    "masked": lambda a: dl.det(a.mT, where=np.arange(len(a), dtype="u1") < 9),
    "packed": lambda a: dl.pack_symmetric(a.mT, "lower"),
}


@pytest.mark.parametrize("call", COPIED.values(), ids=COPIED)
def test_no_input_is_copied_whole(engine, call):
    a = np.tile(A, (60_000, 1, 1))
    with dask.config.set({"distlin.threads": 1}):
        call(a[:1000])
        tracemalloc.start()
        result = call(a)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak - result.nbytes < a.nbytes / 4


def test_pieces_that_are_converted_fit_together(engine):
    a = (RNG.integers(-2, 3, (7, 9001, 3, 3)) + 9 * np.eye(3)).astype("f2").swapaxes(0, 1)[1:]
    assert_same_bits(dl.inv(a), dl.inv(np.ascontiguousarray(a, "f4")).astype("f2"))
    lower = np.tril_indices(3)
    assert_same_bits(dl.pack_symmetric(a, "lower"), a[..., *lower])


@pytest.fixture
def planes(monkeypatch):
    """The (outer, inner) of each piece that reaches a kernel, which factors `outer` matrices."""
    seen, compute = [], computing._compute_piece
    monkeypatch.setattr(
        computing, "_compute_piece", lambda *given: (seen.append(given[-1].shape), compute(*given))
    )
    return seen


@pytest.mark.parametrize("batch", [(), (4, 1), (1, 50), (4, 50)], ids=str)
def test_each_shared_matrix_is_factored_once(engine, planes, batch):
    a, b = RNG.normal(size=(*batch, 3, 3)) + 5 * np.eye(3), RNG.normal(size=(4, 50, 3, 1))
    assert_close(dl.solve(np.broadcast_to(a, (4, 50, 3, 3)), list(b)), np.linalg.solve(a, b), 1e-13)
    assert sum(outer for outer, _ in planes) == np.prod(batch)


def test_a_matrix_that_is_only_repeated_is_computed_once(engine, planes):
    a = np.stack([A[0], 0 * A[0]])[:, None]
    results = dl.inv(np.broadcast_to(a, (3, 2, 1000, 3, 3)), return_status=True)
    assert planes == [(2, 1)]
    for found, one in zip(results, as_tuple(dl.inv(a, return_status=True)), strict=True):
        assert_same_bits(found, np.broadcast_to(one, found.shape))
