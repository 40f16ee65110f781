"""Eigenvalues and singular values: the algorithms that iterate, and closed forms for 3x3."""
