"""TIFF files. `opening.py` tells a map, which GDAL reads, from a stack, which tifffile reads."""
