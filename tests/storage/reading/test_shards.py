"""Shards: written for readers who want small chunks, and read without zarr-python."""

import os
from pathlib import Path

import dask
import numpy as np
import pytest
import tensorstore
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from zarr.codecs import BytesCodec, ShardingCodec, TransposeCodec

import distlin as dl
from distlin._cli import main
from distlin._io.sources.zarr import layout
from tests.storage.stores import files, flip_bit, spd, write

CUBE = spd(11, 14)


@pytest.fixture
def cube():
    with dask.config.set({"distlin.block-size": 6000}):
        yield dl.open(write("a.zarr", CUBE, (2, 14, 3, 3)))


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [((2, 3), (2, 3)), (4, (4, 4)), ((-1, 1), (11, 1)), ((99, 5), (11, 5)), ({"x": 2}, (11, 2))],
)
def test_each_block_is_a_shard_that_other_tools_read(chunks, expected, cube):
    result = dl.eigh(xr.DataArray(cube, dims=("y", "x", "i", "j")))
    report = dl.store(result, "out.zarr", chunks=chunks)
    values, vectors = (zarr.open_array(f"out.zarr/{name}") for name in result._fields[:2])
    assert (values.chunks, vectors.chunks) == ((*expected, 3), (*expected, 3, 3))
    assert len(files("out.zarr/eigenvalues/c")) == report.blocks_total > 1
    spec = {"driver": "zarr3", "kvstore": f"file://{Path('out.zarr/eigenvalues').resolve()}"}
    for found in (values[:], tensorstore.open(spec).result(), dl.open("out.zarr", "eigenvalues")):
        assert_allclose(found, np.linalg.eigvalsh(CUBE), rtol=1e-12)


def test_damage_in_a_shard_is_found_repaired_and_resumed(cube):
    def run(**options):
        return dl.store(dl.inv(cube * 2), "out.zarr", **options)

    run(chunks=(1, 4))
    before = files("out.zarr/c")
    flip_bit("out.zarr/c/0/0/0/0", 100)
    flip_bit("out.zarr/c/1/0/0/0", -9)  # in the index
    os.truncate("out.zarr/c/2/0/0/0", 50)
    assert len(dl.verify("out.zarr", repair=True).damaged) == 3
    assert run(resume=True).blocks_computed == 3
    assert files("out.zarr/c") == before


def test_the_flag_and_the_count_of_failures(capsys):
    write("a.zarr", np.where(np.arange(14)[:, None, None] == 5, 0, CUBE), (2, 14, 3, 3))
    command = ["run", "inv", "a.zarr", "-o", "out.zarr", "--on-error", "nan", "--chunks"]
    assert main([*command, "2"]) == 2
    assert "--chunks is (2,), but needs to fit the batch" in capsys.readouterr().err
    assert main([*command, "2,3"]) == 0
    found = dl.info("out.zarr")
    assert found["arrays"]["status"]["chunks"] == [2, 3]
    assert found["job"]["failures"] == {"SINGULAR": 11}
    assert not dl.verify("out.zarr").damaged


@pytest.mark.parametrize("chunks", [0, (2, -2), 1.5, "auto", (2, 2, 3, 3), {"z": 2}])
def test_chunks_that_do_not_fit(chunks, cube):
    with pytest.raises(ValueError, match="store: chunks is"):
        dl.store(dl.inv(cube), "out.zarr", chunks=chunks)
    assert not Path("out.zarr").exists()


@pytest.mark.parametrize(
    "settings",
    [
        {"index_location": "start"},
        {"index_codecs": [BytesCodec(endian="big")]},
        {"codecs": [TransposeCodec(order=(3, 1, 0, 2)), BytesCodec(endian="big")]},
    ],
)
def test_shards_of_other_writers_need_no_zarr_python(settings, monkeypatch):
    values = CUBE.copy()
    values[:4, :3] = 7  # Chunks that hold only the fill value are left out.
    serializer = ShardingCodec(chunk_shape=(2, 3, 3, 3), **settings)
    write("a.zarr", values, (6, 6, 3, 3), serializer=serializer, compressors=None, fill_value=7)
    monkeypatch.delattr(layout, "ChunksByZarr")
    for chunks in (-1, (1, 5, 3, 3), (3, 4, 2, 3)):
        assert_array_equal(dl.open("a.zarr", chunks=chunks), values)
