import dask
import pytest


@pytest.fixture(autouse=True)
def _in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def uncompiled():
    """For tests that try many shapes, which `simd` would each compile."""
    with dask.config.set({"distlin.engine": "lapack", "distlin.flush": False, "scheduler": "sync"}):
        yield
