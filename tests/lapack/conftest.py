import dask
import pytest


@pytest.fixture(autouse=True)
def _lapack_engine():
    with dask.config.set({"distlin.engine": "lapack"}):
        yield


@pytest.fixture(params=["float32", "float64", "complex64", "complex128"])
def dtype(request):
    return request.param
