"""One array in many files, which follow one another along an axis."""

import itertools
import math
from dataclasses import replace

import numpy as np

from distlin._core.operation import Array
from distlin._io import grid
from distlin._io.fingerprint import ChunkStamps, Fingerprint, digest
from distlin._io.grid import Region, Shape
from distlin._io.packing import DECODING_ATTRIBUTES, Packing
from distlin._io.sources.files import FileSource
from distlin._io.sources.series.joining import Joint
from distlin._io.sources.source import Membership, Source

# Opening a file takes about as long as reading a megabyte. A block takes at least the first number
# of entries from each file, and `rechunk` the second.
_FEWEST_ENTRIES, _PIECE_ENTRIES = 2**13, 2**20


class Series(FileSource):
    """If the files differ in their packing, each is unpacked as it is read."""

    def __init__(self, name: str, joint: Joint) -> None:
        self._parts = [part.source for part in joint.parts]
        self._axis, self._is_new_axis, self._labels = joint.axis, joint.is_new_axis, joint.labels
        first = self._parts[0]
        self.name = name + first.name.removeprefix(joint.parts[0].path)
        # The same files in another order are another array.
        self.identity = [first.identity, digest([p.files[0].place.own_key for p in self._parts])]
        self.trusts_valid_range = first.trusts_valid_range
        self.files = list(dict.fromkeys(file for part in self._parts for file in part.files))
        # Only a member of a group can keep its coordinates in a copy.
        self.membership = first.membership or (Membership("values", {}) if joint.labels else None)
        self.dims = joint.dims

        lengths = [1 if self._is_new_axis else part.shape[self._axis] for part in self._parts]
        self._edges = list(itertools.accumulate(lengths, initial=0))
        self.shape = self._with_length(first.shape, self._edges[-1])
        self._one_file = self._with_length(first.shape, lengths[0])
        unit = 1 if self._is_new_axis else first.read_unit[self._axis]
        self._unit = self._with_length(first.read_unit, unit)
        self.read_unit = self._piece(_FEWEST_ENTRIES)

        packings = list(map(Packing.of, self._parts))
        is_uniform = len(set(packings)) == len({part.dtype for part in self._parts}) == 1
        self._packings = [Packing(first.dtype)] * len(packings) if is_uniform else packings
        self.dtype = np.result_type(*{packing.dtype for packing in self._packings})
        dropped = () if is_uniform else DECODING_ATTRIBUTES
        self.attributes = {k: v for k, v in first.attributes.items() if k not in dropped}
        for part in self._parts:  # Their attributes would be pickled with every task.
            part.attributes, part.membership = {}, None

    @property
    def fast_piece(self) -> Shape:
        return self._piece(_PIECE_ENTRIES)

    def files_along(self, axis: int) -> int:
        return len(self._parts) if axis == self._axis else 1

    def read(self, region: Region) -> Array:
        out = np.empty(grid.extent(region), self.dtype)
        before, along, after = region[: self._axis], region[self._axis], region[self._axis + 1 :]
        start = 0
        for number, span in grid.spans(along, self._edges):
            own = () if self._is_new_axis else (span,)
            stored = self._parts[number].read((*before, *own, *after))
            part = np.split(out, (start, start + span.stop - span.start), self._axis)[1]
            part[...] = self._packings[number].unpack(stored).reshape(part.shape)
            start += part.shape[self._axis]
        return out

    def scratch_bytes(self, entries: int) -> int:
        own = min(entries, math.prod(self._one_file))
        return 2 * own * self.dtype.itemsize + self._parts[0].scratch_bytes(own)

    def fingerprint(self) -> Fingerprint:
        """Each position along the joined axis counts as a chunk, with the proofs of its files."""
        numbers = []
        for part, packing, (start, stop) in zip(
            self._parts, self._packings, itertools.pairwise(self._edges), strict=True
        ):
            stats = [file.stat if file.remote else file.place.stat("") for file in part.files]
            if part.is_mappable or not all(stat and stat.proof for stat in stats):
                return super().fingerprint()
            facts = [[stat.size, stat.proof] for stat in stats if stat]
            number = np.uint64(int(digest([facts, part.identity, repr(packing)])[:16], 16) | 1)
            numbers.append(np.arange(1, 2 * (stop - start), 2, dtype=np.uint64) * number)
        counts, chunk = [1] * len(self.shape), [max(1, length) for length in self.shape]
        counts[self._axis], chunk[self._axis] = self._edges[-1], 1
        can_return = any(file.place.proofs_can_return for file in self.files)
        stamps = np.concatenate(numbers).reshape(counts)
        chunks = ChunkStamps(self.dtype.name, tuple(chunk), stamps, can_return)
        return replace(super().fingerprint(), chunks=chunks)

    def coordinates(self) -> dict[str, Source]:
        first = self._parts[0].coordinates()
        return {name: label or first[name] for name, label in self._labels.items()}

    def _with_length(self, shape: Shape, length: int) -> Shape:
        """One file's `shape`, with `length` on the joined axis."""
        return (*shape[: self._axis], length, *shape[self._axis + (not self._is_new_axis) :])

    def _piece(self, entries: int) -> Shape:
        return grid.grow(self._one_file, self._unit, entries)
