"""One module for each family of operations, with their specs and public functions."""
