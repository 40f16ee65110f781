"""Running a job into a store: its plan, its identity, and one task for each block."""
