"""The `/distlin` page of Dask's dashboard. It runs in the scheduler, and is fed by clients."""
