"""Where a store's objects lie: a folder, a URL, a zip file, or a store of zarr-python."""
