"""The formats that distlin reads.

`source.py` says what a format provides. Each format is one file here, and one row in `openers.py`.
"""
