"""`vectorize`, which makes an operation of a user's function."""

from distlin._ops.vectorize import numpy_linalg  # noqa: F401  This adds its rules to the tracer.
from distlin._ops.vectorize.function import Vectorized, vectorize

__all__ = ["Vectorized", "vectorize"]
