"""All that is settled before a job computes or writes anything."""
