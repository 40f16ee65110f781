"""Writes a finished store in another format. `formats.py` has the table of writers."""
