"""One task for each block, and no kernel twice, whatever the graph."""

import pickle
import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import distlin as dl
from distlin._jobs import dry_run
from tests.storage.stores import spd, write


def graph_of(results, target="out.zarr", **options):
    graphs = []

    def spy(graph, keys, **scheduler_options):
        graphs.append(graph)
        return dask.get(graph, keys, **scheduler_options)

    with dask.config.set(scheduler=spy):
        dl.store(results, target, **options)
    (graph,) = graphs
    return graph


def assert_stored(results):
    for name, array in results.items():
        assert_array_equal(dl.open("out.zarr", name), array)


def test_a_chain_is_one_task_for_each_block(a, kernel_runs):
    b = dl.open(write("b.zarr", a[..., :2], (5, 3, 1)))
    factor = dl.cholesky(dl.open("a.zarr"))
    results = {"l": factor, "x": dl.solve_triangular(factor, b), "b": b}
    graph = graph_of(results)
    assert kernel_runs() == {"cholesky": 5, "solve_triangular": 5}
    blocks = [key for key in graph if not key[0].startswith("recipe-")]
    assert (len(blocks), len(graph)) == (5, 6)
    assert all(key[0].startswith("solve_triangular-") for key in blocks)
    assert all(len(pickle.dumps(graph[key])) < 600 for key in blocks)
    assert_stored(results)


def test_keys_are_fresh_in_each_run(a):
    result = dl.inv(dl.open("a.zarr"))
    assert not graph_of(result).keys() & graph_of(result, overwrite=True).keys()


def test_a_result_that_the_callers_code_also_uses(a, kernel_runs):
    w, v = dl.eigh(dl.open("a.zarr"))
    results = {"v": v, "largest": w.max(axis=-1), "det": dl.det(v * 2), "mean": w.mean(axis=0)}
    dl.store(results, "out.zarr")
    assert kernel_runs() == {"eigh": 5, "det": 5}
    assert_stored(results)


def test_a_step_on_a_shared_matrix_runs_once(a, kernel_runs):
    factor = dl.cholesky(da.from_array(spd()))
    results = {"l": factor, "x": dl.cholesky_solve(factor, dl.open("a.zarr"))}
    dl.store(results, "out.zarr")
    assert kernel_runs() == {"cholesky": 1, "cholesky_solve": 5}
    assert_stored(results)


def test_a_batch_that_becomes_a_core():
    values = spd(3, 3)
    lazy = dl.open(write("a.zarr", values, (1, 3, 3, 3)))
    results = {"x": dl.matmul(dl.det(lazy), lazy), "d": dl.matrix_diag(dl.inv(lazy))}
    dl.store(results, "out.zarr")
    assert_stored(results)


@pytest.mark.parametrize("kind", ["store", "numpy", "dask"])
@pytest.mark.parametrize("shape", [(6, 1, 3, 2), (7, 3, 2), (3, 2), (2, 1, 1, 3, 2)])
def test_broadcasting(kind, shape):
    a, b = spd(6, 7), np.random.default_rng(1).random(shape)
    lazy = {"store": dl.open(write("b.zarr", b, (2,) * b.ndim)), "dask": da.from_array(b, 2)}
    dl.store(dl.solve(dl.open(write("a.zarr", a, (2, 3, 3, 3))), lazy.get(kind, b)), "out.zarr")
    assert_allclose(dl.open("out.zarr"), np.linalg.solve(a, b), rtol=1e-12, atol=1e-14)


def test_irregular_and_formerly_unknown_chunks(a):
    lazy = da.from_array(a, chunks=((3, 0, 30, 12), 3, 3))
    kept = dl.inv(lazy[lazy[:, 0, 0] > 3]).compute_chunk_sizes()
    results = {"all": dl.inv(lazy), "kept": kept, "det": dl.det(kept)}
    dl.store(results, "out.zarr")
    assert_stored(results)


@pytest.mark.slow
@pytest.mark.parametrize(
    "operation",
    [
        dl.inv,
        lambda a: dl.matrix_diag(a),
        lambda a: dl.qr(a[..., :1], mode="complete"),
        lambda a: dl.matmul(a, np.ones((3, 40))),
    ],
)
def test_memory_follows_the_block_and_is_estimated(operation):
    write("a.zarr", spd(200_000), (1000, 3, 3), compressors=None)
    dl.store(operation(dl.open("a.zarr")[:5]), "warm.zarr")
    with dask.config.set({"distlin.block-size": "1 MiB", "scheduler": "sync"}):
        results = operation(dl.open("a.zarr"))
        estimate = dry_run(results, "out.zarr")
        tracemalloc.start()
        dl.store(results, "out.zarr")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < estimate.block_bytes + 2**20 < estimate.input_bytes


def test_a_huge_job_has_a_small_plan():
    zarr.create_array("a.zarr", shape=(2**40 // 72, 3, 3), chunks=(2**17, 3, 3), dtype="f8")
    with dask.config.set({"distlin.block-size": "32 MiB"}):
        results = dl.eigh(dl.open("a.zarr"))
        tracemalloc.start()
        estimate = dry_run(results, "out.zarr")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert estimate.blocks_total > 100_000
    assert peak < 100 * estimate.blocks_total
