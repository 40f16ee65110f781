"""What file managers leave in a folder changes nothing."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import distlin as dl

DESKTOP_FILES = [".DS_Store", "._0", "Thumbs.db", "desktop.ini", ".directory", "@eaDir/0/index"]


def leave_desktop_files(*roots):
    folders = [f for root in map(Path, roots) for f in (root, *root.rglob("*")) if f.is_dir()]
    for path in (folder / name for folder in folders for name in DESKTOP_FILES):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"view settings")


@pytest.mark.parametrize("options", [{}, {"resume": True}, {"overwrite": True}])
def test_a_folder_with_only_desktop_files_is_free(options):
    Path("out").mkdir()
    leave_desktop_files("out")
    dl.store(np.eye(2), "out", **options)
    assert_array_equal(dl.open("out"), np.eye(2))


def test_new_desktop_files_block_no_resume(a):
    dl.store(dl.inv(dl.open("a.zarr")), "out.zarr")
    Path("out.zarr/c/2/0/0").unlink()
    leave_desktop_files("a.zarr", "out.zarr")
    assert dl.store(dl.inv(dl.open("a.zarr")), "out.zarr", resume=True).blocks_computed == 1
    assert_allclose(dl.open("out.zarr"), np.linalg.inv(a), atol=1e-13)
    assert not dl.verify("out.zarr").damaged


def test_desktop_files_keep_no_folder_in_the_way_of_a_new_chunk(a):
    leave_desktop_files("a.zarr")
    dl.store(np.ones(3), "a.zarr", overwrite=True)  # c/0 was a folder, and is now a file.
    assert_array_equal(dl.open("a.zarr"), np.ones(3))


def test_a_zip_file_with_desktop_files_beside_the_store(a):
    Path("packed").mkdir()
    shutil.move("a.zarr", "packed")
    leave_desktop_files("packed")
    assert_array_equal(dl.open(shutil.make_archive("a", "zip", "packed")), a)
