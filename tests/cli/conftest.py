import json
import shlex
from dataclasses import dataclass

import numpy as np
import pytest
import xarray as xr

from distlin._cli import main
from tests.cli.stacks import positive_definite, write


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def distlin(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds `a.zarr`, and checks its exit status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DISTLIN_TRACEBACK", raising=False)
    write("a.zarr", positive_definite(40))

    def run(line, status=0):
        try:
            found = main(shlex.split(line))
        except SystemExit as stop:  # argparse's way out after --help
            found = stop.code
        outcome = Outcome(found, *capsys.readouterr())
        assert outcome.status == status, outcome
        return outcome

    return run


@pytest.fixture
def ocean(distlin):
    """`ocean.zarr`, stored one time step to a chunk and with gaps, and `design.npy`."""
    rng = np.random.default_rng(0)
    sst, weight = rng.uniform(1, 2, (2, 12, 4, 5))
    sst[3, 1, 2] = sst[7, 0, 0] = np.nan
    dims = ("time", "lat", "lon")
    dataset = xr.Dataset(
        {"sst": (dims, sst), "weight": (dims, weight)},
        {
            "time": xr.date_range("2020-01-01", periods=12, freq="MS"),
            "lat": ("lat", [10.0, 20, 30, 40], {"units": "degrees_north"}),
            "lon": np.arange(5),
        },
    )
    dataset.chunk(time=1).to_zarr("ocean.zarr", consolidated=False)
    np.save("design.npy", np.stack([np.ones(12), np.arange(12.0)], axis=-1))
    return dataset
