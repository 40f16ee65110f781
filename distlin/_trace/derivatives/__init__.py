"""Derivatives in forward mode: a pass over the steps that a function has just added to its trace.

All directions go through the steps together, and an entry that is known to be zero takes no step.
What the pass adds is ordinary steps, so a second pass over them gives second derivatives.
"""
