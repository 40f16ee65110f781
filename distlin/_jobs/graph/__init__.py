"""The job graph: what each of Dask's layers does, and which region of its inputs it needs."""
