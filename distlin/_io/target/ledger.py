"""The ledger of a job: which blocks are finished, what each was computed from, and what failed.

Objects are written whole or not at all, and none is skipped, so a listing shows the finished
blocks. Just before its chunks, a task writes a receipt: an empty object whose name is the block's
row. A run that resumes or finishes the job gathers the receipts into one table.
"""

import itertools
import json
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
from numcodecs import Zstd

from distlin._core.errors import StoreError
from distlin._core.operation import Array
from distlin._io import grid
from distlin._io.errors import UnlistableError, reported, retried
from distlin._io.places.objects import OBJECTS_PER_TASK, Entry, Objects, OnWorkers, is_partial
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

_RECEIPT = re.compile(
    r"/block\.(\d{1,9})-([0-9a-f]{1,16})-([0-9a-f]{1,16})-([0-9a-f]{1,8})-(\d{1,9})$"
)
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
        notes: The notes of failures in finished blocks, and those that belong to no block.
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


def read_ledger(
    target: Objects, manifest: JobManifest, on_workers: OnWorkers | None = None
) -> Ledger:
    found = Ledger.empty(manifest.outputs.values())
    if manifest.outputs:
        sort = partial(_sort_entries, [*manifest.outputs.values()], manifest.ledger_folder)
        with reported(f"list {target.name}"):
            parts = target.survey(sort, on_workers, _cuts(found.numbering, manifest.ledger_folder))
        _add_up(found, parts)
        _read_own_keys(found, target, manifest, np.concatenate([part.receipts for part in parts]))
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
            listed = _sort_entries(manifest.outputs.values(), manifest.ledger_folder, chunks)
        _add_up(found, [listed])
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


class _Listed(NamedTuple):
    """Entries by their kind, in a form that takes little time to send and to add up.

    Attributes:
        chunks: By the output's path, a row for each: its position in C order, and its size.
        receipts: A row for each, with the five numbers in its name.
        keys: The other keys, under the names of the attributes of `Ledger` that keep them.
    """

    chunks: dict[str, Array]
    receipts: Array
    keys: dict[str, list[str]]


def _cuts(numbering: Numbering, folder: str) -> Iterator[str]:
    """Keys that lie evenly among those of a job's chunks and receipts."""
    for number in range(0, numbering.total, OBJECTS_PER_TASK):
        on, region = numbering.locate(number)
        yield from (output.keys(region)[0] for output in numbering.outputs[on])
        yield f"{folder}/block.{number}"


def _sort_entries(
    outputs: Iterable[StoredOutput], folder: str, entries: Iterable[Entry]
) -> _Listed:
    counts = {o.path: grid.counts(o.shape, o.chunks) for o in outputs if o.nbytes}
    chunks, receipts = {path: array("Q") for path in counts}, array("Q")
    keys, own = defaultdict(list), (f"{folder}/block.", f"{folder}/failed.")
    for key, size, *_ in entries:
        path, _, rest = ("", "", key) if "" in counts else key.partition("/")
        if path in counts and (position := _chunk_position(rest, counts[path])) is not None:
            chunks[path].extend((position, size))
        elif key.startswith(REPLACEMENT):
            continue
        elif _IN_STAGE.match(key) and rest.startswith(STAGE):
            keys["stages"].append(key)
        elif is_partial(key):
            keys["temporary"].append(key)
        elif key.startswith(own) or old_formats.is_old_key(rest):
            keys["own_keys"].append(key)
            if match := _RECEIPT.search(key):
                receipts.extend(map(int, match.groups(), (10, 16, 16, 16, 10)))
        elif size:
            keys["others"].append(key)
    rows = {path: np.reshape(found, (-1, 2)) for path, found in chunks.items()}
    return _Listed(rows, np.reshape(receipts, (-1, 5)), keys)


def _add_up(found: Ledger, parts: list[_Listed]) -> None:
    for part in parts:
        found.own_keys.update(part.keys["own_keys"])
        found.others.update(part.keys["others"])
        found.temporary += part.keys["temporary"]
        found.stages += part.keys["stages"]
    for blocks, outputs in found.numbering.outputs.items():
        span = found.numbering.spans[blocks]
        sizes = {o.path: np.zeros(grid.counts(o.shape, o.chunks), "u8") for o in outputs}
        for path, part in itertools.product(sizes, parts):
            positions, size = part.chunks[path].T
            sizes[path].reshape(-1)[positions] = size
        found.sizes[span] = sum(_by_block(np.add, o, sizes[o.path]) for o in outputs)
        # A power cut often leaves empty files.
        smallest = [_by_block(np.minimum, o, sizes[o.path]) for o in outputs]
        found.is_whole[span] = found.done[span] = np.all(smallest, axis=0)


def _read_own_keys(found: Ledger, target: Objects, manifest: JobManifest, receipts: Array) -> None:
    receipt = f"{manifest.ledger_folder}/block."
    keys = sorted(key for key in found.own_keys if not key.startswith(receipt))
    notes = list(filter(None, (parse_note(target, key) for key in keys)))
    notes = old_formats.notes(target, keys, manifest, found.numbering, notes)
    if manifest.table_key in found.others and (
        table := read_table(target, manifest.table_key, found.blocks_total)
    ):
        found.rows, found.lost = table[0], [key for key in table[1] if key not in found.own_keys]
    rows, done = found.rows, found.done
    rows["is_flushed"] &= rows["size"] == found.sizes

    # A block whose task ran twice may have two receipts, which have to agree.
    number, read, stamp, machine, note_count = receipts[receipts[:, 0] < done.size].T
    is_new = rows["read"][number] == 0
    new = np.rec.fromarrays([read, stamp, machine, 0 * read, 0 * read], ROW)[is_new]
    new["is_flushed"] = not target.needs_flush
    rows[number[is_new]] = new
    rows["machine"][number[rows["machine"][number] != machine]] = 0
    owners = [n.owner for n in notes if isinstance(n.owner, int) and n.owner < done.size]
    noted = np.bincount(np.array(owners, int), minlength=done.size)
    done[number[(rows["read"][number] != read) | (noted[number] < note_count)]] = False
    for note in filter(None, (parse_note(target, key) for key in found.lost)):
        if isinstance(note.owner, int):
            done[note.owner] = False
    found.keep_notes(notes)


def _chunk_position(key: str, counts: grid.Shape) -> int | None:
    first, *numbers = key.split("/")
    if first != "c" or len(numbers) != len(counts):
        return None
    position = 0
    for number, count in zip(numbers, counts, strict=True):
        if not number.isdecimal() or int(number) >= count:
            return None
        position = position * count + int(number)
    return position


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
