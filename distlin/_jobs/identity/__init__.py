"""What a job is, and whether it is the one that a target records."""
