"""Lets zarr-python read through distlin's objects, for codecs that distlin does not decode."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype


class ObjectsStore(Store):
    """A Zarr store that can only get objects."""

    supports_writes = supports_deletes = supports_listing = False

    def __init__(self, get: Callable[[str, int, int | None], bytes | None]) -> None:
        super().__init__(read_only=True)
        self._get_slice = get

    def __eq__(self, other: object) -> bool:
        return self is other

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        data = await asyncio.to_thread(self._get_slice, key, *_bounds(byte_range))
        return None if data is None else prototype.buffer.from_bytes(data)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return [await self.get(key, prototype, byte_range) for key, byte_range in key_ranges]

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread(self._get_slice, key, 0, 1) is not None

    def _unsupported(self, *arguments: Any) -> NoReturn:
        raise NotImplementedError("this store can only get objects")

    set = delete = list = list_dir = list_prefix = _unsupported  # type: ignore[assignment]


def _bounds(request: ByteRequest | None) -> tuple[int, int | None]:
    if request is None:
        return 0, None
    if isinstance(request, RangeByteRequest):
        return request.start, request.end
    return (request.offset if isinstance(request, OffsetByteRequest) else -request.suffix), None
