"""The `cuda` engine: the same algorithms on an NVIDIA GPU, with one matrix in each thread."""
