"""`dl.store`: makes the request, plans it, and runs it."""

import time
from dataclasses import replace
from typing import Any

from distlin._io.exports.contents import ByOutput
from distlin._io.places.locate import Location, Options, locate
from distlin._jobs.destinations import choose_destination
from distlin._jobs.planning.plan import make_plan
from distlin._jobs.planning.target import Resume, WriteMode
from distlin._jobs.requesting import make_request
from distlin._jobs.results import as_results
from distlin._jobs.running.job import Job, StoreReport
from distlin._jobs.watching.progress import Progress


def store(
    results: Any,
    target: Location,
    *,
    resume: Resume = False,
    overwrite: bool = False,
    update: bool = False,
    chunks: Any = None,
    compressors: Any = "auto",
    attributes: ByOutput = None,
    encoding: ByOutput = None,
    storage_options: Options = None,
    progress: bool | None = None,
) -> StoreReport:
    """Compute arrays in one pass into Zarr or a file, on threads or on the active Client.

    Args:
        results: One array, which becomes a Zarr array. A mapping, a named tuple, an
            `xarray.Dataset` or a `DataArray` becomes a group that `xarray.open_zarr` opens.
        target: A path or a URL. If it names a file that `export` writes, the job runs in a store
            beside it, which is exported and then deleted.
        resume: Start the job, or compute the blocks that it still lacks. It is refused if the
            job has changed. If a Dask step runs code that distlin cannot describe, every finished
            block is first computed again and compared. "unchecked" skips that, as a job with
            random steps needs.
        overwrite: Replace the Zarr array or group at `target`. If the job might read that, it is
            kept until the new one is finished.
        update: Resume, and also follow inputs that have changed or grown. It is refused if an
            input has shrunk or lost dates, or a Dask step runs code that distlin cannot describe.
        chunks: The batch shape of the chunks that readers want, or lengths by dimension name. Each
            block is then one shard of such chunks. By default each block is one chunk. A resumed
            job keeps the chunks that it began with.
        compressors: "auto" compresses the chunks that shrink by a fifth, with a fast Blosc. Or
            None, or a `BloscCodec`, `GzipCodec` or `ZstdCodec` of `zarr.codecs`. Every chunk gets
            a checksum. A resumed job keeps the codecs that it began with.
        attributes: Such as `{"units": "K"}` for every output, or `{"trend": {"units": "K"}}`.
        encoding: For a file: packing, and the value of a blank, as in `export`.
        storage_options: Options for the fsspec file system of a URL, such as credentials.
        progress: Whether to show a progress bar. By default, only a terminal gets one.

    Returns:
        A report with `blocks_total`, `blocks_computed`, `seconds` and `failures`.

    Raises:
        StoreError: The target exists or overlaps an input, or a read or a write failed.
        MatrixError: A matrix failed. Finished blocks are kept for `resume`.
    """
    began, mode = time.perf_counter(), WriteMode(resume=resume, overwrite=overwrite, update=update)
    place = locate(target, storage_options, "store: target")
    destination = choose_destination(place, mode, encoding)
    request = make_request(as_results(results, attributes), destination, mode, compressors, chunks)
    plan = make_plan(request, destination.store)
    with Progress(plan, progress) as shown:
        report = Job(plan, began, shown).run()
    destination.finish()
    return replace(report, target=place.name, seconds=time.perf_counter() - began)
