"""HDF5 files. `dataset.py` is the source, and `values.py` reads regions of it."""
