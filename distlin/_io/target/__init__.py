"""The store that a job writes: its record, its outputs, its ledger, and the right to write it."""
