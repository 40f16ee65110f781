"""`dl.rechunk`: a copy with whole cores in each chunk, made with only a few blocks in memory."""
