"""A cluster gives what threads give, and moves no data that it need not."""

from functools import partial

import dask
import numpy as np
import pytest
from dask.task_spec import Task
from dask.utils import key_split
from distributed import get_task_stream

import distlin as dl
from distlin._arrays.apply import apply_arrays
from distlin._core.call import Policy
from distlin._ops.registry import OPERATIONS
from tests.cli.stacks import (
    assert_same_bits,
    good_inputs,
    positive_definite,
    read,
    required_options,
    write,
)
from tests.fitting.models import START, TIMES, decay, decays


@pytest.fixture(autouse=True)
def small_blocks():
    with dask.config.set({"distlin.block-size": 2000}):
        yield


def every_result(folder):
    results = {}
    for op in OPERATIONS.values():
        options = required_options(op)
        stacks = enumerate(good_inputs(op, options))
        inputs = [dl.open(write(folder / f"{op.name}-{i}.zarr", values)) for i, values in stacks]
        call, arrays = apply_arrays(op, inputs, options, Policy(returns_status=op.can_fail))
        for result, array in zip(call.results, arrays, strict=True):
            # Some file systems would take `qr` and `Qr` for one name.
            results[f"{len(results)}_{op.name}_{result.name}"] = array
    return results


def test_every_operation_gives_the_same_bits_as_on_threads(client, tmp_path):
    with dask.config.set({"distlin.engine": "lapack"}):
        results = every_result(tmp_path)
    with dask.config.set(scheduler="threads"):
        dl.store(results, tmp_path / "threads.zarr")
    with get_task_stream(client) as stream:
        dl.store(results, tmp_path / "cluster.zarr")

    expected = read(tmp_path / "threads.zarr")
    assert stream.data
    assert_same_bits(read(tmp_path / "cluster.zarr"), expected)
    assert_same_bits(dask.compute(results)[0], expected)


@pytest.mark.parametrize(("engine", "size"), [("simd", 3), ("lapack", 150)])
def test_both_engines_give_the_same_bits_as_on_threads(client, tmp_path, engine, size):
    source = write(tmp_path / "a.zarr", positive_definite(8, size), rows=2)
    with dask.config.set({"distlin.engine": engine, "distlin.block-size": 64 * size**2}):
        results = dl.eigh(dl.open(source))
    with dask.config.set(scheduler="threads"):
        dl.store(results, tmp_path / "threads.zarr")
    dl.store(results, tmp_path / "cluster.zarr")
    assert_same_bits(read(tmp_path / "cluster.zarr"), read(tmp_path / "threads.zarr"))


def test_a_fit_gives_the_same_bits_as_in_memory(client, tmp_path):
    y = decays(60)
    fit = partial(dl.curve_fit, lambda t, *p: decay(t, *p), TIMES, p0=START, return_status=True)
    dl.store(fit(dl.open(write(tmp_path / "y.zarr", y))), tmp_path / "fit.zarr")
    assert_same_bits(read(tmp_path / "fit.zarr"), fit(y)._asdict())


def test_tasks_are_named_after_the_operation(client, tmp_path):
    source = write(tmp_path / "a.zarr", positive_definite(100))
    with get_task_stream(client) as stream:
        dl.store(dl.eigh(dl.open(source)), tmp_path / "out.zarr")
    assert {key_split(task["key"]) for task in stream.data} == {"eigh-store", "recipe-eigh-store"}


def test_many_blocks_are_not_taken_for_a_graph_that_holds_data(client, tmp_path):
    results = dl.eigh(dl.open(write(tmp_path / "a.zarr", positive_definite(2000))))
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "20 kB"}):
        assert dl.store(results, tmp_path / "out.zarr").blocks_computed == 200
        one_block = dask.config.set({"distlin.block-size": "1 MB"})
        with one_block, pytest.warns(UserWarning, match="large graph"):
            dl.store(np.zeros((1, 100, 100)), tmp_path / "values.zarr")


def count_received_bytes():
    """Runs in a scheduler or a worker. Returns what arrived there since the last call."""
    from distributed.comm import tcp

    if not hasattr(tcp, "received"):
        from_frames = tcp.from_frames

        def counting(frames, **keywords):
            tcp.received += sum(memoryview(frame).nbytes for frame in frames)
            return from_frames(frames, **keywords)

        tcp.received, tcp.from_frames = 0, counting
    received, tcp.received = tcp.received, 0
    return received


def test_matrices_stay_on_workers_and_a_shared_argument_is_sent_once(client, tmp_path):
    rng = np.random.default_rng(0)
    shared, stack = rng.standard_normal((400, 400)), rng.standard_normal((40, 100, 400))
    source = write(tmp_path / "a.zarr", stack, rows=1)
    with dask.config.set({"distlin.block-size": "700 kB"}):
        product = dl.matmul(dl.open(source), shared)
    client.run(count_received_bytes)
    client.run_on_scheduler(count_received_bytes)

    report = dl.store({"product": product}, tmp_path / "out.zarr")

    assert report.blocks_total == 40
    # All that reaches the client passes through the scheduler.
    assert shared.nbytes < client.run_on_scheduler(count_received_bytes) < 1.5 * shared.nbytes
    assert max(client.run(count_received_bytes).values()) < 1.5 * shared.nbytes
    np.testing.assert_allclose(read(tmp_path / "out.zarr")["product"], stack @ shared, atol=1e-11)


def test_a_job_run_again_sees_its_changed_input(client, tmp_path):
    held = []
    for seed in (1, 2):
        values = positive_definite(30, seed=seed)
        results = dl.eigh(dl.open(write(tmp_path / "a.zarr", values)))
        held.append(results.eigenvalues.persist())  # The cluster keeps the old blocks.
        dl.store(results, tmp_path / "out.zarr", overwrite=True)
        assert_same_bits(read(tmp_path / "out.zarr"), dl.eigh(values)._asdict())
        np.testing.assert_array_equal(held[-1].compute(), dl.eigh(values).eigenvalues)


def test_a_matrix_error_arrives_whole_and_nothing_is_written_after_it(client, tmp_path):
    values = positive_definite(300)
    values[137, 1, 0] = np.nan
    a, target = dl.open(write(tmp_path / "a.zarr", values)), tmp_path / "out.zarr"

    with pytest.raises(dl.MatrixError, match="on_error") as caught:
        dl.store(dl.eigh(a), target)

    error = caught.value
    assert (error.op, error.status, error.index) == ("eigh", dl.Status.NON_FINITE_INPUT, (137,))
    busy = client.run(lambda dask_worker: dask_worker.state.executing_count)
    assert set(busy.values()) == {0}
    dl.store(dl.eigh(a, on_error="nan"), target, resume=True)
    assert_same_bits(read(target), dl.eigh(values, on_error="nan")._asdict())


def test_the_bar_counts_blocks_on_a_cluster_and_is_silent_in_a_pipe(client, tmp_path, capfd):
    results = dl.eigh(dl.open(write(tmp_path / "a.zarr", positive_definite(50))))
    dl.store(results, tmp_path / "quiet.zarr")
    assert capfd.readouterr() == ("", "")
    dl.store(results, tmp_path / "loud.zarr", progress=True)
    assert "5/5 blocks" in capfd.readouterr().err


def test_dask_evaluates_the_arguments_of_a_task_in_order():
    """A worker's checks come before its work only because of this."""
    order = []
    Task("both", lambda *_: None, Task(None, order.append, 1), Task("work", order.append, 2))()
    assert order == [1, 2]
