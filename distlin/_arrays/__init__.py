"""Lazy arrays: opening stores, applying operations to them, and aligning their blocks."""
