"""Zarr arrays of format 2 or 3. `opening.py` finds one in a store, and `array.py` is the source."""
