"""Small stores for tests that run whole jobs."""

from pathlib import Path

import numpy as np
import zarr

from distlin._core.options import REQUIRED

_LENGTHS = {"K": 2, "T": 6}


def positive_definite(count, size=3, seed=0):
    factors = np.random.default_rng(seed).standard_normal((count, size, size))
    return factors @ factors.swapaxes(-1, -2) + size * np.eye(size)


def write(path, values, rows=10):
    chunks = (rows, *values.shape[1:])
    zarr.create_array(path, data=values, chunks=chunks, overwrite=True)
    return path


def read(path):
    """Every array of a group, as plain zarr-python sees it."""
    return {name: array[...] for name, array in zarr.open_group(path, mode="r").arrays()}


def assert_same_bits(found, expected):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        assert (found[name].dtype, found[name].shape) == (values.dtype, values.shape), name
        assert found[name].tobytes() == values.tobytes(), name


def chunk_files(path):
    """The written chunks of one stored array."""
    files = Path(path, "c").rglob("*")
    return sorted(file for file in files if file.name.isdecimal() and file.is_file())


def required_options(op):
    required = (option for option in op.options if option.default is REQUIRED)
    usual = {"pair": [1, 1], "real": 0.5}
    return {o.name: o.choices[0] if o.choices else usual[o.kind] for o in required}


def good_inputs(op, options, count=20):
    """A stack for each input, on which the operation does not fail."""
    inputs = []
    for seed, argument in enumerate(op.form(**op.check_options(options)).inputs):
        core = tuple(_LENGTHS.get(letter, 3) for letter in argument.core)
        values = np.random.default_rng(seed).uniform(1, 2, (count, *core))
        inputs.append(positive_definite(count, seed=seed) if core == (3, 3) else values)
    return inputs
