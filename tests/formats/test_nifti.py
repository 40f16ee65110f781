"""NIfTI images give what nibabel gives."""

import gzip
import os
import pickle
from pathlib import Path

import nibabel
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import distlin as dl
from distlin._cli import main
from tests.formats.files import DIPY, NIBABEL, assert_same
from tests.storage.stores import flip_bit

SAMPLES = [DIPY / name for name in ("small_64D.nii", "small_25.nii.gz", "S0_10slices.nii.gz")]
SAMPLES += [NIBABEL / f"{name}.nii" for name in ("anatomical", "functional", "row_major.dconn")]
SAMPLES += [NIBABEL / "example_nifti2.nii.gz"]


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.name)
def test_samples_with_scaling_and_either_byte_order(path):
    expected = np.asarray(nibabel.load(path).dataobj)
    assert_same(dl.open(path), expected)
    assert_same(dl.open(path, core_axes=0, chunks=7), np.moveaxis(expected, 0, -1))


def test_the_affine_comes_through_rechunk_and_operations():
    path = NIBABEL / "functional.nii"
    image = nibabel.load(path)
    np.save("design.npy", np.ones((image.shape[-1], 1)))
    assert main(["rechunk", str(path), "series.zarr", "--core-axes", "t"]) == 0
    assert main(["run", "regress", "design.npy", "series.zarr", "-o", "command.zarr"]) == 0
    dl.store(dl.regress(np.load("design.npy"), dl.open(path, labelled=True)), "python.zarr")
    for store in ("command.zarr", "python.zarr"):
        coef = xr.open_zarr(store).coef
        assert coef.dims[:3] == ("x", "y", "z")
        np.testing.assert_allclose(coef[..., 0], image.get_fdata().mean(axis=-1))
        assert_array_equal(np.reshape(coef.affine.matrix, (4, 4)), image.affine)


def test_a_process_unpacks_a_gzipped_file_once(monkeypatch):
    path = NIBABEL / "example4d.nii.gz"
    expected = np.asarray(nibabel.load(path).dataobj)
    opened = dl.open(path, chunks=(32, 32, 8, 1))
    passes, real = [], gzip.open
    monkeypatch.setattr(gzip, "open", lambda path: passes.append(path) or real(path))
    assert_same(opened, expected)
    assert len(passes) == 1
    for _ in range(3):  # as a worker gets its tasks
        assert_same(pickle.loads(pickle.dumps(opened))[:9], expected[:9])
    assert len(passes) == 2


@pytest.mark.parametrize("name", ["small_64D.nii", "S0_10slices.nii.gz"])
def test_a_truncated_image(name):
    Path(name).write_bytes((DIPY / name).read_bytes()[:-1])
    with pytest.raises(dl.StoreError, match=f"{name} is truncated"):
        dl.open(name)[0, 0, 0].compute()


def test_a_flipped_bit_in_a_gzipped_image():
    Path("a.nii.gz").write_bytes(gzip.compress(SAMPLES[0].read_bytes(), compresslevel=0))
    flip_bit("a.nii.gz", os.path.getsize("a.nii.gz") // 3)
    with pytest.raises(dl.StoreError, match=r"a\.nii\.gz is truncated or damaged"):
        dl.open("a.nii.gz")[0, 0, 0].compute()


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
def test_an_offset_of_zero_means_after_the_header(name, kind):
    values = np.arange(600, dtype="f4").reshape(10, 12, 5)
    data = bytearray(kind(values, np.eye(4)).to_bytes())
    np.frombuffer(data, kind.header_class.template_dtype, 1)["vox_offset"] = 0
    Path(name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    assert_same(dl.open(name), values)
