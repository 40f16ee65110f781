"""One place is known by all of its names."""

import shutil
from pathlib import Path

import dask.array as da
import numpy as np
import obstore
import pytest
import zarr
from numpy.testing import assert_array_equal
from zarr.storage import FsspecStore, LocalStore, ObjectStore, WrapperStore

import distlin as dl
from tests.storage.stores import files, write

URLS = [
    "file://{}",
    "FILE://{}",
    "file:{}",
    "file://localhost{}",
    "local://{}",
    "simplecache::file://{}",
    "simplecache::file://localhost{}",
    "filecache::local://{}/",
    "dir://.::file://{}",
]


class Proxy(WrapperStore):
    """A store of the user's own, which does not show where it reads."""

    def __init__(self, folder):
        self.find = lambda: LocalStore(folder, read_only=True)

    _store = property(lambda self: None)
    read_only, _is_open = True, True

    async def _ensure_open(self):
        pass

    async def get(self, *arguments, **options):
        return await self.find().get(*arguments, **options)

    def list_prefix(self, prefix):
        return self.find().list_prefix(prefix)


STORES = {
    "wrapped twice": lambda here: WrapperStore(WrapperStore(LocalStore(here, read_only=True))),
    "obstore": lambda here: ObjectStore(obstore.store.LocalStore(here), read_only=True),
    "wrapped obstore": lambda here: WrapperStore(STORES["obstore"](here)),
    "fsspec": lambda here: FsspecStore.from_url(f"local://{here}", read_only=True),
    "fsspec cache": lambda here: FsspecStore.from_url(f"simplecache::file://{here}", {}, True),
    "own": Proxy,
}


def assert_refused(results, target):
    before = files(".")
    with pytest.raises(dl.StoreError, match="inside the input"):
        dl.store(results, target, overwrite=True)
    assert files(".") == before


@pytest.mark.parametrize("url", URLS)
def test_urls_of_a_local_folder(url, a):
    here = "/" + Path.cwd().as_posix().lstrip("/")  # On Windows, a URL's path starts /C:/.
    source, target = url.format(f"{here}/a.zarr"), url.format(f"{here}/out.zarr")
    assert_refused(dl.open("a.zarr"), source)
    assert_refused(dl.open(source), "a.zarr")
    dl.store(dl.open(source), target)
    assert sorted(path.name for path in Path().iterdir()) == ["a.zarr", "out.zarr"]
    assert_array_equal(zarr.open_array("out.zarr"), a)


@pytest.mark.parametrize("store", STORES)
def test_an_input_in_a_store_that_wraps_a_folder(store, a):
    zarr.create_group("g.zarr").create_array("a", data=a, chunks=(1, 3, 3), shards=(15, 3, 3))
    array = zarr.open_array(STORES[store](Path.cwd()), path="g.zarr/a", mode="r")
    for lazy in (dl.open(array), da.from_zarr(array)):
        for target in ("g.zarr", "g.zarr/a"):
            assert_refused(lazy, target)
    dl.store(dl.open(array, chunks=(7, 3, 3)), "a.zarr", overwrite=True)
    assert_array_equal(dl.open("a.zarr"), a)


def test_a_folder_that_is_read_through_a_web_server(web, a):
    assert_refused(dl.open(f"{web.url}/a.zarr"), "a.zarr")
    shutil.copytree("a.zarr", "copy.zarr")
    dl.store(-dl.open(f"{web.url}/a.zarr"), "copy.zarr", overwrite=True)
    assert_array_equal(dl.open("copy.zarr"), -a)


def test_an_input_whose_chunks_are_links_into_the_target(a):
    write("linked.zarr", np.zeros_like(a))
    shutil.rmtree("linked.zarr/c", ignore_errors=True)
    Path("linked.zarr/c").symlink_to(Path("a.zarr/c").resolve())
    assert_refused(dl.open("linked.zarr"), "a.zarr")


def test_a_zip_file_behind_a_url(a):
    dl.store(a, "out.zarr")
    opened = dl.open(f"zip://::file://{shutil.make_archive('out.zarr/a', 'zip', 'a.zarr')}")
    assert_array_equal(opened, a)
    assert_refused(opened, "out.zarr")
