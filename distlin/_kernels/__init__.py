"""Arrays in, arrays and statuses out. Nothing here knows of Dask or Zarr."""

from distlin._kernels.choice import choose_engine
from distlin._kernels.driver import run

__all__ = ["choose_engine", "run"]
