"""Damage is found, named and repaired."""

from pathlib import Path

import dask.array as da
import numcodecs
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from zarr import codecs

import distlin as dl
from distlin._jobs import RefusedError
from tests.storage.stores import files, flip_bit, write

DAMAGE = {
    "flipped": lambda path: flip_bit(path, 40),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "extended": lambda path: path.write_bytes(path.read_bytes() + b"more"),
    "emptied": lambda path: path.write_bytes(b""),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "missing": Path.unlink,
}


@pytest.mark.parametrize("compressors", ["auto", None, "zstd", "gzip"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_reading_names_the_damaged_chunk(damage, compressors, a):
    dl.store({"a": dl.open("a.zarr")}, "out.zarr", compressors=compressors)
    DAMAGE[damage](Path("out.zarr/a/c/2/0/0"))
    message = r"out.zarr[/\\]a: chunk c/2/0/0 is (damaged|missing)"
    for opened in (dl.open("out.zarr"), dl.open("out.zarr/a", chunks=(3, 3, 3))):
        with pytest.raises(dl.StoreError, match=message):
            opened.compute()
        assert_array_equal(opened[:18], a[:18])


@pytest.mark.parametrize("values", [np.random.default_rng(0).random(20), np.ones(200)])
def test_a_flip_in_any_byte_is_found(values):
    dl.store(da.from_array(values), "out.zarr")
    opened = dl.open("out.zarr")
    for position in range(Path("out.zarr/c/0").stat().st_size):
        flip_bit("out.zarr/c/0", position)
        with pytest.raises(dl.StoreError, match="c/0"):
            opened.compute(scheduler="sync")
        flip_bit("out.zarr/c/0", position)


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"compressors": None},
        {"compressors": codecs.BloscCodec()},
        {"compressors": codecs.GzipCodec()},
        {"shards": (10, 3, 3)},
    ],
)
def test_a_truncated_chunk_from_another_tool(layout, a):
    write("a.zarr", a, **layout)
    DAMAGE["truncated"](Path("a.zarr/c/1/0/0"))
    with pytest.raises(dl.StoreError, match="chunk c/1/0/0 is damaged"):
        dl.store(dl.open("a.zarr"), "out.zarr")
    assert list(dl.verify("a.zarr").damaged) == ["c/1/0/0"]
    with pytest.raises(RefusedError, match="cannot repair"):
        dl.verify("a.zarr", repair=True)


@pytest.mark.parametrize("codec", [numcodecs.Zstd(), numcodecs.Blosc(), numcodecs.Zlib()])
@pytest.mark.parametrize("length", [5, 999, 1001, 100_000])
def test_a_sound_chunk_of_the_wrong_length(codec, length):
    write("a.zarr", np.ones(1000), (1000,), zarr_format=2, compressors=codec)
    Path("a.zarr/0").write_bytes(codec.encode(np.ones(length)))
    with pytest.raises(dl.StoreError, match="chunk 0 is damaged"):
        dl.open("a.zarr").compute()


def test_repair_and_resume_recompute_just_the_damaged_blocks(a):
    def job(**options):
        return dl.store(dl.eigh(dl.open("a.zarr"), return_status=True), "out.zarr", **options)

    job()
    clean = files("out.zarr")
    report = dl.verify("out.zarr", repair=True)
    assert (report.chunks_checked, report.damaged, report.repaired) == (15, {}, False)
    assert files("out.zarr") == clean

    damaged = {"eigenvalues/c/0/0": "flipped", "eigenvectors/c/0/0/0": "zeroed"}
    damaged |= {"status/c/3": "missing", "eigenvectors/c/4/0/0": "truncated"}
    for key, damage in damaged.items():
        DAMAGE[damage](Path("out.zarr", key))
    before = files("out.zarr")
    assert dl.verify("out.zarr").damaged.keys() == damaged.keys()
    assert files("out.zarr") == before

    assert dl.verify("out.zarr", repair=True).repaired
    with pytest.raises(dl.StoreError, match="unfinished"):
        dl.open("out.zarr", "eigenvalues")
    assert not dl.verify("out.zarr").damaged
    assert job(resume=True).blocks_computed == 3
    assert files("out.zarr") == clean


def test_a_power_cut_may_spoil_any_file_but_the_record():
    status = da.from_array(np.uint8([0, 2, 0, 0]), chunks=2)
    dataset = xr.Dataset({"status": ("x", status), "v": ("x", status * 1.0)}, {"x": [5, 6, 7, 8]})
    dl.store(dataset, "out.zarr")
    clean = files("out.zarr")
    for key in clean.keys() - {"zarr.json"}:
        for damage in ("zeroed", "emptied", "missing") if clean[key] else ("missing",):
            DAMAGE[damage](Path("out.zarr", key))
            assert len(dl.verify("out.zarr", repair=True).damaged) == 1, (key, damage)
            assert dl.store(dataset, "out.zarr", resume=True).failures == {dl.Status.SINGULAR: 1}
            assert files("out.zarr") == clean
