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
    ordering,
    polynomials,
    products,
    reductions,
    shaping,
    ufuncs,
)
from distlin._trace.rules.indices import indexing, picking  # noqa: F401
from distlin._trace.rules.statistics import histograms, moments, quantiles  # noqa: F401
