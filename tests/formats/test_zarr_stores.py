"""OME-Zarr, and the stores of zarr-python that are neither folders nor URLs."""

import icechunk
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose
from zarr.storage import LocalStore, WrapperStore

import distlin as dl
from tests.formats.files import assert_same
from tests.storage.stores import spd

STACK = spd(40_000)


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_the_finest_level_of_an_ome_image_with_its_axes(version):
    image = np.arange(2 * 8 * 6, dtype="u2").reshape(2, 8, 6)
    axes = [{"name": name, "type": "channel" if name == "c" else "space"} for name in "cyx"]
    multiscales = {"multiscales": [{"axes": axes, "datasets": [{"path": "s0"}, {"path": "a/1"}]}]}
    attributes = {"ome": {"version": version, **multiscales}} if version == "0.5" else multiscales
    root = zarr.create_group("plate.zarr", zarr_format=3 if version == "0.5" else 2)
    group = root.create_group("well", attributes=attributes)
    group.create_array("s0", data=image)
    group.create_array("a/1", data=image[:, ::2, ::2])
    for found in (dl.open("plate.zarr/well", labelled=True), dl.open(root, "well", labelled=True)):
        assert_same(found, image)
        assert found.dims == ("c", "y", "x")
    assert dl.open("plate.zarr/well", "a/1", core_axes="c").shape == (4, 3, 2)


class Metered(WrapperStore):
    fetched = 0

    async def get(self, key, prototype, byte_range=None):
        found = await super().get(key, prototype, byte_range)
        Metered.fetched += 0 if found is None else len(found)
        return found


@pytest.mark.parametrize(
    "layout",
    [
        {"chunks": (5000, 3, 3)},
        {"chunks": (500, 3, 3), "shards": (20_000, 3, 3)},
        {"chunks": (20_000, 3, 3), "compressors": None},
        {"chunks": (5000, 3, 3), "compressors": [zarr.codecs.GzipCodec(level=0)] * 2},
    ],
)
def test_a_job_fetches_each_byte_of_a_wrapped_store_once(layout):
    zarr.create_array("g.zarr", name="a", data=STACK, **layout)
    store, Metered.fetched = Metered(LocalStore("g.zarr", read_only=True)), 0
    dl.store(
        dl.inv(dl.open(store, chunks=(5000, 3, 3) if "shards" in layout else None)), "out.zarr"
    )
    assert Metered.fetched < 1.1 * STACK.nbytes
    assert_allclose(dl.open("out.zarr"), np.linalg.inv(STACK), atol=1e-12)
    zarr.open_array("g.zarr/a")[21_000] = np.eye(3)
    with pytest.raises(dl.StoreError, match="cannot resume"):
        dl.store(dl.inv(dl.open(store)), "out.zarr", resume=True)


@pytest.mark.parametrize("is_committed", [True, False])
def test_a_session_of_icechunk(is_committed):
    repository = icechunk.Repository.create(icechunk.in_memory_storage())
    session = repository.writable_session("main")
    zarr.create_array(session.store, name="a", data=STACK[:900], chunks=(100, 3, 3))

    def run(**options):
        if is_committed and session.has_uncommitted_changes:
            session.commit("values")
        store = (repository.readonly_session("main") if is_committed else session).store
        return dl.store(dl.det(dl.open(store, chunks=(100, 3, 3))), "out.zarr", **options)

    run()
    assert_allclose(dl.open("out.zarr"), np.linalg.det(STACK[:900]))
    assert run(resume=True).blocks_computed == 0
    session = repository.writable_session("main") if is_committed else session
    zarr.open_array(session.store, path="a")[150] = np.eye(3)
    with pytest.raises(dl.StoreError, match="cannot resume"):
        run(resume=True)


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_the_root_that_bioformats2raw_writes(version):
    def ome(attributes):
        return {"ome": {"version": version, **attributes}} if version == "0.5" else attributes

    def add_image(name):
        levels = {
            "multiscales": [{"axes": [{"name": n} for n in "zyx"], "datasets": [{"path": "0"}]}]
        }
        root.create_group(name, attributes=ome(levels)).create_array("0", data=STACK[:4])

    layout = ome({"bioformats2raw.layout": 3})
    root = zarr.create_group("a.zarr", zarr_format=3 if version == "0.5" else 2, attributes=layout)
    root.create_group("OME", attributes=ome({"series": ["0"]}))
    add_image("0")
    assert_same(dl.open("a.zarr", core_axes="z"), STACK[:4].transpose(1, 2, 0))
    assert dl.info("a.zarr")["arrays"]["0/0"]["shape"] == [4, 3, 3]
    add_image("1")
    with pytest.raises(dl.StoreError, match="name an array; it holds 0/, 1/"):
        dl.open("a.zarr")
    for name in ("1", "1/0"):
        assert dl.open("a.zarr", name, labelled=True).dims == ("z", "y", "x")


def test_parts_of_a_plain_chunk_in_icechunk(tmp_path):
    storage = icechunk.local_filesystem_storage(str(tmp_path / "repository"))
    session = icechunk.Repository.create(storage).writable_session("main")
    options = {"chunks": (500, 3, 3), "compressors": None}
    zarr.create_array(session.store, name="a", data=STACK[:900], **options)
    session.commit("values")
    assert_same(dl.open(session.store, chunks=100), STACK[:900])
