"""Object storage, against moto's S3 server on loopback."""

import threading
import uuid
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import obstore
import pytest
import s3fs
import zarr
from moto.server import create_backend_app
from numpy.testing import assert_array_equal

import distlin as dl
from distlin._arrays import task
from distlin._io.places.locate import locate
from distlin._jobs import RefusedError
from tests.cluster.harness import wait_until
from tests.storage.resuming.test_growing import CUBE, save_day
from tests.storage.servers import serving
from tests.storage.stores import files, spd

KEY, SECRET = "dummy-key-id", "dummy-secret"


@pytest.fixture(scope="module")
def server():
    with serving(create_backend_app("s3")) as state, pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        state.options = {
            "key": KEY,
            "secret": SECRET,
            "endpoint_url": f"http://{state.address}",
            # With the client's own retries off, those that the tests see are distlin's.
            "config_kwargs": {"retries": {"total_max_attempts": 1}, "proxies": {}},
        }
        yield state


@pytest.fixture
def s3(server):
    server.reset()
    server.fs = s3fs.S3FileSystem(**server.options, use_listings_cache=False)
    server.fs.mkdir(bucket := uuid.uuid4().hex)
    server.url = f"s3://{bucket}"
    server.at = {"storage_options": server.options}
    return server


def test_read_write_verify_repair_resume_and_overwrite(s3, a):
    source, target = f"{s3.url}/a [1]*.zarr", f"{s3.url}/out.zarr"
    dl.store(dl.open("a.zarr"), source, **s3.at)

    def job(**options):
        results = dl.eigh(dl.open(source, **s3.at), return_status=True)
        return dl.store(results, target, **options, **s3.at)

    job()
    dl.store(dl.eigh(dl.open("a.zarr"), return_status=True), "local.zarr")
    for key, data in files("local.zarr").items():
        # The record and the ledger describe the input, whose place and ETags differ.
        if key != "zarr.json" and "/ledger/" not in key:
            assert s3.fs.cat_file(f"{target}/{key}") == data
    root = s3.fs.cat_file(f"{target}/zarr.json").decode()
    assert KEY not in root
    assert SECRET not in root
    with pytest.raises(RefusedError, match="already exists"):
        job()

    s3.fs.pipe_file(f"{target}/eigenvalues/c/1/0", b"rubbish")
    s3.fs.rm_file(f"{target}/status/c/4")
    with pytest.raises(dl.StoreError, match="c/1/0 is damaged"):
        dl.open(target, "eigenvalues", **s3.at).compute()
    assert len(dl.verify(target, repair=True, **s3.at).damaged) == 2
    assert job(resume=True).blocks_computed == 2
    assert_array_equal(dl.open(target, "eigenvalues", **s3.at), dl.eigh(a).eigenvalues)

    s3.fs.pipe_file(f"{source}/c/2/0/0", s3.fs.cat_file(f"{source}/c/1/0/0"))
    with pytest.raises(RefusedError, match="differs in its objects"):
        job(resume=True)
    s3.fs.pipe_file(f"{target}2/zarr.json", b"a neighbour")
    dl.store(np.ones(2), target, overwrite=True, **s3.at)
    assert len(s3.fs.find(target)) == 3
    assert s3.fs.exists(f"{target}2/zarr.json")


def test_failures_and_an_update(s3, a):
    source, target = f"{s3.url}/a.zarr", f"{s3.url}/out.zarr"
    a[[7, 31]] = 0
    dl.store(da.from_array(a, (10, 3, 3)), source, **s3.at)

    def job():
        results = dl.inv(dl.open(source, **s3.at), return_status=True)
        return dl.store(results, target, update=True, **s3.at)

    job()
    assert dl.failures(target, **s3.at).index.tolist() == [[7], [31]]
    s3.fs.cp_file(f"{source}/c/1/0/0", f"{source}/c/3/0/0")
    assert job().blocks_computed == 1
    assert dl.failures(target, **s3.at).index.tolist() == [[7]]
    assert_array_equal(dl.open(target, "result", **s3.at)[30:40], dl.inv(a[10:20]))


def test_a_series_that_grows_and_its_copy(s3):
    series, copy, doubled = (f"{s3.url}/{name}" for name in ("*.nc", "copy.zarr", "out.zarr"))
    for days in ([0, 1, 2], [3]):
        for day in days:
            save_day(day)
            s3.fs.put_file(f"day-{day}.nc", f"{s3.url}/{day}.nc")
        dl.rechunk(series, copy, "time", update=True, **s3.at)
        result = 2 * dl.open(series, chunks={"time": 1}, **s3.at)
        assert dl.store(result, doubled, update=True, **s3.at).blocks_computed == len(days)
    assert_array_equal(dl.open(copy, **s3.at), CUBE[:4])
    assert_array_equal(dl.open(doubled, **s3.at), 2 * CUBE[:4])


def test_a_sharded_array_that_zarr_python_wrote_and_opened(s3):
    values, source = spd(20), f"{s3.url}/a.zarr"
    array = zarr.create_array(source, data=values, chunks=(2, 3, 3), shards=(10, 3, 3), **s3.at)
    assert_array_equal(dl.open(source, chunks=(4, 3, 3), **s3.at), values)
    assert_array_equal(dl.inv(array), dl.inv(values))
    for lazy in (dl.open(array), da.from_zarr(array)):
        with pytest.raises(RefusedError, match="inside the input"):
            dl.store(lazy, source, overwrite=True, **s3.at)


def test_resuming_pages_through_a_listing_and_asks_for_no_chunk(s3):
    values = da.arange(51, chunks=1)
    results = {f"v{n}": values for n in range(19)} | {"status": (values % 2).astype("u1")}
    target = f"{s3.url}/out.zarr"
    dl.store(results, target, **s3.at)
    assert len(s3.fs.find(target)) > 1000
    s3.fs.rm_file(f"{target}/v8/c/49")

    s3.requests.clear()
    report = dl.store(results, target, resume="unchecked", **s3.at)
    assert (report.blocks_computed, report.failures) == (1, {dl.Status.NON_FINITE_INPUT: 25})
    assert any("continuation-token" in query for _, _, query in s3.requests)
    on_chunks = [method for method, path, _ in s3.requests if "/c/" in path]
    assert on_chunks == ["PUT"] * len(results)
    # A few more look for a group above the target, whose consolidated metadata would go stale.
    above = [r for r in s3.requests if "out.zarr" not in r[1] + r[2] and r[2] != "delete"]
    assert len(above) <= 12
    assert len(s3.requests) - len(on_chunks) - len(above) < 64  # It has over 1,000 chunks.


@pytest.mark.parametrize("cuts", [[], ["c/1", "c/1/0", "c/9"], ["a", "c/3 +é", "zz"]])
def test_the_parts_of_a_listing_make_up_the_whole(cuts, s3):
    def in_pages_of_two(environ):
        environ["QUERY_STRING"] += "&max-keys=2" * ("start-after" in environ["QUERY_STRING"])

    s3.edit, keys = in_pages_of_two, ["zarr.json", "c/3 +é", *(f"c/{n}/0" for n in range(5))]
    s3.fs.pipe_file(f"{s3.url}/out.zarr2/c/0", b"a neighbour")
    Path("out.zarr").mkdir()
    for place in (locate(f"{s3.url}/out.zarr", s3.options, ""), locate("out.zarr", None, "")):
        place.put({key: [key.encode()] for key in keys}, lambda: None)
        parts = place.listing_in_parts(cuts)
        assert len(parts) == len(cuts) + 1
        found = sorted(entry for part in parts for entry in part())
        assert found == sorted(place.listing())
        assert [entry.key for entry in found] == sorted(keys)


def test_passing_errors_are_retried_inside_the_task(s3, a, no_pauses, kernel_runs):
    dl.store(dl.open("a.zarr"), f"{s3.url}/a.zarr", **s3.at)
    failed = []

    def twice(method, path):
        if method != "HEAD" and path.endswith("c/2/0/0") and failed.count((method, path)) < 2:
            failed.append((method, path))
            return 502, "BadGateway"
        return None

    s3.fault = twice
    dl.store(dl.inv(dl.open(f"{s3.url}/a.zarr", **s3.at)), f"{s3.url}/out.zarr", **s3.at)
    assert sorted(method for method, _ in failed) == ["GET", "GET", "PUT", "PUT"]
    assert kernel_runs() == {"inv": 5}
    assert_array_equal(dl.open(f"{s3.url}/out.zarr", **s3.at), dl.inv(a))


@pytest.mark.parametrize("answer", [(403, "AccessDenied"), (502, "BadGateway")])
def test_a_lasting_error_is_neither_a_gap_nor_damage(answer, s3, a, no_pauses):
    source = f"{s3.url}/a.zarr"
    dl.store(dl.open("a.zarr"), source, **s3.at)
    s3.fault = lambda method, path: answer if path.endswith("c/2/0/0") else None
    with pytest.raises(dl.StoreError, match=f"cannot read chunk c/2/0/0.*answered {answer[0]}"):
        dl.open(source, **s3.at).compute()
    with pytest.raises(dl.StoreError, match="cannot read chunk c/2/0/0"):
        dl.verify(source, repair=True, **s3.at)
    assert dl.info(source, **s3.at)["job"]["state"] == "finished"


def test_a_chunk_takes_one_request_and_all_receipts_go_in_one(s3, a):
    dl.store(dl.open("a.zarr"), source := f"{s3.url}/a.zarr", **s3.at)
    opened = dl.open(source, **s3.at)
    s3.requests.clear()
    dl.store(dl.inv(opened), f"{s3.url}/out.zarr", **s3.at)
    assert [method for method, path, _ in s3.requests if "/c/2/" in path] == ["GET", "PUT"]
    assert [method for method, *_ in s3.requests if method in ("POST", "DELETE")] == ["POST"]
    assert len(s3.requests) <= 7 * 5 + 40
    assert not s3.fs.glob(f"{s3.url}/out.zarr/ledger/block.*")


def test_a_server_that_deletes_only_one_object_at_a_time(s3, a):
    s3.fault = lambda method, path: 501 if method == "POST" else None
    dl.store(dl.open("a.zarr"), target := f"{s3.url}/out.zarr", **s3.at)
    dl.store(np.ones(2), target, overwrite=True, **s3.at)
    assert len(s3.fs.find(target)) == 3


def test_one_thread_reads_and_writes_while_it_computes_one_block_at_a_time(s3, a, monkeypatch):
    dl.store(dl.open("a.zarr"), source := f"{s3.url}/a.zarr", **s3.at)
    run, computing, seen = task.run, threading.Lock(), []

    def chunks(wanted):
        return sum(method == wanted and "/c/" in path for method, path, _ in s3.requests[since:])

    def watched(*arguments):
        assert computing.acquire(blocking=False)
        seen.append(threading.get_ident())
        if len(seen) == 1:
            wait_until(
                lambda: len({path for _, path, _ in s3.requests[since:]} & middle) > 1, "read"
            )
        if len(seen) == 2:
            wait_until(lambda: chunks("PUT"), "the block before is written")
        computing.release()
        return run(*arguments)

    result, since = dl.inv(dl.open(source, **s3.at)), len(s3.requests)
    middle = {f"{source[4:]}/c/{n}/0/0" for n in (1, 2, 3)}
    monkeypatch.setattr(task, "run", watched)
    with dask.config.set(num_workers=1):
        dl.store(result, target := f"{s3.url}/out.zarr", **s3.at)
    np.testing.assert_allclose(dl.open(target, **s3.at), np.linalg.inv(a), atol=1e-13)


def test_creating_is_exclusive(s3):
    place = locate(f"{s3.url}/out.zarr", s3.options, "target")
    place.create("zarr.json", b"first")
    with pytest.raises(FileExistsError):
        place.create("zarr.json", b"second")
    assert place.get("zarr.json") == b"first"


def test_a_chunk_that_lands_in_a_newer_store_is_taken_back(s3):
    target = f"{s3.url}/out.zarr"

    def overwrite_first(method, path):
        if method == "PUT" and path.endswith("c/0"):
            s3.fault = lambda method, path: None
            dl.store(np.full(2, 2.0), target, overwrite=True, **s3.at)

    s3.fault = overwrite_first
    with dask.config.set(scheduler="sync"), pytest.raises(dl.StoreError, match="another"):
        dl.store(np.ones(2), target, **s3.at)
    with pytest.raises(dl.StoreError, match="c/0 is missing"):
        dl.open(target, **s3.at).compute()


def test_a_late_chunk_of_the_same_job_does_no_harm(s3):
    target = f"{s3.url}/out.zarr"

    def finish_first(method, path):
        if method == "PUT" and path.endswith("c/0"):
            s3.fault = lambda method, path: None
            dl.store(np.ones(2), target, resume=True, **s3.at)

    s3.fault = finish_first
    with dask.config.set(scheduler="sync"), pytest.raises(dl.StoreError, match="another"):
        dl.store(np.ones(2), target, **s3.at)
    assert_array_equal(dl.open(target, **s3.at), np.ones(2))


def test_an_absent_bucket(s3):
    with pytest.raises(RefusedError, match="no Zarr array"):
        dl.open("s3://absent/a.zarr", **s3.at)
    with pytest.raises(RefusedError, match="cannot create s3://absent/a"):
        dl.store(np.ones(2), "s3://absent/a.zarr", **s3.at)


def in_obstore(s3, prefix):
    store = obstore.store.S3Store(
        s3.url.removeprefix("s3://"),
        prefix=prefix,
        endpoint=s3.options["endpoint_url"],
        region="us-east-1",
        access_key_id=KEY,
        secret_access_key=SECRET,
        client_options={"allow_http": True},
        retry_config={"max_retries": 0},
    )
    return zarr.open_array(zarr.storage.ObjectStore(store, read_only=True), mode="r")


def test_an_input_under_another_name_is_not_overwritten(s3, a):
    url = f"{s3.url}/g.zarr"
    dl.store({"a": a}, url, **s3.at)
    before = s3.fs.find(url, detail=True)
    readers = [
        dl.open(url.replace("s3:", "s3a:"), **s3.at),
        dl.open(f"simplecache::{url}/a/", storage_options={"s3": s3.options}),
        dl.open(in_obstore(s3, "g.zarr/a")),
        da.from_zarr(in_obstore(s3, "g.zarr/a")),
    ]
    for lazy in readers:
        for target in (url, f"{url}/a"):
            with pytest.raises(RefusedError, match="inside the input"):
                dl.store(lazy, target, overwrite=True, **s3.at)
    assert s3.fs.find(url, detail=True) == before


def test_a_replaced_array_and_an_error_are_noticed_through_either_client(s3, no_pauses):
    url = f"{s3.url}/a.zarr"
    dl.store(np.ones(4), url, **s3.at)
    handles = [dl.open(url, **s3.at), dl.open(in_obstore(s3, "a.zarr"))]
    dl.store(np.full(4, 2.0), url, overwrite=True, **s3.at)
    for opened in handles:
        with pytest.raises(dl.StoreError, match="open it again"):
            opened.compute()
    for status in (403, 502):
        s3.fault = lambda method, path, status=status: status if path.endswith("c/0") else None
        for opened in handles:
            with pytest.raises(dl.StoreError, match=f"c/0.*answered {status}"):
                opened.compute()


@pytest.mark.parametrize("answer", [(501, "NotImplemented"), (400, "InvalidArgument"), None])
def test_a_server_that_rejects_or_ignores_conditional_writes(answer, s3):
    s3.edit = lambda environ: environ.pop("HTTP_IF_NONE_MATCH", None) and answer
    url = f"{s3.url}/out.zarr"
    dl.store(np.ones(2), url, **s3.at)
    with pytest.raises(FileExistsError):
        locate(url, s3.options, "target").create("zarr.json", b"of another job")
    assert_array_equal(dl.open(url, **s3.at), np.ones(2))


@pytest.mark.parametrize("hides_what_is_missing", [False, True])
def test_credentials_that_can_get_but_not_list(hides_what_is_missing, s3, a):
    """Amazon's S3 then answers 403 for a missing object, and some other servers 404."""
    group = zarr.create_group(f"{s3.url}/g.zarr", **s3.at)
    group.create_array("a", data=a, chunks=(10, 3, 3), dimension_names=("t", "i", "j"))
    zarr.create_array(f"{s3.url}/v2.zarr", data=a, zarr_format=2, **s3.at)
    zarr.create_array(f"{s3.url}/gaps.zarr", shape=2, dtype="f8", fill_value=7, **s3.at)
    present = {f"/{path}" for path in s3.fs.find(s3.url)}

    def forbid(environ):
        is_hidden = hides_what_is_missing and environ["PATH_INFO"] not in present
        is_listing = "list-type" in environ["QUERY_STRING"]
        return (403, "AccessDenied") if is_listing or is_hidden else None

    s3.edit = forbid
    assert_array_equal(dl.open(f"{s3.url}/v2.zarr", **s3.at), a)
    opened = dl.open(f"{s3.url}/g.zarr", "a", **s3.at)
    dl.store({"a": opened}, "out.zarr")
    assert dl.store({"a": opened}, "out.zarr", resume=True).blocks_computed == 0
    assert_array_equal(dl.open("out.zarr"), a)

    gaps = dl.open(f"{s3.url}/gaps.zarr", **s3.at)
    if hides_what_is_missing:
        with pytest.raises(dl.StoreError, match=r"403.*may not list the bucket"):
            gaps.compute()
    else:
        assert_array_equal(gaps, [7, 7])
    with pytest.raises(RefusedError, match=r"403.*permission to list"):
        dl.open(f"{s3.url}/g.zarr", **s3.at)
    with pytest.raises(RefusedError, match=r"403.*(may not|permission to) list"):
        dl.store(a, f"{s3.url}/out.zarr", **s3.at)
