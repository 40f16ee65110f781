"""Lets zarr-python read through distlin's objects, for codecs that distlin does not decode."""

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn, TypeVar

from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype

from distlin._io.places.objects import Objects

T = TypeVar("T")


class ObjectsStore(Store):
    """A Zarr store that only gets objects which are known to exist."""

    supports_writes = supports_deletes = supports_listing = False

    def __init__(self, objects: Objects) -> None:
        super().__init__(read_only=True)
        self._objects = objects

    def __eq__(self, other: object) -> bool:
        return self is other

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer:
        data = await _in_thread(self._objects.get, key, *_bounds(byte_range))
        if data is None:  # zarr-python would read it as the fill value.
            raise FileNotFoundError("it vanished while it was read")
        return prototype.buffer.from_bytes(data)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return [await self.get(key, prototype, byte_range) for key, byte_range in key_ranges]

    async def exists(self, key: str) -> bool:
        return await _in_thread(self._objects.has, key)

    def _unsupported(self, *arguments: Any) -> NoReturn:
        raise NotImplementedError("this store can only get objects")

    set = delete = list = list_dir = list_prefix = _unsupported  # type: ignore[assignment]


async def _in_thread(function: Callable[..., T], *arguments: Any) -> T:
    """Uses a new thread. A call may wait for work in the loop's own pool, so must not fill it."""
    pool = ThreadPoolExecutor(1)
    result = pool.submit(function, *arguments)
    pool.shutdown(wait=False)
    return await asyncio.wrap_future(result)


def _bounds(request: ByteRequest | None) -> tuple[int, int | None]:
    if request is None:
        return 0, None
    if isinstance(request, RangeByteRequest):
        return request.start, request.end
    return (request.offset if isinstance(request, OffsetByteRequest) else -request.suffix), None
