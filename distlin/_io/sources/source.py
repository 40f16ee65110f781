"""What distlin needs of a stored array, whatever its format."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from distlin._core.dtypes import DType
from distlin._core.errors import StoreError
from distlin._core.operation import Array
from distlin._io.codecs import Json
from distlin._io.errors import RequestError
from distlin._io.fingerprint import Fingerprint
from distlin._io.grid import Region, Shape
from distlin._io.places.objects import Objects


class Membership(NamedTuple):
    """An array's name in the group through which it was opened, and that group's attributes."""

    name: str
    group_attributes: Json


class Source(ABC):
    """A stored array. It can be pickled, and any thread or process can read any region of it.

    Attributes:
        name: Its path or URL, without credentials.
        dtype: That of the stored values, in this machine's byte order.
        read_unit: The chunk grid, as the shape of the smallest piece that can be read.
        dims: A name for each axis, if it has them.
        attributes: They describe packing and missing values by the CF conventions, into which a
            format translates its own.
        trusts_valid_range: Whether values outside `valid_range` are missing, even if not packed.
    """

    name: str
    shape: Shape
    dtype: DType
    read_unit: Shape
    dims: tuple[str, ...] | None = None
    attributes: Json
    trusts_valid_range: bool = False
    membership: Membership | None = None

    @property
    def fast_piece(self) -> Shape:
        """A piece of whole read units that is large enough to be read at full speed."""
        return self.read_unit

    def files_along(self, axis: int) -> int:
        return 1

    @abstractmethod
    def read(self, region: Region) -> Array:
        """A new C-ordered array. Raises StoreError if the source was replaced since it opened."""

    @abstractmethod
    def scratch_bytes(self, entries: int) -> int:
        """About the memory that a read of this many entries takes, beside its result."""

    def coordinates(self) -> Mapping[str, "Source"]:
        """The arrays that label this one's dimensions."""
        return {}

    @abstractmethod
    def fingerprint(self) -> Fingerprint: ...

    @abstractmethod
    def sample(self, keys: Iterable[str]) -> str:
        """A digest of both ends of these objects. A worker compares it with the client's."""

    @abstractmethod
    def check_metadata(self) -> None:
        """Raises StoreError unless this process sees the metadata that was opened."""

    @abstractmethod
    def check_not_replaced(self) -> None:
        """Raises StoreError if other data has taken the place of what was opened."""

    @abstractmethod
    def footprints(self) -> list[Objects]:
        """The places that a job which reads this source must not write to."""


class Opener(NamedTuple):
    """How to open one format. A path or a URL comes as `Objects`, and anything else as it is.

    Attributes:
        accepts: Whether what the user gave is of this format.
        open: Takes that, the name of an array in it or None, and `allow_incomplete`.
        describe: The `description` of each array at a place, by name.
    """

    accepts: Callable[[Any], bool]
    open: Callable[[Any, str | None, bool], Source]
    describe: Callable[[Objects], dict[str, Json]]


def description(source: Source, chunks: Shape) -> Json:
    """What `info` says of an array."""
    return {
        "shape": list(source.shape),
        "dtype": source.dtype.name,
        "chunks": list(chunks),
        "dims": source.dims and list(source.dims),
        "bytes": math.prod(source.shape) * source.dtype.itemsize,
    }


def unsupported(shape: Any, dtype: str, dims: tuple[str, ...] | None, reason: Exception) -> Json:
    """The description of an array that cannot be read."""
    known = {"shape": shape, "dtype": dtype, "chunks": None, "dims": dims and list(dims)}
    return {**known, "bytes": None, "unsupported": str(reason)}


@contextmanager
def checked_afterwards(source: Source) -> Iterator[None]:
    """Raises if the source was replaced before the read ended, even if the read failed."""
    try:
        yield
    except StoreError as error:
        if not isinstance(error.__cause__, RequestError):
            source.check_not_replaced()
        raise
    source.check_not_replaced()


def gone(name: str) -> StoreError:
    return StoreError(f"the input {name} is gone, or this machine does not see it")


def replaced(name: str) -> StoreError:
    return StoreError(f"the input {name} is not as it was when opened; open it again")
