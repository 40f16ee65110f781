"""NetCDF files. `variable.py` is the source, and the other files find its parts."""
