"""Broken, absurd and oversized stores are refused without a large allocation."""

import json
import tracemalloc
from contextlib import contextmanager
from pathlib import Path

import dask
import dask.array as da
import distributed.system  # noqa: F401  Its import is not to count as an allocation.
import numpy as np
import pytest
import zarr

import distlin as dl
from distlin._io.sources.zarr.array import ZarrArray
from distlin._jobs import RefusedError, dry_run
from tests.storage.stores import edit_json, record, write


@contextmanager
def refused_cheaply(text):
    tracemalloc.start()
    try:
        with pytest.raises(RefusedError, match=text):
            yield
        assert tracemalloc.get_traced_memory()[1] < 10 * 2**20
    finally:
        tracemalloc.stop()


def grid(*chunks):
    return {"name": "regular", "configuration": {"chunk_shape": chunks}}


@pytest.mark.parametrize(
    ("change", "text"),
    [
        ({"zarr_format": 4}, "upgrade distlin"),
        ({"node_type": "table"}, "neither"),
        ({"shape": [10**30, 3, 3]}, "metadata"),
        ({"shape": [10**15, 3, 3]}, "blocks, but the most is 30,000,000"),
        ({"shape": [-1, 3, 3]}, "metadata"),
        ({"shape": "big"}, "metadata"),
        ({"chunk_grid": grid(10**13, 3, 3)}, "smaller chunks"),
        ({"chunk_grid": grid(0, 3, 3)}, "metadata"),
        ({"chunk_grid": grid(3, 3)}, "metadata"),
        ({"codecs": [{"name": "bytes"}, {"name": "future"}]}, "metadata"),
        ({"codecs": [{"name": "bytes"}, {"name": "numcodecs.pickle"}]}, "pickle"),
        ({"data_type": "float128"}, "metadata"),
        ({"attributes": [1]}, "attributes"),
        ({"attributes": {"distlin": {"format": 4}}}, "format 4.*upgrade distlin"),
        ({"attributes": {"distlin": '{"format": 4}'}}, "format 4.*upgrade distlin"),
        ({"attributes": {"distlin": '{"format": 2'}}, "job record is not valid"),
        ({"attributes": {"distlin": {"format": 1}}}, "job record is not valid"),
    ],
    ids=str,
)
def test_bad_metadata(change, text, a):
    edit_json("a.zarr/zarr.json", lambda document: document.update(change))
    with refused_cheaply(text):
        dl.open("a.zarr")


@pytest.mark.parametrize("content", [b"", b"{", b"[]", b"\xff\xfe\xfd", b"[" * 100_000], ids=len)
def test_metadata_that_is_no_json_object(content, a):
    Path("a.zarr/zarr.json").write_bytes(content)
    for use in (dl.open, dl.info, dl.verify, lambda path: dl.store(a, path, resume=True)):
        with refused_cheaply("zarr.json is not.*restore it"):
            use("a.zarr")
    dl.store(a, "a.zarr", overwrite=True)


def test_huge_metadata_is_not_read(a):
    with open("a.zarr/zarr.json", "r+b") as file:
        file.truncate(2**33)
    with refused_cheaply("bytes, over"):
        dl.open("a.zarr")
    with refused_cheaply("bytes, over"):
        dl.store(a, "a.zarr", resume=True)


def test_the_pickle_codec_of_format_2_is_never_run(a):
    write("a.zarr", a, zarr_format=2)
    edit_json("a.zarr/.zarray", lambda document: document.update(filters=[{"id": "pickle"}]))
    with refused_cheaply("pickle"):
        dl.open("a.zarr")


@pytest.mark.parametrize(
    "change", [{"shape": [10**15, 3, 3]}, {"path": "../a.zarr"}, {"block": [0]}, {"chunks": [1]}]
)
def test_an_absurd_job_record(change, a):
    dl.store({"a": a}, "out.zarr")
    absurd = record("out.zarr")
    absurd["outputs"]["a"].update(change)
    edit_json("out.zarr/zarr.json", lambda d: d["attributes"].update(distlin=json.dumps(absurd)))
    for use in (dl.info, dl.verify, lambda path: dl.store({"a": a}, path, resume=True)):
        with refused_cheaply("out.zarr"):
            use("out.zarr")


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"\x93NUMPY\x09\x00",
        b"\x93NUMPY\x02\x00\xff\xff\xff\xff{",
        b"\x93NUMPY\x01\x00\x02\x00{(",
    ],
)
def test_a_broken_npy_header(content):
    Path("a.npy").write_bytes(content)
    with refused_cheaply("save it again"):
        dl.open("a.npy")


def test_a_truncated_npy_file(a):
    np.save("a.npy", a)
    Path("a.npy").write_bytes(Path("a.npy").read_bytes()[:-1])
    with refused_cheaply("too few"):
        dl.open("a.npy")


@pytest.mark.parametrize("own_code", [False, True])
def test_a_matrix_too_large_for_memory(own_code):
    zarr.create_array("a.zarr", shape=(10**6, 10**6), chunks=(100, 10**6), dtype="f4")
    with dask.config.set({"distlin.block-size": "32 MiB"}), refused_cheaply("one block.*memory"):
        factor = dl.cholesky(dl.open("a.zarr"))
        dl.store(factor[:1, :1] if own_code else factor, "out.zarr")
    assert not Path("out.zarr").exists()


def test_a_time_first_cube_too_large_for_memory_points_to_rechunk():
    zarr.create_array("a.zarr", shape=(10**6, 2000, 2000), chunks=(1, 2000, 2000), dtype="f4")
    with refused_cheaply("distlin rechunk"):
        dl.open("a.zarr", core_axes=(0,))


def test_a_dry_run_of_millions_of_blocks_lists_no_input(monkeypatch):
    zarr.create_array("a.zarr", shape=(20_000_000, 3, 3), chunks=(10, 3, 3), dtype="f8")
    inverse = dl.inv(dl.open("a.zarr"))
    monkeypatch.setattr(ZarrArray, "fingerprint", None)
    assert dry_run(inverse, "out.zarr", resume=True).blocks_total == 2_000_000


def test_an_array_of_very_many_blocks_keeps_little_for_each_and_is_an_ordinary_array():
    stored = zarr.create_array("a.zarr", shape=(2_000_005, 3, 3), chunks=(10, 3, 3), dtype="f8")
    stored[-5:] = np.tile(2 * np.eye(3), (5, 1, 1))
    dl.det(dl.open(write("small.zarr", stored[-5:])))  # Imports are not to count.
    tracemalloc.start()
    determinants = dl.det(dl.open("a.zarr"))
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 40 * determinants.npartitions
    assert (determinants.shape, determinants.numblocks) == ((2_000_005,), (200_001,))
    assert determinants[-7:].compute().tolist() == [0, 0, 8, 8, 8, 8, 8]


def test_a_job_with_too_many_blocks():
    with refused_cheaply("only Dask can run would have 1,210,000 blocks"):
        rows, columns = (da.ones(shape, chunks=1) for shape in [(1100, 1, 1, 1), (1100, 1, 1)])
        dl.store(dl.matmul(rows, columns), "out.zarr")
