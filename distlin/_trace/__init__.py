"""The program of a vectorized function, and the tracer that makes it."""
