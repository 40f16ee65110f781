"""Linear algebra on tiles. Nothing here knows where a tile comes from or goes to.

Each lane of a tile holds another matrix. A lane that has converged must stay unchanged while others
iterate, or its result would depend on its neighbours.
"""
