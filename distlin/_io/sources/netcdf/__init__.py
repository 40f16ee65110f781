"""NetCDF files. `variable.py` is the source for one file, and `series.py` for many."""
