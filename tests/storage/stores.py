"""Small stores for the tests, and ways to look at them."""

import json
from pathlib import Path

import numpy as np
import pytest
import zarr

import distlin as dl
from distlin._io.errors import RefusedError


def spd(*batch, n=3, seed=0):
    a = np.random.default_rng(seed).normal(size=(*batch, n, n))
    return a @ a.swapaxes(-1, -2) + np.eye(n)


def write(path, data, chunks=None, **options):
    chunks = chunks or (10, *data.shape[1:])
    zarr.create_array(str(path), data=data, chunks=chunks, overwrite=True, **options)
    return str(path)


def files(path):
    """Every file's bytes, by its key."""
    root = Path(path)
    return {p.relative_to(root).as_posix(): p.read_bytes() for p in root.rglob("*") if p.is_file()}


def record(path):
    return json.loads(json.loads(Path(path, "zarr.json").read_text())["attributes"]["distlin"])


def edit_json(path, change):
    document = json.loads(Path(path).read_text())
    change(document)
    Path(path).write_text(json.dumps(document))


def edit_record(path, change):
    change(job := record(path))
    edit_json(f"{path}/zarr.json", lambda root: root["attributes"].update(distlin=json.dumps(job)))


def flip_bit(path, position):
    data = bytearray(Path(path).read_bytes())
    data[position] ^= 0x10
    Path(path).write_bytes(data)


def assert_update_is_refused(result, text):
    before = files("out.zarr")
    with pytest.raises(RefusedError, match=f"cannot update .*{text}"):
        dl.store(result, "out.zarr", update=True)
    assert files("out.zarr") == before
