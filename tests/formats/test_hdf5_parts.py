"""HDF5 datasets whose values lie in other files: virtual, linked or raw. h5py gives the answers."""

import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from h5py import h5d, h5p, h5s, h5t
from numpy.testing import assert_array_equal

import distlin as dl
from distlin._io.sources.hdf5 import selections
from tests.formats.files import assert_same

VALUES = np.arange(1.0, 1 + 12 * 4 * 6).reshape(12, 4, 6)
S = np.s_


def write(path, values=VALUES, **options):
    Path(path).parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file.create_dataset("v", data=values, **options)
    return str(path)


def virtual(path, *parts, shape=VALUES.shape, dtype="f8"):
    """Each part is a file, the index to take from its `v`, and the index at which to put that."""
    layout = h5py.VirtualLayout(shape, dtype)
    for source, taken, placed in parts:
        layout[placed] = h5py.VirtualSource(source, "v", VALUES.shape)[taken]
    with h5py.File(path, "a") as file:
        file.create_virtual_dataset("v", layout, fillvalue=-5)
    return str(path)


def link(path, target):
    with h5py.File(path, "w") as file:
        file["outside"] = h5py.ExternalLink(target, "/")
        file["v"] = h5py.SoftLink("outside/v")
    return path


def low_level(path, shape, most, *mappings):
    """Each mapping is hyperslabs of the virtual dataset, a file, and hyperslabs of its `v`."""

    def space(slabs):
        made = h5s.create_simple(shape, most)
        for number, slab in enumerate(slabs):
            made.select_hyperslab(*slab, op=h5s.SELECT_OR if number else h5s.SELECT_SET)
        return made

    settings = h5p.create(h5p.DATASET_CREATE)
    for placed, source, taken in mappings:
        settings.set_virtual(space(placed), source.encode(), b"v", space(taken))
    with h5py.File(path, "w") as file:
        h5d.create(file.id, b"v", h5t.NATIVE_DOUBLE, space([]), dcpl=settings)
    return path


def assert_as_h5py_reads(path):
    with h5py.File(path) as file:
        expected = file["v"][...]
    assert expected.max() > 0
    for chunks in (None, 3):
        assert_same(dl.open(path, "v", chunks=chunks), expected)


@pytest.mark.parametrize(
    ("shape", "parts"),
    [
        ((30, 4, 6), [(S[:], S[:12]), (S[2:9], S[20:27])]),
        ((24, 4, 6), [(S[:], S[::2]), (S[:], S[1::2])]),
        ((2, 12, 4, 6), [(S[:], S[0]), (S[:], S[1])]),
        ((4, 6), [(S[3], S[:]), (S[5, 1], S[2])]),
        ((12, 4, 6), [(S[::3, :, 1::2], S[4:8, :, :3]), (S[[0, 1, 7]], S[[1, 9, 10]])]),
        ((50, 6), [(S[:], S[1:49]), (S[0, 0, 0], S[0, 2])]),
        ((12, 4, 6), [(S[h5py.MultiBlockSlice(1, 4, 3, 2)], S[h5py.MultiBlockSlice(0, 5, 2, 3)])]),
    ],
    ids=["gaps", "interleaved", "stacked", "overlaid", "picked", "reshaped", "blocks"],
)
def test_every_kind_of_mapping(shape, parts, monkeypatch):
    monkeypatch.setattr(selections, "_POINTS", 20)
    monkeypatch.setattr(selections, "_BOX_ENTRIES", 30)
    files = [write("a.h5"), write("b.h5", (VALUES * 3).astype(">i4"), compression="gzip")]
    sources = ((file, *part) for file, part in zip(files, parts, strict=False))
    assert_as_h5py_reads(virtual("all.h5", *sources, shape=shape))


def test_selections_that_are_no_boxes():
    placed = [((0, 0, 0), (5, 1, 6)), ((3, 1, 2), (2, 3, 2))]
    taken = [((1, 0, 0), (1, 4, 6)), ((7, 1, 0), (2, 3, 3))]
    shape = VALUES.shape
    assert_as_h5py_reads(low_level("all.h5", shape, shape, (placed, write("a.h5"), taken)))


@pytest.mark.parametrize("dtype", ["i1", "u1", "f4"])
def test_values_are_converted_to_the_virtual_type(dtype):
    assert_as_h5py_reads(
        virtual("all.h5", (write("a.h5", VALUES * 1.7 - 190), ..., ...), dtype=dtype)
    )


def test_sources_that_grow():
    most, rows = (h5s.UNLIMITED, 4, 6), ((h5s.UNLIMITED, 1, 1), (4, 1, 1), (2, 4, 6))
    everything = [((0, 0, 0), (1, 1, 1), (1, 1, 1), (h5s.UNLIMITED, 4, 6))]
    write("a.h5", VALUES[:4], maxshape=(None, 4, 6))
    write("b%.h5", VALUES[5:], maxshape=(None, 4, 6))
    parts = [
        ([((0, 0, 0), *rows)], "a.h5", everything),
        ([((2, 0, 0), *rows)], "b%%.h5", everything),
    ]
    assert_as_h5py_reads(low_level("all.h5", (0, 4, 6), most, *parts))


def test_numbered_sources_and_a_gap_among_them():
    for number in range(4):
        write(f"part{number}.h5", VALUES[3 * number : 3 * number + 3])
    placed = [((0, 0, 0), (h5s.UNLIMITED, 1, 1), (3, 1, 1), (3, 4, 6))]
    low_level("all.h5", (3, 4, 6), (h5s.UNLIMITED, 4, 6), (placed, "part%b.h5", []))
    assert_same(dl.open("all.h5", chunks=2), VALUES)
    os.remove("part1.h5")
    with pytest.raises(dl.StoreError, match=r"no file .*part1\.h5"):
        dl.open("all.h5")


def test_more_sources_than_files_may_be_open():
    layout = h5py.VirtualLayout((150, 6), "f8")
    for row in range(150):
        source = write(f"{row}.h5", np.full(6, row + 1.0), chunks=(3,))
        layout[row] = h5py.VirtualSource(source, "v", (6,))
    with h5py.File("all.h5", "w") as file:
        file.create_virtual_dataset("v", layout)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 40, limits[1]))
    try:
        found = dl.open("all.h5").compute()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert_array_equal(found, np.arange(1, 151).repeat(6).reshape(150, 6))


def chain():
    """Two links lead to a virtual dataset of another, and a third link on to a raw file."""
    write("held.h5", external=[("raw.bin", 8, VALUES.nbytes)])
    virtual("inner.h5", (link("third.h5", "held.h5"), ..., ...))
    virtual("outer.h5", ("inner.h5", ..., ...))
    return link("first.h5", link("second.h5", "outer.h5"))


BEHIND = ["second.h5", "outer.h5", "inner.h5", "third.h5", "held.h5", "raw.bin"]


@pytest.mark.parametrize("name", BEHIND)
def test_each_file_behind_a_dataset_is_needed_and_watched(name):
    opened = dl.open(chain(), "v")
    assert_same(opened, VALUES)
    os.truncate(name, 100)
    with pytest.raises(dl.StoreError, match=f"{name} is not as it was"):
        opened.compute()
    with pytest.raises(dl.StoreError, match=f"{name} is truncated"):
        dl.open("first.h5", "v")
    os.remove(name)
    with pytest.raises(dl.StoreError, match=f"no file .*{name}"):
        dl.open("first.h5", "v")


def test_a_resume_sees_a_change_to_the_last_file():
    dl.store(dl.open(chain(), "v"), "out.zarr")
    assert not dl.store(dl.open("first.h5", "v"), "out.zarr", resume=True).blocks_computed
    Path("raw.bin").write_bytes(bytes(8) + (VALUES + 1).tobytes())
    with pytest.raises(dl.StoreError, match="cannot resume"):
        dl.store(dl.open("first.h5", "v"), "out.zarr", resume=True)


def test_a_source_that_lacks_what_is_taken():
    virtual("all.h5", (write("a.h5", VALUES[:5]), S[2:8], S[:6]))
    with pytest.raises(dl.StoreError, match=r"a\.h5/v has the shape \(5, 4, 6\)"):
        dl.open("all.h5")
    h5py.File("a.h5", "w").close()
    for mode in ("r", "r+"):
        with (
            h5py.File("all.h5", mode) as file,
            pytest.raises(dl.StoreError, match="no dataset 'v'"),
        ):
            dl.open(file["v"])
    assert "a.h5 has no dataset" in dl.info("all.h5")["arrays"]["v"]["unsupported"]


def test_a_source_that_another_process_is_writing():
    opened = dl.open(virtual("all.h5", (write("a.h5", compression="gzip"), ..., ...)))
    hold = "import h5py; file = h5py.File('a.h5', 'r+'); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold], **pipes) as writer:
        writer.stdout.readline()
        with pytest.raises(dl.StoreError, match=r"a\.h5"):
            opened.compute()
        with h5py.File("a.h5", locking=False) as file:
            unlocked = dl.open(file["v"])
        assert_same(unlocked, VALUES)
        writer.communicate(b"\n")


@pytest.mark.parametrize("make", [link, lambda path, to: virtual(path, (to, ..., ...))])
def test_files_that_name_one_another_in_a_circle(make):
    make("a.h5", "b.h5"), make("b.h5", "a.h5")
    with pytest.raises(dl.StoreError, match=r"circle|its own sources"):
        dl.open("a.h5", "v")


def test_files_that_were_moved(tmp_path, monkeypatch):
    parts = [(write(tmp_path / "old/a.h5"), S[:6], S[:6]), ("b.h5", S[6:], S[6:])]
    write("old/b.h5"), write("b.h5", -VALUES)
    virtual("old/all.h5", *parts)
    os.rename("old", "new")
    assert_as_h5py_reads("new/all.h5")
    os.mkdir("far")
    shutil.move("new/a.h5", "far")
    monkeypatch.setenv("HDF5_VDS_PREFIX", "${ORIGIN}/../far")
    assert_same(dl.open("new/all.h5"), VALUES)


def test_raw_files_that_split_a_value_and_another_working_folder(monkeypatch):
    segments = [("a.bin", 3, 1001), ("b.bin", 0, 50), ("a.bin", 2000, h5py.h5f.UNLIMITED)]
    path = os.path.abspath(write("raw.h5", VALUES.astype(">f8"), external=segments))
    assert_as_h5py_reads(path)
    os.mkdir("elsewhere")
    monkeypatch.chdir("elsewhere")
    assert_same(dl.open(path, core_axes=0, chunks=2), VALUES.transpose(1, 2, 0))
