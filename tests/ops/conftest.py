import dask
import pytest


@pytest.fixture(params=["lapack", "simd"])
def engine(request):
    with dask.config.set({"distlin.engine": request.param}):
        yield request.param


@pytest.fixture
def lapack():
    with dask.config.set({"distlin.engine": "lapack"}):
        yield
