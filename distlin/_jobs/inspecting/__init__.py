"""`info`, `verify` and `failures`, which look at a store after or during its job."""
