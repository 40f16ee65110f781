import platform

import dask
import pytest

from distlin._core.devices import load_cupy
from tests.cuda.cases import ON_A_GPU
from tests.support import needs


@pytest.fixture(scope="module")
def cupy():
    """CuPy itself under `make test-gpu`, and otherwise its stand-in on the simulated grid."""
    if ON_A_GPU:
        yield load_cupy()
        return
    needs(platform.libc_ver()[0] == "glibc", "the simulated grid needs glibc")
    from tests.cuda import simulated_cupy

    with pytest.MonkeyPatch.context() as patch:
        simulated_cupy.install(patch)
        yield simulated_cupy


@pytest.fixture
def engine(cupy):
    with dask.config.set({"distlin.engine": "cuda"}):
        yield "cuda"
