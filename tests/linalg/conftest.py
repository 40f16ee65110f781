import dask
import pytest

from tests.linalg.numpys_tests import DELIBERATE, NOT_ABOUT_THE_NAMESPACE


@pytest.fixture(autouse=True)
def one_kernel_for_every_shape():
    """simd would compile for each of hundreds of shapes, dtypes and strides."""
    with dask.config.set({"distlin.engine": "lapack"}):
        yield


def pytest_collection_modifyitems(items):
    for item in list(items):
        _, is_numpys, name = item.nodeid.partition("test_numpys_own.py::")
        if is_numpys and item.name.startswith(NOT_ABOUT_THE_NAMESPACE):
            items.remove(item)
        elif is_numpys and name.startswith(DELIBERATE) and "[complex" not in name:
            item.add_marker(pytest.mark.xfail(reason="differs on purpose"))
