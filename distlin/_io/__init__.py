"""Reading and writing every format, and the job record. Nothing here knows of Dask graphs."""
