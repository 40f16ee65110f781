"""Carrying a plan out: checking finished blocks, writing the others, and finishing the store."""
