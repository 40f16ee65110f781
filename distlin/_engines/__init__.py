"""Arrays in, arrays and statuses out. Nothing here knows of Dask or Zarr."""

from distlin._engines.choice import choose_engine
from distlin._engines.driver import run

__all__ = ["choose_engine", "run"]
