"""Object storage, against moto's S3 server on loopback."""

import logging
import threading
import uuid
from types import SimpleNamespace

import dask
import dask.array as da
import numpy as np
import pytest
import s3fs
import zarr
from moto.server import create_backend_app
from numpy.testing import assert_array_equal
from werkzeug.serving import make_server

import distlin as dl
from distlin._io import errors
from distlin._io.places.locate import locate
from distlin._jobs import RefusedError
from tests.storage.stores import files, spd

KEY, SECRET = "dummy-key-id", "dummy-secret"


@pytest.fixture(scope="module")
def server():
    """It logs each request, and answers with the error that `fault` gives for it, if any."""
    state = SimpleNamespace(requests=[], fault=lambda method, path: None)
    moto = create_backend_app("s3")

    def application(environ, start_response):
        method, path = environ["REQUEST_METHOD"], environ["PATH_INFO"]
        state.requests.append((method, path, environ["QUERY_STRING"]))
        if (code := state.fault(method, path)) is None:
            return moto(environ, start_response)
        environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        start_response(code[0], [("Content-Type", "application/xml")])
        return [f"<Error><Code>{code[1]}</Code><Message>{code[1]}</Message></Error>".encode()]

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    listener = make_server("127.0.0.1", 0, application, threaded=True)
    thread = threading.Thread(target=listener.serve_forever)
    thread.start()
    state.options = {
        "key": KEY,
        "secret": SECRET,
        "endpoint_url": f"http://127.0.0.1:{listener.server_port}",
        # With the client's own retries off, those that the tests see are distlin's.
        "config_kwargs": {"retries": {"total_max_attempts": 1}, "proxies": {}},
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield state
    listener.shutdown()
    thread.join()
    listener.server_close()


@pytest.fixture
def s3(server):
    server.fault = lambda method, path: None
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
        assert key == "zarr.json" or s3.fs.cat_file(f"{target}/{key}") == data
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
    assert len(s3.fs.find(target)) == 2
    assert s3.fs.exists(f"{target}2/zarr.json")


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
    report = dl.store(results, target, resume=True, **s3.at)
    assert (report.blocks_computed, report.failures) == (1, {dl.Status.NON_FINITE_INPUT: 25})
    assert any("continuation-token" in query for _, _, query in s3.requests)
    on_chunks = [method for method, path, _ in s3.requests if "/c/" in path]
    assert on_chunks == ["PUT"] * len(results)
    assert len(s3.requests) - len(on_chunks) < 40


def test_passing_errors_are_retried_inside_the_task(s3, a, monkeypatch, kernel_runs):
    monkeypatch.setattr(errors, "_PAUSES", (0, 0, 0, 0))
    dl.store(dl.open("a.zarr"), f"{s3.url}/a.zarr", **s3.at)
    failed = []

    def twice(method, path):
        if method != "HEAD" and path.endswith("c/2/0/0") and failed.count((method, path)) < 2:
            failed.append((method, path))
            return "502 Bad Gateway", "BadGateway"
        return None

    s3.fault = twice
    dl.store(dl.inv(dl.open(f"{s3.url}/a.zarr", **s3.at)), f"{s3.url}/out.zarr", **s3.at)
    assert sorted(method for method, _ in failed) == ["GET", "GET", "PUT", "PUT"]
    assert kernel_runs() == {"inv": 5}
    assert_array_equal(dl.open(f"{s3.url}/out.zarr", **s3.at), dl.inv(a))


@pytest.mark.parametrize("answer", [("403 Forbidden", "AccessDenied"), ("502 Bad", "BadGateway")])
def test_a_lasting_error_is_neither_a_gap_nor_damage(answer, s3, a, monkeypatch):
    monkeypatch.setattr(errors, "_PAUSES", (0,))
    source = f"{s3.url}/a.zarr"
    dl.store(dl.open("a.zarr"), source, **s3.at)
    s3.fault = lambda method, path: answer if path.endswith("c/2/0/0") else None
    with pytest.raises(dl.StoreError, match="cannot read chunk c/2/0/0"):
        dl.open(source, **s3.at).compute()
    with pytest.raises(dl.StoreError, match="cannot read chunk c/2/0/0"):
        dl.verify(source, repair=True, **s3.at)
    assert dl.info(source, **s3.at)["job"]["state"] == "finished"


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
