"""`where` selects the matrices that are computed."""

import inspect

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr

import distlin as dl
from distlin import Status
from distlin._ops.registry import FUNCTIONS, OPERATIONS
from tests.ops.cases import ONE_EACH, can_fail, each
from tests.ops.checks import assert_blank, assert_same_bits, computed, computing_forbidden, pick

RNG = np.random.default_rng(0)
STACK = RNG.normal(size=(6, 10, 3, 3)) + 4 * np.eye(3)
HALF = RNG.random((6, 10)) < 0.5


def assert_masked(results, selected, expected):
    *outputs, status = map(np.asarray, results)
    selected = np.broadcast_to(selected, status.shape)
    np.testing.assert_array_equal(status, np.where(selected, 0, 8).astype("u1"), strict=True)
    assert_blank(pick(outputs, ~selected))
    np.testing.assert_allclose(outputs[0][selected], expected[selected], atol=1e-12)


def test_every_operation_that_can_fail_takes_it():
    for name, op in OPERATIONS.items():
        takes_it = "where" in inspect.signature(FUNCTIONS[name]).parameters
        assert takes_it == (op.can_fail and not op.is_operator), name


@pytest.mark.slow
@each(ONE_EACH, where=can_fail)
def test_selected_matrices_keep_their_bits_and_the_rest_may_hold_anything(case):
    clean = case.inputs([2, 100])
    whole = case.run(*clean)
    for share in (0, 0.02, 0.98):
        selected = np.random.default_rng(1).random((2, 100)) < share
        inputs = [array.copy() for array in clean]
        inputs[0][~selected] = np.inf
        case.run(*inputs, where=selected)
        *results, status = case.run(*inputs, where=selected, return_status=True)
        np.testing.assert_array_equal(status, np.where(selected, Status.OK, Status.SKIPPED))
        assert_blank(pick(results, ~selected))
        assert_same_bits(pick(results, selected), pick(whole, selected))


@pytest.mark.parametrize("gathers", [False, True])
def test_blanks_of_every_dtype_whether_or_not_matrices_are_gathered(monkeypatch, engine, gathers):
    for module in ("driver", "prepared"):
        monkeypatch.setattr(f"distlin._engines.{module}.most_to_gather", lambda *_: gathers * 1e9)
    function = dl.vectorize(
        lambda a: (np.linalg.inv(a), a * 1j, a > 0, abs(a[0]).astype("u2"), a.argmax()),
        signature="(n,n)->(n,n),(n,n),(n,n),(n),()",
    )
    # Whole vectors are skipped at the start. A broadcast input still has a mask of its own.
    selected = (np.arange(300) > 100) & (RNG.random((2, 300)) < 0.6)
    a = np.tile(STACK.reshape(-1, 3, 3), (5, 1, 1))
    a[[50, 299]], selected[:, 299] = 0, [True, False]
    a = np.broadcast_to(a, (2, 300, 3, 3))
    *whole, statuses = function(a, return_status=True)
    *results, status = function(a, where=selected, return_status=True)
    np.testing.assert_array_equal(status, np.where(selected, statuses, Status.SKIPPED))
    assert_same_bits(pick(results, selected), pick(whole, selected))
    for result, blank in zip(results, [np.nan, complex(np.nan, np.nan), 0, 65535, -1], strict=True):
        assert_same_bits(result[~selected], np.full_like(result[~selected], blank))


@pytest.mark.parametrize("share", [0.05, 0.95])
def test_a_selected_failure_keeps_its_status_and_its_index(engine, share):
    a, selected = np.tile(STACK, (1000, 1, 1, 1)), RNG.random((6000, 10)) < share
    a[~selected] = a[5990, 3] = 0
    selected[5990, 3] = True
    with pytest.raises(dl.MatrixError) as raised:
        dl.inv(a, where=selected)
    assert (raised.value.index, raised.value.status) == ((5990, 3), Status.SINGULAR)
    inverse, status = dl.inv(a, where=selected, return_status=True)
    assert np.argwhere(status == Status.SINGULAR).tolist() == [[5990, 3]]
    np.testing.assert_array_equal(np.isnan(inverse).all(axis=(2, 3)), status != 0)


MASKS = {
    "booleans": (HALF, HALF),
    "integers": (np.where(HALF, -256, 0), HALF),
    "floats": (np.float32(HALF), HALF),
    "floats with NaN": (np.where(HALF, STACK[..., 0, 1], np.nan), HALF),
    "a last axis of one": (HALF[..., None], HALF),
    "a row": (HALF[0].tolist(), HALF[0]),
    "a column": (HALF[:, :1], HALF[:, :1]),
    "true": (True, True),
    "zero": (0, False),
    "with gaps": (np.ma.array(np.ones((6, 10), int), mask=~HALF), HALF),
}


@pytest.mark.parametrize(("where", "selected"), MASKS.values(), ids=MASKS)
def test_kinds_of_mask_eager_and_lazy(where, selected):
    expected, lazy = np.linalg.inv(STACK), da.from_array(STACK, (2, 3, 3, 3))
    assert_masked(dl.inv(STACK, where=where, return_status=True), selected, expected)
    lazy_mask = da.from_array(np.asanyarray(where), 4)
    for a, mask in [(lazy, where), (lazy, lazy_mask), (STACK, lazy_mask)]:
        with computing_forbidden():
            results = dl.inv(a, where=mask, return_status=True)
        assert_masked(computed(results), selected, expected)
    assert dl.inv(lazy, where=lazy_mask).chunks == lazy.chunks


def test_one_matrix_and_none():
    assert dl.det(np.zeros((2, 2)), where=True) == 0
    assert dl.inv(np.zeros((2, 2)), where=False, return_status=True).status == Status.SKIPPED
    assert dl.inv(np.zeros((0, 2, 2)), where=np.zeros(0, bool)).shape == (0, 2, 2)


@pytest.mark.parametrize("shared", [np.s_[0, 0], np.s_[:, :1], np.s_[0], np.s_[::-1]])
def test_inputs_that_broadcast(engine, shared):
    a, b, few = STACK[shared], STACK[..., :1], np.arange(60).reshape(6, 10) % 29 == 7
    for selected in (few, ~few):
        results = dl.solve(a, b, where=selected, return_status=True)
        assert_masked(results, selected, np.linalg.solve(a, b))


def test_chunks_of_unknown_size():
    lazy, kept = da.from_array(STACK[0], (4, 3, 3)), da.from_array(np.arange(10) != 5, 4)
    results = dl.inv(lazy[kept], where=da.from_array(HALF[0], 4)[kept], return_status=True)
    assert_masked(computed(results), np.delete(HALF[0], 5), np.linalg.inv(STACK[0, kept]))


def test_masks_that_do_not_fit():
    with pytest.raises(TypeError, match="inv: where has dtype complex128, but needs booleans"):
        dl.inv(STACK, where=np.ones((6, 10), complex))
    for shape in [(6,), (6, 10, 2), (10, 6, 1), (2, 6, 10), (6, 10, 3, 3)]:
        with pytest.raises(dl.ShapeError, match=r"broadcasts to the batch \(6, 10\)"):
            dl.inv(da.from_array(STACK), where=np.ones(shape, bool))
    with pytest.raises(dl.ShapeError, match=r"where has shape \(6, 10\)"):
        dl.inv(STACK[:1], where=HALF)
    with pytest.raises(TypeError, match=r"dl\.open opens a store"):
        dl.inv(STACK, where="mask.zarr")


def test_a_labelled_mask_is_matched_by_name():
    a = xr.DataArray(STACK, dims=("y", "x", "i", "j"), coords={"x": np.arange(10)})
    mask, expected = xr.DataArray(HALF.T, dims=("x", "y")), np.linalg.inv(STACK)
    for given, selected in [
        (mask, HALF),
        (mask.chunk(), HALF),
        (mask[0], HALF[:, :1]),
        (HALF, HALF),
    ]:
        results = dl.inv(a, where=given, return_status=True)
        assert results.status.dims == ("y", "x")
        assert_masked(results, selected, expected)
    with pytest.raises(dl.ShapeError, match=r"needs only those of the batch \('y', 'x'\)"):
        dl.inv(a, where=mask.rename(x="i"))
    with pytest.raises(ValueError, match="coordinate 'x' of where differs"):
        dl.inv(a, where=mask.assign_coords(x=np.arange(10) + 1))


@pytest.mark.parametrize("is_lazy", [False, True])
def test_a_block_with_nothing_selected_is_not_read(tmp_path, is_lazy):
    path, selected = tmp_path / "a.zarr", HALF & (np.arange(6) != 1)[:, None]
    zarr.create_array(path, data=STACK, chunks=(1, 10, 3, 3))
    (path / "c/1/0/0/0").write_bytes(b"damaged")
    with dask.config.set({"distlin.block-size": 1000}):
        a, mask = dl.open(path), da.from_array(selected) if is_lazy else selected
        results = dl.inv(dl.inv(a, where=mask), where=mask, return_status=True)
        assert_masked(dask.compute(*results), selected, STACK)
        with pytest.raises(dl.StoreError):
            dl.inv(a, where=~mask).compute()


@pytest.mark.parametrize("keywords", [{"return_status": True}, {"on_error": "nan"}])
def test_a_stored_job_counts_no_skipped_matrix_as_failed(tmp_path, keywords):
    a = np.where(HALF[..., None, None], STACK, np.nan)
    a[tuple(np.argwhere(HALF)[3])] = 0
    lazy = da.from_array(a, (2, 5, 3, 3))
    report = dl.store(dl.inv(lazy, where=HALF, **keywords), tmp_path / "out")
    assert report.failures == {Status.SINGULAR: 1}
    assert_same_bits(dl.open(tmp_path / "out").compute(), dl.inv(a, on_error="nan"))
    for other in (None, ~HALF):
        with pytest.raises(dl.StoreError):
            dl.store(dl.inv(lazy, where=other, **keywords), tmp_path / "out", resume=True)


def test_a_mask_is_not_taken_for_an_optional_input(tmp_path):
    design, y, ones = STACK[0, :3, :, :2], da.from_array(STACK[1, :3, 0]), np.ones(3, int)
    dl.store(dl.regress(design, y, ones).coef, tmp_path / "out")
    with pytest.raises(dl.StoreError):
        dl.store(dl.regress(design, y, where=ones).coef, tmp_path / "out", resume=True)


@pytest.mark.parametrize("selected", [HALF, np.arange(10) == 3])
def test_a_vectorized_function(engine, selected):
    offset = np.eye(3)
    function = dl.vectorize(lambda a, b: np.linalg.inv(a + offset) @ b, signature="(n,n),(n)->(n)")
    a, b = np.where(selected[..., None, None], STACK, -offset), np.arange(3.0)
    results = function(a, b, where=selected, return_status=True)
    assert_masked(results, selected, np.linalg.inv(STACK + offset) @ b)


@pytest.mark.parametrize("invert", [dl.inv, dl.vectorize(np.linalg.inv, signature="(n,n)->(n,n)")])
def test_a_traced_mask_inside_a_function(engine, invert):
    @dl.vectorize(signature="(n,n)->(n,n),()")
    def unless_empty(a):
        is_used = a.any()
        return invert(a, where=is_used), invert(a, where=is_used, return_status=True).status

    a = np.stack([2 * np.eye(3), np.zeros((3, 3)), np.ones((3, 3))])
    inverse, inner, status = unless_empty(a, return_status=True)
    assert status.tolist() == [Status.OK, Status.OK, Status.SINGULAR]
    assert inner[:2].tolist() == [Status.OK, Status.SKIPPED]
    np.testing.assert_array_equal(inverse[0], np.eye(3) / 2)
    assert_blank(inverse[1:])


def test_a_mask_of_floats_with_a_last_axis_of_one_in_other_forms(engine):
    mask, expected = (
        np.where(HALF, 1, np.where(STACK[..., 0, 1] > 0, np.nan, 0))[..., None],
        np.linalg.inv(STACK),
    )
    inner = dl.vectorize(
        lambda a, mask: dl.inv(a, where=mask, return_status=True), signature="(n,n),(1)->(n,n),()"
    )
    assert_masked(inner(STACK, mask), HALF, expected)
    assert_masked(dl.inv(STACK, where=zarr.array(mask), return_status=True), HALF, expected)
    assert_masked(dl.linalg.matrix_power(STACK, 1, where=mask, return_status=True), HALF, STACK)
    a = xr.DataArray(STACK, dims=("y", "x", "i", "t"))
    for where in (mask, xr.DataArray(mask, {"t": [0]}, ("y", "x", "t")).T.chunk()):
        assert_masked(dl.inv(a, where=where, return_status=True), HALF, expected)


def test_skipped_is_no_status_to_fail_with():
    with pytest.raises(ValueError, match="require: status is"):
        dl.require(True, Status.SKIPPED)
