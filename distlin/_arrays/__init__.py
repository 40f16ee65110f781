"""Opens stores as lazy arrays, and applies an operation to NumPy, Dask or xarray inputs."""
