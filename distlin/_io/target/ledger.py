"""The ledger of a job: which blocks are finished, what each was computed from, and what failed.

Objects are written whole or not at all, and none is skipped, so a listing shows the finished
blocks. Just before its chunks, a task writes a receipt: an empty object whose name is the block's
row. A run that resumes or finishes the job gathers the receipts into one table.
"""

import itertools
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numcodecs import Zstd

from distlin._core.errors import StoreError
from distlin._core.operation import Array
from distlin._io import grid
from distlin._io.errors import UnlistableError, reported, retried
from distlin._io.places.objects import Entry, Objects, is_partial
from distlin._io.target import old_formats
from distlin._io.target.failures import BY_DASK, Note, parse_note
from distlin._io.target.manifest import JobManifest
from distlin._io.target.numbering import Numbering
from distlin._io.target.output import StoredOutput

# What is known of a block. A number is 0 where it is unknown.
ROW = np.dtype(
    [
        ("read", "<u8"),  # a checksum of the input values behind it
        ("stamp", "<u8"),  # a digest of the input objects, which spares reading them again
        ("machine", "<u4"),  # a digest of the machine and the software that computed it
        ("size", "<u8"),  # the bytes of its chunks
        ("is_flushed", "?"),
    ]
)
REPLACEMENT = "__replacement__"  # the folder of a store that is to take this one's place
STAGE = "stage-"  # how the name of an intermediate copy starts

_RECEIPT = re.compile(r"/block\.(\d+)-([0-9a-f]{1,16})-([0-9a-f]{1,16})-([0-9a-f]{1,8})-(\d+)$")
_IN_STAGE = re.compile(rf"([^/]+/)?{STAGE}\d+/")
_CODEC = Zstd(level=1, checksum=True)
_KEYS_AT_ONCE = 1024


@dataclass
class Ledger:
    """What a target holds. The arrays have an entry for each block.

    Attributes:
        sizes: The bytes of the block's chunks that exist.
        is_whole: Whether all its chunks exist.
        done: Whether it is finished: whole, with its notes, and from one state of the inputs.
        notes: Those of finished blocks, and those that belong to no block.
        lost: The keys of notes that the table names, but that are gone.
        own_keys: The keys of the receipts and notes, of any format.
        temporary: The keys of writes that never ended.
        stages: The keys of the intermediate copies of `rechunk`.
        others: The keys of metadata and coordinates.
        is_listed: False on the web, where only the table of a finished job names its notes.
    """

    numbering: Numbering
    rows: Array
    sizes: Array
    is_whole: Array
    done: Array
    notes: list[Note] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)
    own_keys: set[str] = field(default_factory=set)
    temporary: list[str] = field(default_factory=list)
    stages: list[str] = field(default_factory=list)
    others: set[str] = field(default_factory=set)
    is_listed: bool = True

    @classmethod
    def empty(cls, outputs: Iterable[StoredOutput]) -> "Ledger":
        numbering = Numbering(outputs)
        rows, sizes, is_whole = (np.zeros(numbering.total, kind) for kind in (ROW, "u8", "?"))
        return cls(numbering, rows, sizes, is_whole, is_whole.copy())

    @property
    def blocks_total(self) -> int:
        return self.numbering.total

    @property
    def blocks_done(self) -> int:
        return int(self.done.sum())

    @property
    def has_notes_by_dask(self) -> bool:
        is_lost = any(f"/failed.{BY_DASK}" in key for key in self.lost)
        return is_lost or any(note.owner == BY_DASK for note in self.notes)

    def keep_notes(self, notes: Iterable[Note]) -> None:
        """Keeps the notes of finished blocks, and those that belong to no block."""
        done = self.done
        self.notes = [
            n for n in notes if isinstance(n.owner, str) or (n.owner < done.size and done[n.owner])
        ]


def receipt_key(folder: str, number: int, read: int, stamp: int, machine: int, notes: int) -> str:
    return f"{folder}/block.{number}-{read:x}-{stamp:x}-{machine:x}-{notes}"


def encode_table(rows: Array, note_keys: Iterable[str]) -> bytes:
    return bytes(_CODEC.encode(json.dumps(sorted(note_keys)).encode() + b"\n" + rows.tobytes()))


def read_table(target: Objects, key: str, blocks: int) -> tuple[Array, list[str]] | None:
    """The rows and the keys of the notes. None if the table is missing or damaged."""
    content = retried(partial(target.get, key), f"read {target.name}")
    with suppress(RuntimeError, ValueError, IndexError):
        keys, _, rows = bytes(_CODEC.decode(content or b"")).partition(b"\n")
        return np.frombuffer(rows, ROW).reshape(blocks).copy(), json.loads(keys)
    return None


def read_ledger(target: Objects, manifest: JobManifest) -> Ledger:
    found = Ledger.empty(manifest.outputs.values())
    if manifest.outputs:
        with reported(f"list {target.name}"):
            _sort_entries(found, manifest, target.entries())
        _read_own_keys(found, target, manifest)
    return found


def observe_ledger(target: Objects, manifest: JobManifest) -> Ledger:
    """Like `read_ledger`, but it also works in a place that cannot be listed."""
    try:
        return read_ledger(target, manifest)
    except StoreError as error:
        if not isinstance(error.__cause__, UnlistableError):
            raise
    found = Ledger.empty(manifest.outputs.values())
    found.is_listed = False
    if manifest.state != "finished":
        chunks = (e for output in manifest.outputs.values() for e in _chunks_by_key(target, output))
        with reported(f"read {target.name}"):
            _sort_entries(found, manifest, chunks)
        return found
    found.done[...] = True
    if table := read_table(target, manifest.table_key, found.blocks_total):
        found.keep_notes(filter(None, (parse_note(target, key) for key in table[1])))
    return found


def has_all_notes(found: Ledger, manifest: JobManifest) -> bool:
    """False if the notes of failures cannot be listed, or a copy or a crash has lost some."""
    if manifest.state != "finished":
        return found.is_listed
    return not found.lost and bool(found.notes or not manifest.failures)


def _sort_entries(found: Ledger, manifest: JobManifest, entries: Iterable[Entry]) -> None:
    by_path = {output.path: output for output in manifest.outputs.values() if output.nbytes}
    sizes = {path: np.zeros(grid.counts(o.shape, o.chunks), "u8") for path, o in by_path.items()}
    own = f"{manifest.ledger_folder}/"
    for key, size, *_ in entries:
        path, _, rest = ("", "", key) if "" in by_path else key.partition("/")
        if path in by_path and (index := _chunk_index(rest, sizes[path].shape)) is not None:
            sizes[path][index] = size
        elif key.startswith(REPLACEMENT):
            continue
        elif _IN_STAGE.match(key) and rest.startswith(STAGE):
            found.stages.append(key)
        elif is_partial(key):
            found.temporary.append(key)
        elif key.startswith((f"{own}block.", f"{own}failed.")) or old_formats.is_old_key(rest):
            found.own_keys.add(key)
        elif size:
            found.others.add(key)
    for blocks, outputs in found.numbering.outputs.items():
        span = found.numbering.spans[blocks]
        found.sizes[span] = sum(_by_block(np.add, o, sizes[o.path]) for o in outputs)
        # A power cut often leaves empty files.
        smallest = [_by_block(np.minimum, o, sizes[o.path]) for o in outputs]
        found.is_whole[span] = found.done[span] = np.all(smallest, axis=0)


def _read_own_keys(found: Ledger, target: Objects, manifest: JobManifest) -> None:
    keys = sorted(found.own_keys)
    notes = list(filter(None, (parse_note(target, key) for key in keys)))
    notes = old_formats.notes(target, keys, manifest, found.numbering, notes)
    if manifest.table_key in found.others and (
        table := read_table(target, manifest.table_key, found.blocks_total)
    ):
        found.rows, found.lost = table[0], [key for key in table[1] if key not in found.own_keys]
    rows, done = found.rows, found.done
    rows["is_flushed"] &= rows["size"] == found.sizes

    noted = Counter(note.owner for note in notes)
    for match in filter(None, map(_RECEIPT.search, found.own_keys)):
        number, (read, stamp, machine) = int(match[1]), (int(n, 16) for n in match.groups()[1:4])
        if number >= done.size:
            continue
        if not rows["read"][number]:
            rows[number] = read, stamp, machine, 0, not target.needs_flush
        elif rows["machine"][number] != machine:  # Its task ran twice.
            rows["machine"][number] = 0
        if rows["read"][number] != read or noted[number] < int(match[5]):
            done[number] = False
    for note in filter(None, (parse_note(target, key) for key in found.lost)):
        if isinstance(note.owner, int):
            done[note.owner] = False
    found.keep_notes(notes)


def _chunk_index(key: str, counts: grid.Shape) -> grid.Shape | None:
    first, *numbers = key.split("/")
    if first != "c" or len(numbers) != len(counts) or not all(map(str.isdecimal, numbers)):
        return None
    index = tuple(map(int, numbers))
    return index if all(i < n for i, n in zip(index, counts, strict=True)) else None


def _by_block(combine: np.ufunc, output: StoredOutput, of_chunks: Array) -> Array:
    values = np.asarray(combine.reduce(of_chunks, tuple(range(len(output.block), of_chunks.ndim))))
    for axis, chunks in enumerate(grid.counts(output.block, output.chunks[: values.ndim])):
        values = combine.reduceat(values, range(0, values.shape[axis], chunks), axis)
    return values.reshape(-1)


def _chunks_by_key(target: Objects, output: StoredOutput) -> Iterator[Entry]:
    indices = itertools.product(*map(range, grid.counts(output.shape, output.chunks)))
    while keys := [output.key(index) for index in itertools.islice(indices, _KEYS_AT_ONCE)]:
        found = zip(keys, target.stats(keys), strict=True)
        yield from (Entry(key, stat.size, stat.revision) for key, stat in found if stat)
