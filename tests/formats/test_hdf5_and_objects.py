"""HDF5 files, and objects that can only be sliced."""

import os
import pickle
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import distlin as dl
from distlin._cli import main
from distlin._io.sources import libraries
from tests.formats.files import OSTIA, assert_same
from tests.storage.stores import flip_bit, spd

STRAIN = spd(23, 5)


def write(path="run.h5", values=STRAIN, userblock_size=None, **options):
    with h5py.File(path, "w", userblock_size=userblock_size) as file:
        file.create_dataset("group/strain", data=values, **options)
    return path


@pytest.mark.parametrize("dtype", ["<f8", ">f4", ">i2", ">c16", "?"])
@pytest.mark.parametrize(
    "options",
    [
        {"userblock_size": 512},
        {"chunks": (4, 2, 3, 2)},
        {"chunks": STRAIN.shape},
        {"chunks": (4, 5, 3, 3), "compression": "gzip", "shuffle": True},
    ],
)
def test_layouts_and_byte_orders(dtype, options, monkeypatch):
    monkeypatch.setattr(libraries, "_PIECE_ENTRIES", 400)
    monkeypatch.setattr(libraries, "_SHORTEST_RUN", 20)
    monkeypatch.setattr(libraries, "_MOST_RUNS", 20)
    path = write(values=STRAIN.astype(dtype), **options)
    for chunks in (None, (9, 3, 2, 3)):
        assert_same(dl.open(path, "group/strain", chunks=chunks), STRAIN.astype(dtype))


def test_the_command_line_with_scales_and_any_suffix():
    with h5py.File(write("run.dat"), "a") as file:
        strain = file["group/strain"]
        file["step"] = np.arange(23) * 0.5
        file["step"].attrs["units"] = np.bytes_("s")
        strain.dims[0].attach_scale(file["step"])
        for axis, label in enumerate(["gauge", "i", "j"], 1):
            strain.dims[axis].label = label
    assert main(["run", "det", "run.dat/group/strain", "-o", "out.zarr"]) == 0
    found = xr.open_zarr("out.zarr").result
    assert_allclose(found, np.linalg.det(STRAIN))
    assert (found.dims, found.step.units, found.step[3]) == (("step", "gauge"), "s", 1.5)
    assert dl.info("run.dat")["arrays"]["group/strain"]["shape"] == [23, 5, 3, 3]


@pytest.mark.parametrize("name", ["sst.h5", "sst", "sst.2024"])
def test_a_netcdf_file_under_another_name(name):
    Path(name).write_bytes(OSTIA.read_bytes())
    found = dl.open(name, "surface_temperature", labelled=True)
    expected = xr.load_dataset(OSTIA, decode_coords="all").surface_temperature
    xr.testing.assert_equal(found, expected)


def test_unwritten_damaged_and_truncated():
    with h5py.File(write(compression="gzip"), "a") as file:
        file.create_dataset("blank", (4, 2), "f8", fillvalue=7)
        start = file["group/strain"].id.get_chunk_info(0).byte_offset
    assert_array_equal(dl.open("run.h5", "blank"), np.full((4, 2), 7))
    with pytest.raises(dl.StoreError, match="name an array; it holds blank, group/strain"):
        dl.open("run.h5")
    flip_bit("run.h5", start + 40)
    with pytest.raises(dl.StoreError, match=r"run\.h5/group/strain is damaged"):
        dl.open("run.h5", "group/strain").compute()
    os.truncate("run.h5", os.path.getsize("run.h5") - 1)
    with pytest.raises(dl.StoreError, match=r"run\.h5 is truncated"):
        dl.open("run.h5", "blank")


def test_a_dataset_of_h5py():
    with h5py.File(write(), "r") as file:
        opened = dl.open(file["group/strain"])
        assert isinstance(dl.det(file["group/strain"]), np.ndarray)
    assert_same(pickle.loads(pickle.dumps(opened)), STRAIN)
    with h5py.File("run.h5", "a") as file:
        file["group/strain"][0] = 0  # It is not flushed.
        assert_array_equal(dl.open(file["group/strain"])[:2], [0 * STRAIN[0], STRAIN[1]])
        huge = file.create_dataset("huge", (10**11, 3, 3), "f8", chunks=(1000, 3, 3))
        with pytest.raises(dl.StoreError, match=r"inv: a would be read whole.*dl\.open"):
            dl.inv(huge)


class Counted:
    def __init__(self, values):
        self.values, self.shape, self.dtype, self.sizes = values, values.shape, values.dtype, []

    def __getitem__(self, index):
        self.sizes.append(self.values[index].size)
        return self.values[index]


def test_any_object_is_read_once_in_blocks_and_a_resume_compares_all_of_it():
    given = Counted(STRAIN.copy())

    def run(**options):
        return dl.store(dl.inv(dl.open(given, chunks=(1, 5, 3, 3))), "out.zarr", **options)

    run()
    assert max(given.sizes) == 45
    assert sum(given.sizes) < 1.02 * STRAIN.size
    assert_allclose(dl.open("out.zarr"), np.linalg.inv(STRAIN))
    assert run(resume=True).blocks_computed == 0
    given.values[5, 2] *= 2
    with pytest.raises(dl.StoreError, match="cannot resume"):
        run(resume=True)


@pytest.mark.parametrize("options", [{}, {"chunks": STRAIN.shape}, {"compression": "gzip"}])
def test_a_file_that_was_just_written_through_an_open_handle(options):
    with h5py.File(write(**options), "a") as file:
        (strain := file["group/strain"])[3] = 7
        (other := file.create_dataset("other", data=STRAIN, **options))[5] = 1
        opened = dl.open("run.h5", "group/strain"), dl.open("run.h5", "other", labelled=True)
        assert_same(opened[0], strain[...])
        assert_same(opened[1], other[...])


@pytest.mark.parametrize("flags", [{"locking": False}, {"locking": True}, {"swmr": True}])
def test_a_file_that_is_open_with_other_flags(flags):
    with h5py.File(write(compression="gzip"), "r", **flags) as file:
        opened = dl.open(file["group/strain"])
        assert_same(dl.open("run.h5"), STRAIN)
        assert_same(opened, STRAIN)
    with h5py.File("run.h5", "r"):
        assert_same(opened, STRAIN)


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize(
    ("fields", "dtype"),
    [
        ([("real", "<f8"), ("imag", "<f8")], "c16"),
        ([("real", ">f4"), ("imag", ">f4")], "c8"),
        ([("Im", "f8"), ("Re", "f8")], "c16"),
        ([("r", "i2"), ("i", "i2")], "c8"),
    ],
)
def test_complex_compounds_after_a_user_block_as_in_matlab(fields, dtype, compression):
    expected = (np.round(STRAIN) + 1j * np.round(STRAIN[::-1])).astype(dtype)
    pairs = np.empty(STRAIN.shape, fields)
    for name, _ in fields:
        pairs[name] = expected.real if name[0] in "rR" else expected.imag
    with h5py.File(write("run.mat", pairs, 2048, compression=compression), "a") as file:
        file["#refs#/a"] = [0, 0]
    assert_same(dl.open("run.mat", chunks=4), expected)


def test_another_compound_is_described_and_refused():
    write(values=np.zeros(4, [("time", "f8"), ("real", "f8")]))
    assert dl.info("run.h5")["arrays"]["group/strain"]["shape"] == [4]
    with pytest.raises(dl.StoreError, match="needs to hold numbers"):
        dl.open("run.h5")


@pytest.mark.parametrize("options", [{}, {"chunks": (4, 2), "compression": "gzip"}])
def test_an_array_type_gives_the_last_axes(options):
    element = np.dtype((">f8", (3, 3)))
    with h5py.File("run.h5", "w") as file:
        file.create_dataset("strain", STRAIN.shape[:2], element, **options)[...] = STRAIN
        layout = h5py.VirtualLayout((5, 23), element)
        for gauge in range(5):
            layout[gauge] = h5py.VirtualSource(file["strain"])[:, gauge]
        file.create_virtual_dataset("by_gauge", layout)
    assert_same(dl.open("run.h5", "strain", chunks=(9, 3, 2, 3)), STRAIN)
    assert_same(dl.open("run.h5", "by_gauge", chunks=(2, 9, 2, 3)), STRAIN.swapaxes(0, 1))
