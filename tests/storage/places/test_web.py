"""Stores on a web server."""

import functools
import http.server
import os
import pickle
import threading
import traceback
import warnings
from pathlib import Path

import dask.array as da
import numpy as np
import obstore
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import distlin as dl
from distlin._cli import main
from distlin._io.fingerprint import file_fingerprint
from distlin._io.places.locate import locate
from distlin._io.sources.openers import open_source
from tests.storage.servers import serving, static_files
from tests.storage.stores import files, spd, write

pytestmark = pytest.mark.usefixtures("no_pauses")
SHARDED = {"chunks": (5, 3, 3), "shards": (10, 3, 3)}


def write_packed():
    attributes = {"scale_factor": 0.5}
    write("packed.zarr", np.arange(20, dtype="i2"), zarr_format=2, attributes=attributes)
    return np.arange(20) / 2


def backdate(folder):
    for path in Path(folder).rglob("*"):
        os.utime(path, (1e9, 1e9))


@pytest.fixture
def plain_url():
    """Python's own server has index pages and times, but neither ETags nor ranges."""

    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

    handler = functools.partial(Quiet, directory=Path.cwd())
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
        thread.join()


@pytest.mark.parametrize("layout", [{}, SHARDED, {"zarr_format": 2}])
def test_reading_with_and_without_ranges(layout, web, plain_url):
    values = spd(25)
    values[10:20] = 0  # This chunk is not written.
    write("a.zarr", values, **layout)
    for url in (web.url, plain_url):
        assert_array_equal(dl.open(f"{url}/a.zarr", chunks=(5, 3, 3)), values)
    web.fault = lambda method, path: 405 if method == "HEAD" else None
    assert_array_equal(dl.open(f"{web.url}/a.zarr", chunks=(5, 3, 3)), values)


@pytest.mark.parametrize("status", [401, 403, 410, 429, 500, 503])
@pytest.mark.parametrize(
    ("store", "key"),
    [
        ("a.zarr", "zarr.json"),
        ("a.zarr", "c/1/0/0"),
        ("sharded.zarr", "c/0/0/0"),
        ("packed.zarr", ".zarray"),
        ("packed.zarr", ".zattrs"),
    ],
)
def test_only_not_found_means_absent(store, key, status, web, a):
    write("sharded.zarr", a[:10], **SHARDED)
    write_packed()
    web.fault = lambda method, path: status if path == f"/{store}/{key}" else None
    with pytest.raises(dl.StoreError, match=f"{key}.*answered {status}"):
        dl.open(f"{web.url}/{store}").compute(scheduler="sync")


@pytest.mark.parametrize(("status", "attempts"), [(403, 1), (503, 5)])
def test_how_often_a_request_is_sent(status, attempts, web, a):
    web.fault = lambda method, path: status if path.endswith("c/1/0/0") else None
    with pytest.raises(dl.StoreError, match=str(status)):
        dl.open(f"{web.url}/a.zarr")[10:20].compute()
    assert web.requests.count(("GET", "/a.zarr/c/1/0/0", "")) == attempts


@pytest.mark.parametrize("status", [429, 503])
def test_passing_errors_change_no_value(status, web, a):
    write("sharded.zarr", a, **SHARDED)
    unpacked = write_packed()
    web.fault = lambda *request: status if web.requests.count((*request, "")) <= 2 else None
    assert_array_equal(dl.open(f"{web.url}/sharded.zarr", chunks=(5, 3, 3)), a)
    assert_array_equal(dl.open(f"{web.url}/packed.zarr"), unpacked)


def test_a_zarr_array_on_the_web_is_read_as_carefully(web, a):
    write("a.zarr", a, **SHARDED)
    array = zarr.open_array(f"{web.url}/a.zarr", mode="r")
    wrapped = zarr.open_array(zarr.storage.WrapperStore(array.store), mode="r")
    web.fault = lambda method, path: 503 if path.endswith("c/1/0/0") else None
    for given in (array, wrapped):
        with pytest.raises(dl.StoreError, match=r"c/1/0/0.*503"):
            dl.open(given, chunks=(5, 3, 3)).compute()


def test_a_store_of_zarr_python_that_cannot_list_is_a_job_s_input(web, a):
    url = f"{web.url}/a.zarr"
    client = obstore.store.HTTPStore(url, client_options={"allow_http": True})
    web.fault = lambda method, path: 405 if method == "PROPFIND" else None
    stores = [zarr.storage.WrapperStore(zarr.open_array(url, mode="r").store)]
    stores.append(zarr.storage.ObjectStore(client, read_only=True))
    for store in stores:
        array = zarr.open_array(store, mode="r")
        dl.store(dl.open(array), "out.zarr", overwrite=True)
        assert_array_equal(dl.open("out.zarr"), a)
        os.rename("a.zarr/c/2", "aside")
        with pytest.raises(dl.StoreError, match="differs in its objects"):
            dl.store(dl.open(array), "out.zarr", resume=True)
        os.rename("aside", "a.zarr/c/2")


def test_credentials_reach_the_server_and_nothing_else(web, a, capsys):
    def needs_both(environ):
        has_password = environ.get("HTTP_AUTHORIZATION") == "Basic bWU6aHVudGVyMg=="
        return None if has_password and environ["QUERY_STRING"] == "sig=hunter3" else 401

    dl.store({"a": a}, "g.zarr")
    web.edit = needs_both
    url = f"http://me:hunter2@{web.address}/g.zarr/a?sig=hunter3"
    opened = dl.open(url)
    report = dl.store(dl.inv(opened), "out.zarr")
    assert_allclose(dl.open("out.zarr"), np.linalg.inv(a), atol=1e-13)
    assert dl.info("out.zarr")["job"]["inputs"][0]["name"] == f"{web.url}/g.zarr/a"
    assert main(["run", "inv", url, "-o", "cli.zarr"]) == 0
    assert main(["run", "inv", url.replace("/a?", "/absent?"), "-o", "no.zarr"]) != 0
    shown = [opened, dict(opened.dask), report, dl.info(url), dl.verify(url), files(".")]
    assert "hunter" not in repr([*shown, locate(url, None, "source"), capsys.readouterr()])


@pytest.mark.parametrize(
    "url",
    [
        "http://me:hunter2@{server}/a.zarr?sig=hunter3",
        "http://hunter2@{server}/a.zarr?hunter3",
        "http://me:hunter%202@{server}/a.zarr?a=b@hunter3",
        "http://me:hun/ter hunter2@{server}/a.zarr",
        "simplecache::http://me:hunter2@{server}/a.zarr?sig=hunter3",
        "zip://::http://me:hunter2@{server}/a.zip?sig=hunter3",
        "nosuch://me:hunter2@{server}/a.zarr?sig=hunter3",
    ],
)
def test_no_error_shows_credentials(url, web):
    url = url.format(server=web.address)
    for status in (403, 404, 503):
        web.fault = lambda method, path, status=status: status
        for use in (dl.open, dl.info, functools.partial(dl.store, np.ones(2))):
            with pytest.raises(dl.StoreError) as caught:
                use(url)
            assert "hunter" not in "".join(traceback.format_exception(caught.value))


def test_a_server_that_has_stopped(a):
    with serving(static_files(Path.cwd())) as server:
        opened = dl.open(f"http://{server.address}/a.zarr")
    with pytest.raises(dl.StoreError, match="cannot read chunk"):
        opened.compute()


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_group_without_an_index_page(zarr_format, web, plain_url):
    cube = xr.Dataset({"a #1": (("t", "i", "j"), spd(4))}, {"t": [5, 6, 7, 8]})
    cube.to_zarr("g.zarr", zarr_format=zarr_format, consolidated=False)
    assert_array_equal(dl.open(f"{plain_url}/g.zarr"), cube["a #1"])
    with pytest.raises(dl.StoreError, match=r"no index page.*no consolidated metadata"):
        dl.open(f"{web.url}/g.zarr")
    dl.rechunk(f"{web.url}/g.zarr", "out.zarr", 0, name="a #1")
    xr.testing.assert_equal(xr.open_zarr("out.zarr"), cube)

    with warnings.catch_warnings(action="ignore"):  # Format 3 does not specify it yet.
        zarr.consolidate_metadata("g.zarr")
    assert_array_equal(pickle.loads(pickle.dumps(dl.open(f"{web.url}/g.zarr"))), cube["a #1"])


def test_a_changed_chunk_refuses_a_resume(web, plain_url, a):
    for number, url in enumerate([web.url, plain_url]):
        # Chunks of one size, so that only a revision can show the change.
        write("a.zarr", a, compressors=None)
        backdate("a.zarr")

        def job(url=url, target=f"{number}.zarr"):
            return dl.store(dl.inv(dl.open(f"{url}/a.zarr")), target, resume=True)

        job()
        Path(f"{number}.zarr/c/1/0/0").unlink()
        assert job().blocks_computed == 1
        zarr.open_array("a.zarr")[25] = np.eye(3)
        os.utime("a.zarr/c/2/0/0", (1.1e9, 1.1e9))
        with pytest.raises(dl.StoreError, match=r"cannot resume.*a.zarr"):
            job()


def test_the_fingerprint_of_a_file_that_was_just_written_lasts(plain_url):
    Path("a.nc").write_bytes(b"new")
    place = locate(f"{plain_url}/a.nc", None, "source")
    first = file_fingerprint(place)
    assert file_fingerprint(place) == first


def test_a_fingerprint_asks_for_a_bounded_number_of_chunks(web, monkeypatch):
    monkeypatch.setattr("distlin._io.fingerprint._MOST_UNLISTED_CHUNKS", 3)
    zarr.create_array("a.zarr", shape=(10**6, 10**6 + 1), chunks=(1, 1), dtype="f4")
    found = open_source(f"{web.url}/a.zarr").fingerprint()
    asked = {path.removeprefix("/a.zarr/c/") for _, path, _ in web.requests if "/c/" in path}
    assert asked == {"0/0", "499999/1000000", "999999/1000000"}
    assert found.chunks is None


def test_info_and_verify_of_a_job_on_the_web(web):
    results = dl.inv(da.zeros((20, 2, 2), chunks=(5, 2, 2)), return_status=True)
    dl.store(results, "out.zarr")
    url = f"{web.url}/out.zarr"
    assert dl.info(url) == {**dl.info("out.zarr"), "store": url}
    assert not dl.verify(url).damaged
    Path("out.zarr/status/c/1").unlink()
    assert list(dl.verify(url).damaged) == ["status/c/1"]
    dl.verify("out.zarr", repair=True)
    unknown = {"failures": None, "failures_by_operation": None}
    assert dl.info(url)["job"] == {**dl.info("out.zarr")["job"], "blocks_done": 3, **unknown}
    assert main(["info", url]) == 0
    assert not dl.verify(url).damaged
