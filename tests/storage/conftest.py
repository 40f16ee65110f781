from collections import Counter

import dask
import pytest

from distlin._arrays import task
from distlin._io import errors
from tests.storage.servers import serving, static_files
from tests.storage.stores import spd, write


@pytest.fixture(autouse=True)
def _small_blocks_in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # This makes a block of each chunk of ten 3x3 matrices.
    with dask.config.set({"distlin.block-size": 1000}):
        yield


@pytest.fixture
def a():
    """The values of a.zarr: five chunks, the last one short."""
    values = spd(45)
    write("a.zarr", values)
    return values


@pytest.fixture
def web(tmp_path):
    """A web server for the test's folder."""
    with serving(static_files(tmp_path)) as server:
        server.url = f"http://{server.address}"
        yield server


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr(errors, "_PAUSES", (0, 0, 0, 0))


@pytest.fixture
def kernel_runs(monkeypatch):
    """How many blocks each operation has run on, in this process."""
    names, run = [], task.run

    def counted(call, *arguments):
        names.append(call.op.name)
        return run(call, *arguments)

    monkeypatch.setattr(task, "run", counted)
    return lambda: Counter(names)
