"""`vectorize`, which makes an operation of a user's function."""

from distlin._ops.vectorize.function import Vectorized, vectorize

__all__ = ["Vectorized", "vectorize"]
