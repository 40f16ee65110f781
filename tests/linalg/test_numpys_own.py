"""Runs NumPy's tests. conftest.py marks those that fail on purpose."""

from tests.linalg import numpys_tests

globals().update(numpys_tests.load())
