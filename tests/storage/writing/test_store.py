"""What `store` writes, and that other readers agree."""

from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
import tensorstore
import xarray as xr
import zarr
from numpy.testing import assert_array_equal
from zarr import codecs

import distlin as dl
from distlin._jobs import dry_run
from tests.storage.stores import files, record, spd, write


def assert_all_readers_see(path, expected):
    spec = {"driver": "zarr3", "kvstore": f"file://{Path(path).resolve()}"}
    assert_array_equal(dl.open(path).compute(), expected, strict=True)
    assert_array_equal(zarr.open_array(path, mode="r")[...], expected, strict=True)
    assert_array_equal(tensorstore.open(spec).result().read().result(), expected, strict=True)


def test_a_named_tuple_becomes_a_group(a):
    a[3], a[44] = np.nan, np.inf
    report = dl.store(dl.eigh(dl.open(write("a.zarr", a)), return_status=True), "out.zarr")
    assert (report.blocks_total, report.blocks_computed) == (5, 5)
    assert report.failures == {dl.Status.NON_FINITE_INPUT: 2}
    dataset = xr.open_zarr("out.zarr")
    assert dataset.eigenvectors.dims == ("batch_0", "row", "mode")
    assert sorted(zarr.open_group("out.zarr", use_consolidated=False)) == sorted(dataset)
    for name, expected in dl.eigh(a, return_status=True)._asdict().items():
        assert_all_readers_see(f"out.zarr/{name}", expected)
        assert_array_equal(dataset[name].values, expected, strict=True)


@pytest.mark.parametrize(
    "compressors",
    [
        "auto",
        None,
        "zstd",
        codecs.ZstdCodec(level=-5),
        [codecs.GzipCodec(), codecs.Crc32cCodec()],
        codecs.BloscCodec(cname="zstd"),
        {"name": "gzip", "configuration": {"level": 1}},
    ],
    ids=["auto", "none", "name", "codec", "list", "blosc", "dict"],
)
def test_compressors(compressors):
    values = np.concatenate([spd(25), np.zeros((25, 3, 3))])
    dl.store(da.from_array(values, chunks=(20, 3, 3)), "out.zarr", compressors=compressors)
    assert_all_readers_see("out.zarr", values)
    assert record("out.zarr")["outputs"]["result"]["codecs"][-1] == {"name": "crc32c"}


def test_auto_compresses_the_chunks_that_shrink_and_only_those():
    noise = np.random.default_rng(0).normal(size=(8000, 3, 3))
    values = np.concatenate([noise, np.tril(noise), np.ones_like(noise)])
    dl.store(da.from_array(values, chunks=noise.shape), "out.zarr")
    sizes = [Path(f"out.zarr/c/{i}/0/0").stat().st_size for i in range(3)]
    assert sizes[0] == 16 + noise.nbytes + 4
    assert sizes[1] < 0.7 * noise.nbytes
    assert sizes[2] < 0.05 * noise.nbytes
    assert_all_readers_see("out.zarr", values)


@pytest.mark.parametrize("dtype", ["?", "u1", "i4", "u8", "f2", "f4", "c8", "c16", ">f8"])
def test_dtypes(dtype):
    values = np.arange(14).reshape(7, 2).astype(dtype)
    dl.store(da.from_array(values, chunks=(3, 2)), "out.zarr")
    assert_all_readers_see("out.zarr", values.astype(values.dtype.newbyteorder("=")))


@pytest.mark.parametrize("shape", [(3, 3), (0, 3, 3), (4, 0, 0), (2, 0, 3, 3), (1, 1, 1)])
def test_no_batch_and_empty_arrays(shape):
    values = np.broadcast_to(2 * np.eye(shape[-1]), shape)
    lazy = da.from_array(values)
    dl.store({"inv": dl.inv(lazy), "det": dl.det(lazy)}, "out.zarr")
    assert_all_readers_see("out.zarr/inv", dl.inv(values))
    assert_all_readers_see("out.zarr/det", dl.det(values))
    assert xr.open_zarr("out.zarr").det.shape == shape[:-2]
    assert not dl.verify("out.zarr").damaged


def test_numpy_zarr_and_masked_arrays_and_none(a):
    masked = np.ma.masked_greater(a, 3)
    results = {"numpy": a, "zarr": zarr.open_array("a.zarr"), "masked": masked, "none": None}
    dl.store({**results, "lazy": da.from_array(masked, chunks=7, asarray=False)}, "out.zarr")
    assert sorted(dl.info("out.zarr")["arrays"]) == ["lazy", "masked", "numpy", "zarr"]
    for name in ("numpy", "zarr"):
        assert_all_readers_see(f"out.zarr/{name}", a)
    for name in ("masked", "lazy"):
        assert_all_readers_see(f"out.zarr/{name}", masked.filled(np.nan))


def test_chunks_that_are_all_nan_are_written_too():
    dl.store(da.full((4, 2), np.nan, chunks=2), "out.zarr")
    assert sorted(files("out.zarr")) == ["c/0/0", "c/1/0", "ledger/table", "zarr.json"]


def test_what_is_not_written_reads_as_blank_and_is_refused(a):
    a[25] = np.nan
    lazy = dl.open(write("a.zarr", a))
    lu, perm = dl.lu(lazy)
    results = {"lu": lu, "perm": perm, "status": dl.inv(lazy, return_status=True).status}
    with pytest.raises(dl.MatrixError) as failure:
        dl.store(results, "out.zarr")
    assert failure.value.index == (25,)

    group = zarr.open_group("out.zarr")
    assert np.isnan(group["lu"][20:30]).all()
    assert (group["perm"][20:30] == -1).all()
    assert (group["status"][20:30] == dl.Status.NOT_COMPUTED).all()
    for arguments in (["out.zarr", "lu"], ["out.zarr/lu"], [group["lu"]]):
        with pytest.raises(dl.StoreError, match="unfinished"):
            dl.open(*arguments)
        assert_array_equal(dl.open(*arguments, allow_incomplete=True), group["lu"][:])


def test_outputs_of_unlike_shapes_share_a_group(a):
    lazy = dl.open("a.zarr")
    results = {"inv": dl.inv(lazy), "mean": lazy.mean(axis=0), "sum": lazy.sum(), "row": lazy[:7]}
    dl.store(results, "out.zarr")
    dataset = xr.open_zarr("out.zarr")
    for name, array in results.items():
        assert_array_equal(dataset[name], array)


def test_a_copy_by_xarray_may_lack_chunks():
    values = da.concatenate([da.full(3, np.nan), da.ones(3)])
    dl.store({"v": values, "status": da.zeros(6, "u1", chunks=3)}, "out.zarr")
    xr.open_zarr("out.zarr").to_zarr("copy.zarr", consolidated=False)
    assert_array_equal(dl.open("copy.zarr"), values)
    assert_array_equal(dl.open("copy.zarr", "status"), np.zeros(6))


def test_a_block_unlike_its_declaration_is_not_written():
    wrong = da.ones((4, 2), chunks=2).map_blocks(lambda block: block[:1], meta=np.empty((0, 0)))
    with pytest.raises(dl.StoreError, match=r"shape \(1, 2\).*declares \(2, 2\)"):
        dl.store(wrong, "out.zarr")
    assert list(files("out.zarr")) == ["zarr.json"]


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ({"results": {}}, ValueError, "empty"),
        ({"results": (np.eye(2), np.eye(2))}, TypeError, "of type tuple"),
        ({"results": {"../x": np.eye(2)}}, ValueError, "named '../x'"),
        ({"results": {"zarr.json": np.eye(2)}}, ValueError, "named"),
        ({"results": {1: np.eye(2)}}, ValueError, "named 1"),
        ({"results": np.array(["text"])}, TypeError, "dtype <U4"),
        ({"results": da.ones(4)[da.ones(4) > 0]}, ValueError, "compute_chunk_sizes"),
        ({"target": None}, TypeError, "target"),
        ({"target": "out.zip"}, dl.StoreError, "folder"),
        ({"compressors": "best"}, ValueError, "compressors is 'best'"),
        ({"resume": True, "overwrite": True}, ValueError, "exclude"),
    ],
)
def test_bad_arguments_write_nothing(arguments, error, text):
    with pytest.raises(error, match=text):
        dl.store(**{"results": np.eye(2), "target": "out.zarr", **arguments})
    assert not list(Path().iterdir())


def test_a_dry_run_computes_and_writes_nothing(a):
    def refuse(*arguments, **options):
        raise AssertionError("computed")

    with dask.config.set(scheduler=refuse):
        one, two = (dry_run(dl.eigh(dl.open("a.zarr")), "out.zarr", threads=n) for n in (1, 2))
    assert not Path("out.zarr").exists()
    assert (one.blocks_total, one.matrices, one.operations) == (5, 45, ("eigh",))
    assert (one.input_bytes, one.output_bytes) == (a.nbytes, 45 * 12 * 8)
    assert one.outputs["eigenvalues"].chunks == (10, 3)
    assert two.peak_bytes - one.peak_bytes == one.block_bytes >= 10 * 21 * 8
