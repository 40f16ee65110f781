import dask
import pytest

from tests.linalg.numpys_tests import LEFT_OUT, expected_failure


@pytest.fixture(params=["lapack", "simd"])
def engine(request):
    with dask.config.set({"distlin.engine": request.param}):
        yield


def pytest_collection_modifyitems(items):
    for item in [item for item in items if item.path.name.startswith("test_numpys_own")]:
        if item.name.startswith(LEFT_OUT):
            items.remove(item)
        elif error := expected_failure(item):
            reason = "differs on purpose"
            item.add_marker(pytest.mark.xfail(reason=reason, raises=error, strict=True))
