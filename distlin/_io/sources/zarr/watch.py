"""Notices that a Zarr array was replaced or updated after it was opened."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from distlin._io.codecs import CHECKSUM_BYTES
from distlin._io.errors import RefusedError, reported, unless_forbidden
from distlin._io.fingerprint import digest
from distlin._io.nodes import ZarrNode, find_node
from distlin._io.packing import DECODING_ATTRIBUTES
from distlin._io.places.objects import Objects, Stat
from distlin._io.sources.source import gone, replaced
from distlin._io.target.manifest import job_behind


@dataclass(frozen=True)
class ArrayWatch:
    """How an array looked when it was opened.

    New metadata may mean a replacement, or just an append or an edit of attributes, which are
    harmless. Only a replacement also writes the first chunk again.

    An update leaves the metadata of a group's members alone, but always changes the ledger's table.
    So for a finished job's array, `table` has that table's place and its checksum.
    """

    node: ZarrNode
    chunk_key: str
    chunk_stat: Stat | None
    table: tuple[Objects, bytes | None] | None

    @classmethod
    def begin(cls, node: ZarrNode, chunk_key: str, is_finished: bool) -> "ArrayWatch":
        chunk_stat = table = None
        root, manifest = (is_finished and job_behind(node)) or (node, None)
        if manifest and manifest.outputs:
            place = root.objects.child(manifest.table_key)
            with reported(f"read {place.name}", RefusedError):
                table = place, _checksum_of(place)
        if all(stat is None or stat.revision for stat in node.stats.values()):
            with suppress(OSError):  # Reading that chunk will report it.
                chunk_stat = node.objects.stat(chunk_key)
        return cls(node, chunk_key, chunk_stat, table)

    def check(self) -> None:
        """Raises StoreError if the array is gone or was replaced."""
        objects = self.node.objects
        with reported(f"read {objects.name}"):
            if not self._has_same_remote_revisions():
                if (now := find_node(objects)) is None:
                    raise gone(objects.name)
                if self._was_replaced_by(now):
                    raise replaced(objects.name)
            if self.table and _checksum_of(self.table[0]) != self.table[1]:
                raise replaced(objects.name)

    def _has_same_remote_revisions(self) -> bool:
        """Saves requests. Local metadata is always read again, as file times may be too coarse."""
        stats = self.node.stats
        if not stats or any(
            stat and (stat.machine or not stat.revision) for stat in stats.values()
        ):
            return False
        return all(self.node.objects.stat(key) == stat for key, stat in stats.items())

    def _was_replaced_by(self, now: ZarrNode) -> bool:
        before = self.node
        if _equal(before.document, now.document):
            looks = before.stats.items()
            if not any(stat and stat.was_rewritten(now.stats.get(key)) for key, stat in looks):
                return False
            if self.chunk_stat is None:
                return True
        elif not _equal(encoding_of(before), encoding_of(now)) or not _has_kept_its_extent(
            before, now
        ):
            return True
        first = self.chunk_stat
        return first is not None and first.was_rewritten(before.objects.stat(self.chunk_key))


def _checksum_of(table: Objects) -> bytes | None:
    return unless_forbidden(table.get, "", -CHECKSUM_BYTES)


def _equal(first: Any, second: Any) -> bool:
    return bool(first == second) or digest(first) == digest(second)  # NaN is not equal to itself.


def encoding_of(array: ZarrNode) -> list[Any]:
    """All that decides which values a chunk holds."""
    keys = ("data_type", "chunk_grid", "chunk_key_encoding", "codecs", "fill_value")
    keys_of_format_2 = ("dtype", "chunks", "order", "compressor", "filters")
    return [
        [array.document.get(key) for key in (*keys, *keys_of_format_2)],
        array.document.get("dimension_separator") or ".",
        [array.attributes.get(key) for key in DECODING_ATTRIBUTES],
        array.dims,
    ]


def _has_kept_its_extent(before: ZarrNode, now: ZarrNode) -> bool:
    lengths = zip(before.document["shape"], now.document["shape"], strict=True)
    return all(old <= new for old, new in lengths)
