"""Stores as people have them all give the same numbers."""

import pickle
import shutil
import tracemalloc
import warnings
from pathlib import Path

import dask
import numcodecs
import numpy as np
import pytest
import tensorstore
import zarr
from numpy.testing import assert_array_equal
from zarr import codecs
from zarr.storage import FsspecStore, MemoryStore, ZipStore

import distlin as dl
from tests.storage.stores import files, spd, write

CUBE = spd(7, 5) + np.arange(3)
LAYOUTS = {
    "default": {},
    "raw": {"compressors": None},
    "checksum": {"compressors": [codecs.Crc32cCodec()]},
    "blosc": {"compressors": codecs.BloscCodec(cname="zstd", shuffle="bitshuffle")},
    "blosc-level-0": {"compressors": codecs.BloscCodec(clevel=0)},
    "gzip": {"compressors": [codecs.GzipCodec(), codecs.Crc32cCodec()]},
    "two-compressors": {"compressors": [codecs.GzipCodec(), codecs.ZstdCodec()]},
    "big-endian": {"serializer": codecs.BytesCodec(endian="big")},
    "transposed": {"filters": [codecs.TransposeCodec(order=(2, 0, 3, 1))], "compressors": None},
    "sharded": {"shards": (4, 6, 3, 3)},
    "sharded-two-compressors": {
        "shards": (4, 6, 3, 3),
        "compressors": [codecs.GzipCodec(), codecs.ZstdCodec()],
    },
    "shards-in-shards": {
        "shards": (4, 6, 3, 3),
        "serializer": codecs.ShardingCodec(chunk_shape=(1, 3, 3, 3)),
        "compressors": None,
    },
    "dotted-keys": {"chunk_key_encoding": {"name": "default", "separator": "."}},
    "v2": {"zarr_format": 2},
    "v2-fortran": {"zarr_format": 2, "order": "F", "compressors": None},
    "v2-zlib": {"zarr_format": 2, "compressors": numcodecs.Zlib()},
    "v2-gzip": {"zarr_format": 2, "compressors": numcodecs.GZip()},
    "v2-blosc": {"zarr_format": 2, "compressors": numcodecs.Blosc()},
    "v2-filter": {"zarr_format": 2, "filters": [numcodecs.Shuffle(8)]},
    "v2-nested": {"zarr_format": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}},
}


def assert_reads(source, expected, **options):
    for chunks in (None, 2, (1, 3, -1, -1), -1):
        opened = dl.open(source, chunks=chunks, **options)
        block = opened.blocks[(0,) * opened.ndim].compute()
        assert block.dtype == opened.dtype == expected.dtype
        assert block.flags.c_contiguous
        assert_array_equal(opened.compute(), expected)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_of_zarr_python(layout):
    assert_reads(write("a.zarr", CUBE, (2, 3, 3, 3), **LAYOUTS[layout]), CUBE)


@pytest.mark.parametrize("dtype", ["M8[s]", "m8[ms]"])
def test_sharded_times_with_unwritten_chunks(dtype):
    times = np.full(12, "NaT", dtype)
    times[3:5] = np.arange(2).astype(dtype)
    zarr.create_array("a.zarr", data=times, chunks=(2,), shards=(8,))
    assert_array_equal(dl.open("a.zarr", chunks=3).compute(), times, strict=True)


@pytest.mark.parametrize("compressors", [None, "auto"])
@pytest.mark.parametrize("chunks", [(1, 1, 3, 3), (7, 5, 3, 3), (4, 2, 2, 1), (9, 9, 4, 4)])
def test_any_chunks_give_the_same_result(chunks, compressors):
    source = write("a.zarr", CUBE, chunks, compressors=compressors)
    assert_reads(source, CUBE)
    dl.store(dl.inv(dl.open(source)), "out.zarr")
    assert_array_equal(zarr.open_array("out.zarr")[:], dl.inv(CUBE))


@pytest.mark.parametrize("filters", [None, [numcodecs.Shuffle(8)]])
def test_big_endian_format_2(filters):
    source = write("a.zarr", CUBE.astype(">f8"), (2, 3, 3, 3), zarr_format=2, filters=filters)
    assert_reads(source, CUBE)


@pytest.mark.parametrize(
    ("driver", "metadata"),
    [
        ("zarr", {"dtype": ">f8", "order": "F", "compressor": {"id": "zstd", "level": 1}}),
        ("zarr", {"compressor": {"id": "bz2", "level": 1}}),
        ("zarr3", {"codecs": [{"name": "bytes"}, {"name": "zstd"}, {"name": "crc32c"}]}),
        ("zarr3", {"codecs": [{"name": "bytes"}, {"name": "gzip"}]}),
        ("zarr3", {"codecs": [{"name": "sharding_indexed"}]}),
    ],
)
def test_layouts_of_tensorstore(driver, metadata):
    spec = {"driver": driver, "kvstore": f"file://{Path('a.zarr').resolve()}", "metadata": metadata}
    layout = tensorstore.ChunkLayout(read_chunk_shape=(2, 3, 3, 3))
    options = {"dtype": "float64", "shape": CUBE.shape, "chunk_layout": layout}
    tensorstore.open(spec, create=True, **options).result().write(CUBE).result()
    assert_reads("a.zarr", CUBE)


@pytest.mark.parametrize("layout", ["default", "sharded", "v2"])
@pytest.mark.parametrize("with_top_folder", [False, True])
def test_zipped(layout, with_top_folder):
    write("a.zarr", CUBE, (2, 3, 3, 3), **LAYOUTS[layout])
    shutil.make_archive("a", "zip", *((".", "a.zarr") if with_top_folder else ("a.zarr",)))
    assert_reads("a.zip", CUBE)
    assert_array_equal(pickle.loads(pickle.dumps(dl.open("a.zip"))), CUBE)


def test_zarr_arrays_in_every_kind_of_store():
    write("g.zarr/inner", CUBE, (2, 3, 3, 3))
    shutil.make_archive("g", "zip", "g.zarr")
    local = FsspecStore.from_url(f"file://{Path('g.zarr').resolve()}", read_only=True)
    memory = MemoryStore()
    zarr.create_array(memory, name="inner", data=CUBE, chunks=(2, 3, 3, 3), shards=(2, 6, 3, 3))
    with ZipStore("g.zip", mode="r") as zipped:
        for number, store in enumerate(["g.zarr", local, memory, zipped]):
            array = zarr.open_array(store, path="inner", mode="r")
            assert_reads(array, CUBE)
            dl.store(dl.inv(array), f"{number}.zarr")
            assert_array_equal(dl.open(f"{number}.zarr"), dl.inv(CUBE))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f8", ">f4", "<c16", "<i2"])
def test_npy(order, dtype):
    np.save("a.npy", np.asarray(CUBE, dtype, order=order))
    assert_reads("a.npy", CUBE.astype(np.dtype(dtype).newbyteorder("=")))


@pytest.mark.parametrize("order", "CF")
def test_npy_is_read_a_block_at_a_time(order):
    cube = np.random.default_rng(0).random((20, 300, 200))
    np.save("a.npy", np.asarray(cube, order=order))
    opened = dl.open("a.npy", core_axes=(0,), chunks=(70, 30, -1))
    tracemalloc.start()
    block = opened.blocks[1, 2].compute()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(block, cube.transpose(1, 2, 0)[70:140, 60:90])
    assert peak < cube.nbytes / 4


def test_npy_is_never_unpickled():
    np.save("a.npy", np.array([{}, []], object), allow_pickle=True)
    with pytest.raises(dl.StoreError, match="pickled"):
        dl.open("a.npy")


@pytest.mark.parametrize(
    "name", ["two words", "données 行列", "a[0]*?", "a::b", "50%20", "~", "#{x}"]
)
def test_a_path_is_only_text(name, a, monkeypatch):
    Path("a.zarr").rename(name)
    opened = dl.open(name)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    dl.store({name: opened}, Path(name))
    assert_array_equal(dl.open(Path(name).resolve().as_uri(), name), a)


def test_opening_reads_no_chunk_and_writes_nothing(a):
    Path("a.zarr/c/0/0/0").write_bytes(b"not a chunk")
    before = files(".")
    assert dl.open("a.zarr").shape == a.shape
    assert files(".") == before


def test_unwritten_chunks_of_other_tools_are_the_fill_value():
    zarr.create_array("a.zarr", shape=(4, 2), chunks=(2, 2), dtype="f8", fill_value=7)[:2] = 1
    assert_array_equal(dl.open("a.zarr"), [[1, 1], [1, 1], [7, 7], [7, 7]])


def test_an_input_that_vanishes_does_not_read_as_fill_values(a):
    opened = dl.open("a.zarr")
    shutil.rmtree("a.zarr")
    with pytest.raises(dl.StoreError, match=r"a\.zarr is gone"):
        opened.compute()


def test_blocks_are_multiples_of_chunks_grown_from_the_last_axis():
    write("a.zarr", np.ones((8, 12, 4, 4)), (1, 3, 2, 2))
    with dask.config.set({"distlin.block-size": 7 * 16 * 8}):
        assert dl.open("a.zarr").chunksize == (1, 6, 4, 4)
    with dask.config.set({"distlin.block-size": 1}):
        assert dl.open("a.zarr").chunksize == (1, 3, 2, 2)
        assert dl.open("a.zarr", chunks={0: 5}).chunksize == (5, 3, 2, 2)


@pytest.mark.parametrize(("core_axes", "order"), [((0,), (1, 2, 0)), ((-1, 0), (1, 2, 0))])
def test_core_axes_move_last_and_stay_whole(core_axes, order):
    cube = np.random.default_rng(0).random((6, 8, 9))
    opened = dl.open(write("a.zarr", cube, (1, 4, 5)), core_axes=core_axes)
    assert all(n == 1 for n in opened.numblocks[-len(core_axes) :])
    assert_array_equal(opened, cube.transpose(order))


def test_a_group_needs_a_name_only_if_it_has_several_data_arrays():
    group = zarr.create_group("g.zarr")
    group.create_array("a", data=CUBE)
    group.create_array("a_status", data=np.zeros(7, "u1"))
    group.create_array("y", data=np.arange(7), dimension_names=["y"])
    with warnings.catch_warnings(action="ignore"):  # Format 3 does not specify it yet.
        zarr.consolidate_metadata("g.zarr")
    assert_array_equal(dl.open("g.zarr"), CUBE)

    group.create_array("b", data=CUBE + 1)  # The consolidated metadata is now stale.
    group.create_group("sub").create_array("c", data=CUBE + 2)
    assert_array_equal(dl.open("g.zarr", "b"), CUBE + 1)
    assert_array_equal(dl.open("g.zarr", "sub/c"), CUBE + 2)
    for name in (None, "absent", "../g.zarr/a"):
        with pytest.raises(dl.StoreError, match="holds a, b, a_status, sub/, y"):
            dl.open("g.zarr", name)


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ({"source": "absent.zarr"}, dl.StoreError, "no Zarr array or group at .*absent"),
        ({"source": "a.zarr/zarr.json"}, dl.StoreError, "is a file"),
        ({"source": "absent.npy"}, dl.StoreError, "absent.npy"),
        ({"source": "nosuch://bucket/a"}, dl.StoreError, "cannot reach"),
        ({"source": dask.array.eye(2)}, TypeError, "source is of type Array"),
        ({"source": ""}, ValueError, "needs to be a path"),
        ({"name": "a"}, dl.StoreError, "is one array"),
        ({"core_axes": (3,)}, ValueError, "core_axes"),
        ({"core_axes": (0, -3)}, ValueError, "distinct"),
        ({"core_axes": "time"}, TypeError, "integers"),
        ({"chunks": (1, 2)}, ValueError, "chunks is"),
        ({"chunks": 0}, ValueError, "chunks is"),
        ({"chunks": -5}, ValueError, "chunks is"),
        ({"chunks": 1.5}, ValueError, "chunks is"),
    ],
)
def test_bad_arguments(arguments, error, text, a):
    with pytest.raises(error, match=text):
        dl.open(**{"source": "a.zarr", **arguments})
