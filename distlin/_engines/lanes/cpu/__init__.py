"""Runs algorithms on this processor: moves matrices into lanes, compiles, and calls."""
