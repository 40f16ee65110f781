"""NumPy's functions on traced values. Importing this fills `RULES`; a family has one file."""

from distlin._trace.rules import (  # noqa: F401
    bits,
    calculus,
    complex_parts,
    creation,
    dates,
    einsum,
    elementwise,
    fourier,
    histograms,
    indexing,
    moments,
    ordering,
    picking,
    polynomials,
    products,
    quantiles,
    reductions,
    shaping,
    ufuncs,
)
