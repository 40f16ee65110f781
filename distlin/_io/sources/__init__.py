"""The formats that distlin reads.

`source.py` says what a format provides. Each format is a file or a folder here, and a row in
`openers.py`.
"""
