"""The language in which kernels are written.

An algorithm is ordinary Python that runs once, at compile time. Each operation on a `Lanes` value
appends a vector instruction to the current kernel. So data cannot steer Python's `if` or `range`:
use `where`, `when` and `loop` in their place.
"""
