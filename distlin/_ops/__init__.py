"""One module for each family of operations, with their records and public functions."""
