"""The operations' derivative rules, in the form that `_trace/derivatives/operations.py` describes.

A rule is NumPy code for one matrix. It may call operations, whose rules then give higher orders.
"""
