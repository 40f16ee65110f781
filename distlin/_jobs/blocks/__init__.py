"""The work on one block, and the Dask tasks that do it."""
