"""The work on one block: its recipe, and what running that gives."""
