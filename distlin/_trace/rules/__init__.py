"""NumPy's functions on traced values. Importing this fills `RULES`; a family has one file."""

from distlin._trace.rules import (  # noqa: F401
    bits,
    calculus,
    creation,
    einsum,
    elementwise,
    fourier,
    histograms,
    indexing,
    moments,
    ordering,
    polynomials,
    products,
    quantiles,
    reductions,
    shaping,
    ufuncs,
)
