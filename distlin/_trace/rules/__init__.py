"""NumPy's functions on traced values. Importing this fills `RULES`; a family has one file."""

from distlin._trace.rules import (
    creation,
    elementwise,
    indexing,
    ordering,
    products,
    reductions,
    shaping,
)

__all__ = ["creation", "elementwise", "indexing", "ordering", "products", "reductions", "shaping"]
