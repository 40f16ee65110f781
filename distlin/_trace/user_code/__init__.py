"""Runs the user's Python so that it does on traced values what it does on real arrays."""

from distlin._trace.user_code.calling import call_step, call_traced, is_own, watching
from distlin._trace.user_code.snapshot import snapshot

__all__ = ["call_step", "call_traced", "is_own", "snapshot", "watching"]
