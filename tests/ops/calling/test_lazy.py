"""Dask and Zarr inputs: chunks, unknown sizes, failures, names and settings."""

import pickle

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from dask.utils import key_split

import distlin as dl
from tests.ops.cases import ONE_EACH, each
from tests.ops.checks import assert_close, assert_same_bits, computed, computing_forbidden
from tests.ops.matrices import Draw


def stack(*batch):
    return Draw(batch, 3, 3, "float64").definite()


def filtered(array, keep, chunks=4):
    """A lazy array whose first axis has unknown chunk sizes."""
    return da.from_array(array, (chunks, *[2] * (array.ndim - 1)))[da.from_array(keep, chunks)]


@each(ONE_EACH)
def test_zarr_inputs(case, tmp_path):
    inputs = case.inputs([5])
    stored = [
        zarr.create_array(tmp_path / f"{i}.zarr", data=array, chunks=(2 + i, *array.shape[1:-1], 2))
        for i, array in enumerate(inputs)
    ]
    with computing_forbidden():
        results = case.run(*stored)
    assert_same_bits(computed(results), case.run(*inputs))


@each(ONE_EACH)
def test_unknown_batch_sizes(case):
    inputs, keep = case.inputs([12]), np.array([1, 0, 1, 1, 0, 0, 0, 0, 0, 1, 0, 0], bool)
    with computing_forbidden():
        results = case.run(*(filtered(array, keep) for array in inputs))
    assert_same_bits(computed(results), case.run(*(array[keep] for array in inputs)))


@each(ONE_EACH)
def test_results_pickle_and_tasks_bear_the_operations_name(case):
    inputs = case.inputs([4])
    lazy = [da.from_array(array, (2, *array.shape[1:])) for array in inputs]
    results, expected = case.run(*lazy), case.run(*inputs)
    assert_same_bits(computed(pickle.loads(pickle.dumps(results))), expected)
    assert type(pickle.loads(pickle.dumps(expected))) is type(expected)
    added = set(results[0].dask) - {key for array in lazy for key in array.dask}
    assert all(key_split(key).startswith(case.name) for key in added)


def test_a_shared_matrix_with_unknown_batch_sizes():
    a, b, keep = stack(), np.ones((8, 3, 2)), np.arange(8) % 3 == 0
    for shared in (a, a[None], da.from_array(a[None], 2)):
        (x,) = computed(dl.solve(shared, filtered(b, keep)))
        assert_close(x, np.linalg.solve(a, b[keep]), 1e-14)


def test_unknown_sizes_need_as_many_blocks():
    keep = np.ones(8, bool)
    with pytest.raises(dl.ShapeError, match=r"has \d blocks.*compute_chunk_sizes"):
        dl.solve(filtered(stack(8), keep), filtered(np.ones((8, 3, 2)), keep, chunks=2))


def test_a_block_of_one_row_is_not_broadcast():
    a, b = filtered(stack(4), np.ones(4, bool)), filtered(np.ones((4, 3, 2)), np.arange(4) == 0)
    with pytest.raises(dl.ShapeError, match=r"a block of b has shape \(1, 3, 2\).*length 4"):
        dl.solve(a, b).compute()


def test_core_lengths_must_be_known():
    with pytest.raises(dl.ShapeError, match=r"svd: a has shape \(None, 3\).*compute_chunk_sizes"):
        dl.svd(filtered(np.ones((8, 3)), np.ones(8, bool)))


@pytest.mark.parametrize("cut", [np.s_[:, :2, :2], np.s_[:3], np.s_[:1], np.s_[0]])
def test_a_block_that_is_not_as_declared(cut):
    liar = da.from_array(stack(4)).map_blocks(lambda block: block[cut], dtype=float, meta=stack(0))
    with pytest.raises(dl.ShapeError, match="inv: a block of a has shape"):
        dl.inv(liar).compute()


@pytest.mark.parametrize("chunks", [(0, 1), (1, 0), (0, 1, 0)])
def test_empty_chunks_on_an_axis_of_length_one(chunks):
    a = stack(1, 2)
    assert_same_bits(computed(dl.inv(da.from_array(a, (chunks, 1, 3, 3)))), dl.inv(a))


def test_empty_matrices_in_empty_chunks():
    a = da.from_array(np.zeros((0, 0, 0)), ((0, 0), (0, 0), (0,)))
    assert_same_bits(computed(dl.inv(a)), np.zeros((0, 0, 0)))


def test_the_index_of_a_failure_is_into_the_whole_batch(engine):
    a, b = stack(7), np.ones((4, 1, 3, 2))
    b[3] = np.nan
    x = dl.solve(da.from_array(a, (3, 2, 2)), da.from_array(b, 2))
    with pytest.raises(dl.MatrixError) as caught:
        x[:, 6].compute()
    assert caught.value.index == (3, 6)


def test_the_index_is_none_when_sizes_are_unknown():
    with pytest.raises(dl.MatrixError, match="inv: a matrix is singular") as caught:
        dl.inv(filtered(np.zeros((8, 3, 3)), np.ones(8, bool))).compute()
    assert caught.value.index is None


def test_status_describes_the_last_operation_only():
    a = da.from_array(np.stack([np.eye(3), -np.eye(3)]))
    status = dl.inv(dl.cholesky(a, on_error="nan"), return_status=True).status
    assert_same_bits(status.compute(), np.uint8([0, dl.Status.NON_FINITE_INPUT]))


def test_names_differ_exactly_when_the_work_does():
    a, b = da.from_array(stack(4)), np.ones((3, 2))
    assert dl.solve(a, b).name == dl.solve(a, b.copy()).name
    with dask.config.set({"distlin.engine": "lapack"}):
        on_lapack = dl.solve(a, b)
    results = [
        on_lapack,
        dl.solve(a, b),
        dl.solve(a, 2 * b),
        dl.solve(a, b.view("int64")),
        dl.solve(a, b, adjoint=True),
        dl.solve(a, b, on_error="nan"),
        dl.solve_triangular(a, b),
        dl.matmul(a, np.broadcast_to(np.arange(3.0), (3, 3))),
        dl.matmul(a, np.broadcast_to(np.arange(3.0)[:, None], (3, 3))),
    ]
    assert len({result.name for result in results}) == len(results)


def test_a_numpy_input_is_taken_as_it_was_when_the_graph_was_built():
    b = np.ones((3, 2))
    x = dl.solve(da.eye(3), b)
    b[...] = 7
    assert_same_bits(x.compute(), np.ones((3, 2)))


def test_settings_are_read_when_the_graph_is_built():
    a = stack(4)
    inverse = dl.inv(da.from_array(a))
    expected = dl.inv(a)
    with dask.config.set({"distlin.engine": "nonsense", "distlin.block-size": "nonsense"}):
        assert_same_bits(inverse.compute(), expected)


def test_the_callers_chunks_are_kept():
    a = da.ones((10, 7, 3, 3), chunks=((4, 1, 5), 3, 2, 1))
    assert dl.inv(a).chunks == ((4, 1, 5), (3, 3, 1), (3,), (3,))


def test_one_task_a_block_serves_all_outputs():
    a = da.from_array(stack(8), (2, 3, 3))
    results = dl.eigh(a, return_status=True)
    tasks = {key for result in results for key in result.dask} - set(a.dask)
    assert len(tasks) == 4 * (1 + len(results))
