import pytest

from tests.vectorize.comparing import ENGINES, on


@pytest.fixture(params=ENGINES)
def engine(request):
    with on(request.param):
        yield request.param
