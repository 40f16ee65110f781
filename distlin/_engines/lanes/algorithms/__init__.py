"""Linear algebra on tiles. Nothing here knows where a tile comes from or goes to.

A lane that is done must stay unchanged while others iterate, or results would depend on neighbours.
"""
