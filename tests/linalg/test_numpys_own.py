"""Runs NumPy's tests on `lapack`. conftest.py marks those that fail on purpose."""

from tests.linalg import numpys_tests

globals().update(numpys_tests.load("lapack"))
