"""Zarr and .npy reads, Zarr writes, and the job record. Nothing here knows of Dask graphs."""
