"""`rechunk` makes cores whole, within a memory bound."""

import math
import tracemalloc

import dask
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import distlin as dl
from distlin._jobs import RefusedError
from distlin._jobs.rechunking import stages
from tests.storage.stores import files, write


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "chunks", "core_axes"),
    [
        ((12, 10, 11), (1, 10, 11), (0,)),
        ((12, 10, 11), (5, 7, 3), (0,)),
        ((12, 10, 11), (12, 10, 11), (0,)),
        ((6, 4, 50), (1, 1, 50), (0, 1)),
        ((20, 300), (1, 127), (0,)),
        ((200, 3), (7, 3), (0,)),
        ((5, 0, 3), (1, 1, 3), (0,)),
        ((9, 4), (2, 2), (0, -1)),
    ],
)
@pytest.mark.parametrize("most_pieces", [2, 64])
def test_the_copy_is_equal_and_has_whole_cores(shape, chunks, core_axes, most_pieces, monkeypatch):
    monkeypatch.setattr(stages, "_MOST_PIECES", most_pieces)
    cube = np.random.default_rng(0).random(shape)
    dl.rechunk(write("a.zarr", cube, chunks), "out.zarr", core_axes)
    copy = zarr.open_array("out.zarr")
    assert_array_equal(copy[:], cube)
    assert all(copy.chunks[axis] == shape[axis] for axis in core_axes)
    assert math.prod(copy.chunks) <= max(125, math.prod(shape[axis] for axis in core_axes))
    assert not any("stage" in key for key in files("out.zarr"))


@given(st.lists(st.tuples(st.integers(1, 3000), st.integers(1, 3000)), min_size=2, max_size=4))
def test_stages_of_any_cube_are_few_and_small(axes):
    shape, grain = zip(*((max(axis), min(axis)) for axis in axes), strict=True)
    planned = list(stages.plan_stages(shape, grain, (0,), 10_000))
    assert len(planned) <= 10
    assert planned[-1][1][0] == shape[0]
    for block, chunks in planned:
        assert all(size % chunk == 0 for size, chunk in zip(block, chunks, strict=True))
        assert math.prod(map(min, block, shape)) <= 4 * max(10_000, math.prod(grain))
        assert math.prod(block) // math.prod(chunks) <= 8 * 64


def test_memory_is_bounded_by_the_block():
    cube = np.random.default_rng(0).random((64, 200, 200))
    write("a.zarr", cube, (1, 200, 200), compressors=None)
    dl.store(np.ones(1), "warm.zarr")
    with dask.config.set({"distlin.block-size": "1 MiB", "scheduler": "sync"}):
        tracemalloc.start()
        dl.rechunk("a.zarr", "out.zarr", 0)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 4 * 2**20 < cube.nbytes / 4
    assert_array_equal(dl.open("out.zarr", core_axes=0, chunks=-1), cube.transpose(1, 2, 0))


def test_refusals(a):
    np.save("a.npy", a)
    dl.rechunk("a.npy", "out.zarr", 0)
    assert_array_equal(dl.open("out.zarr"), a)
    with pytest.raises(RefusedError, match="already exists"):
        dl.rechunk("a.npy", "out.zarr", 0)
    with pytest.raises(RefusedError, match="option core_axes"):
        dl.rechunk("a.npy", "out.zarr", 1, resume=True)
    with pytest.raises(RefusedError, match="inside the input"):
        dl.rechunk("a.zarr", "a.zarr", 0, overwrite=True)
