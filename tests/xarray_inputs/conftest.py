import dask
import pytest


@pytest.fixture(autouse=True)
def one_engine():
    """Labels never reach a kernel, and this engine needs no compiling for each shape."""
    with dask.config.set({"distlin.engine": "lapack"}):
        yield
