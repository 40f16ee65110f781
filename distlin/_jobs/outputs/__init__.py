"""What a job writes: its arrays, their names, blocks and chunks, and their metadata."""
