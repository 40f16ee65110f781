"""The types that describe an operation and a call, with shapes, dtypes, statuses and errors."""
