import dask
import pytest

from tests.ops.cases import Case


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Compiling takes most of the time, so the cases that are not quick go to `make test-all`."""
    for item in items:
        given = item.callspec.params if hasattr(item, "callspec") else {}
        cases = [given.get("case"), *given.get("cases", ())]
        if any(isinstance(case, Case) and not case.is_quick for case in cases):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(params=["lapack", "simd"])
def engine(request):
    with dask.config.set({"distlin.engine": request.param}):
        yield request.param


@pytest.fixture
def lapack():
    with dask.config.set({"distlin.engine": "lapack"}):
        yield
