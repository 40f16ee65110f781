"""What Dask offers on a cluster also works in a job: p2p, annotations and persisted arrays."""

import os
from pathlib import Path

import dask
import numpy as np
import pytest
import zarr
from distributed import get_task_stream
from numpy.testing import assert_allclose

import distlin as dl
from tests.cli.stacks import positive_definite, write

VALUES = positive_definite(80)


@pytest.fixture
def a(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with dask.config.set({"distlin.block-size": 1000}):
        yield dl.open(write(tmp_path / "a.zarr", VALUES))


def test_a_p2p_rechunk_runs_and_resumes(client, a):
    def job(factor):
        columns = (a * factor).rechunk((80, 1, 3), method="p2p")
        return dl.inv(columns.rechunk((10, 3, 3), method="p2p"))

    with get_task_stream(client) as stream:
        dl.store(job(2), "out.zarr")
    assert any("shuffle-barrier" in str(task["key"]) for task in stream.data)
    Path("out.zarr/c/3/0/0").unlink()
    with pytest.raises(dl.StoreError, match="comes out other"):
        dl.store(job(3), "out.zarr", resume=True)
    assert dl.store(job(2), "out.zarr", resume=True).blocks_computed == 1
    assert_allclose(dl.open("out.zarr"), np.linalg.inv(2 * VALUES), atol=1e-13)


def test_a_persisted_input_is_compared_on_the_cluster(client, a):
    offsets = np.zeros((80, 1, 1))
    dl.store(dl.inv((a + offsets).persist()), "out.zarr")
    Path("out.zarr/c/0/0/0").unlink()
    assert dl.store(dl.inv((a + offsets).persist()), "out.zarr", resume=True).blocks_computed == 1
    offsets[33] = 1
    with pytest.raises(dl.StoreError, match=r"result\[30:40\]"):
        dl.store(dl.inv((a + offsets).persist()), "out.zarr", resume=True)


def fail_at_first(block, folder, block_id=None):
    if not (marker := Path(folder, f"tried-{block_id[0]}")).exists():
        marker.touch()
        raise ConnectionError("a passing fault")
    return block


def test_an_annotated_step_is_retried(client, a):
    with dask.annotate(retries=1):
        flaky = (a + 0).map_blocks(fail_at_first, os.getcwd(), meta=a._meta)
    dl.store(dl.inv(flaky * 2), "out.zarr")
    assert len(list(Path().glob("tried-*"))) == 8
    assert_allclose(dl.open("out.zarr"), np.linalg.inv(2 * VALUES), atol=1e-13)


@pytest.mark.parametrize("after", [lambda x: x, lambda x: x + 1], ids=["fused", "run by Dask"])
def test_an_annotated_call_runs_where_its_resources_are(client, a, after):
    async def grant(amount, dask_worker):
        await dask_worker.set_resources(licence=amount)

    chosen = min(client.nthreads())
    client.run(grant, 1, workers=[chosen])
    with dask.annotate(resources={"licence": 1}, retries=lambda key: 1):
        inverse = dl.inv(a)
    with dask.annotate(retries=2):
        result = dl.matmul(inverse, a)
    with get_task_stream(client) as stream:
        dl.store(after(result), "out.zarr")
    assert_allclose(dl.open("out.zarr"), after(np.tile(np.eye(3), (80, 1, 1))), atol=1e-13)
    names = "inv" if any("inv" in str(task["key"]) for task in stream.data) else "matmul-store"
    assert {task["worker"] for task in stream.data if task["key"][0].startswith(names)} == {chosen}


def test_failures_of_a_call_that_workers_run_are_counted(client, a):
    singular = a * (np.arange(80) % 20 > 0)[:, None, None]
    report = dl.store(dl.inv(singular, on_error="nan").sum(axis=0), "out.zarr")
    assert report.failures == {dl.Status.SINGULAR: 4}


def test_an_update_follows_a_mask_through_dask_steps(client, tmp_path):
    values, mask = positive_definite(40), np.arange(40) < 12
    source, masks = write(tmp_path / "in.zarr", values), write(tmp_path / "mask.zarr", 1 * mask)
    for blocks in (4, 1):
        job = dl.inv(2 * dl.open(source, chunks=(10, 3, 3)), where=dl.open(masks) > 0)
        assert dl.store(job, tmp_path / "new.zarr", update=True).blocks_computed == blocks
        expected = np.where(mask[:, None, None], np.linalg.inv(2 * values), np.nan)
        np.testing.assert_allclose(dl.open(tmp_path / "new.zarr"), expected, atol=1e-14)
        zarr.open_array(masks)[35] = mask[35] = True
