"""TIFF files. `opening.py` tells a map from a stack of images."""
