"""What a job writes: its arrays, with their names, blocks and chunks."""
