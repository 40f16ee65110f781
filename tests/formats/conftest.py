import dask
import pytest


@pytest.fixture(autouse=True)
def _small_blocks_in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with dask.config.set({"distlin.block-size": "200KiB"}):
        yield
