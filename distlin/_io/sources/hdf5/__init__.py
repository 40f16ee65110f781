"""HDF5 files, through h5py. `dataset.py` is the source.

HDF5 gives zeros, and no error, for what it cannot read from another file. So it is never asked to
leave the file that it has open: `opening.py` follows links, `virtual.py` assembles virtual
datasets, and `stored.py` reads every other dataset, raw files included.
"""
