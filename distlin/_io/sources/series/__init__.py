"""Many files of one format as one array. `opening.py` finds them, and `joined.py` reads them."""
