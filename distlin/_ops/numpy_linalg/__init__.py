"""NumPy's arguments and results, from distlin's operations.

Each function is written once, for plain, lazy and traced arrays alike. It is both a name in
`distlin.linalg` and what `np.linalg` means inside a vectorized function.
"""
