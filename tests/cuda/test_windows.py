"""Each thread reads its window in place, and only the array itself goes to the GPU."""

import dask.array as da
import numpy as np
import pytest
from scipy import ndimage

import distlin as dl
from tests.cuda.cases import QUIETLY
from tests.ops.checks import assert_close
from tests.windows.reference import MODES, by_numpy, image, placed, total

pytestmark = [QUIETLY, pytest.mark.usefixtures("cupy")]

A = image(13, 21)


@pytest.mark.parametrize("mode", MODES)
def test_windows_of_an_array_on_the_device_stay_there(cupy, mode):
    weights = np.arange(1, 13).reshape(4, 3)
    expected = (by_numpy(A, {0: 4, 1: 3}, mode, 2, {1: 2}) * weights).sum((2, 3))
    for a in (cupy.array(A), da.from_array(cupy.array(A), 8, asarray=False)):
        result = placed(dl.windows(a, (4, 3), mode=mode, fill=2, step=(1, 2)))
        result = result.compute(scheduler="sync") if isinstance(a, da.Array) else result
        assert type(result) is cupy.ndarray
        np.testing.assert_array_equal(result.get(), expected)


def test_windows_from_the_host_are_not_copied_one_by_one(cupy, engine, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    sizes, upload = [], cupy.array
    monkeypatch.setattr(
        cupy, "array", lambda a, *r, **k: sizes.append(a.size) or upload(a, *r, **k)
    )
    dl.store(A, "a.zarr")
    dl.store(total(dl.windows(dl.open("a.zarr", chunks=(8, 8)), (7, 7))), "out.zarr")
    assert_close(dl.open("out.zarr"), 49 * ndimage.uniform_filter(A, 7, mode="mirror"), 1e-14)
    values = dl.svdvals(dl.windows(A.astype(np.int16), (3, 3)))
    assert_close(values, np.linalg.svdvals(by_numpy(A, {0: 3, 1: 3})), 1e-14)
    assert 0 < max(sizes) < 2 * A.size
