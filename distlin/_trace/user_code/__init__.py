"""Runs the user's Python on traced values, so that it behaves as it does on real arrays."""

from distlin._trace.user_code.calling import call_step, call_traced, is_distlins, watching
from distlin._trace.user_code.snapshot import snapshot

__all__ = ["call_step", "call_traced", "is_distlins", "snapshot", "watching"]
