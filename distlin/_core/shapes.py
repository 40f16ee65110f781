"""Shape inference. None stands for an unknown length or, in place of a shape, an unknown rank."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from distlin._core.axes import CoreAxes, fixed_length, length_name, spell_axis
from distlin._core.errors import ShapeError
from distlin._core.operation import Form, InputSpec, OperationSpec

Shape = tuple[int | None, ...]


@dataclass(frozen=True)
class Shapes:
    """What the inputs' shapes imply: the broadcast batch, and the known lengths by letter."""

    batch: Shape | None
    lengths: dict[str, int]

    def core(self, letters: CoreAxes) -> Shape:
        return tuple(self.lengths.get(length_name(letter)) for letter in letters)

    def whole(self, letters: CoreAxes) -> Shape | None:
        return None if self.batch is None else self.batch + self.core(letters)


def spell(core: CoreAxes) -> str:
    """A core shape as people read it, such as `(..., M, M)`."""
    return f"({', '.join(['...', *map(spell_axis, core)])})"


def infer_shapes(op: OperationSpec, form: Form, shapes: Sequence[Shape | None]) -> Shapes:
    axes = [axis for group in (form.inputs, form.outputs) for array in group for axis in array.core]
    lengths = {axis: n for axis in axes if (n := fixed_length(axis)) is not None} | {**form.lengths}
    given_by: dict[str, str] = {}
    batch: Shape = ()
    known = [(a, shape) for a, shape in zip(form.inputs, shapes, strict=False) if shape is not None]

    # Off-diagonals go last, because they can only be checked against a known M.
    for argument, shape in sorted(known, key=lambda pair: "S" in pair[0].core):
        split = len(shape) - len(argument.core)
        if split < op.min_batch_rank:
            rank = len(argument.core) + op.min_batch_rank
            raise _refusal(op, argument, shape, f", of rank {rank} or more")
        for letter, length in zip(argument.core, shape[split:], strict=True):
            letter = length_name(letter)
            if length is not None and not _merge(lengths, letter, length):
                letter = "M" if letter == "S" else letter
                source = given_by.get(letter, argument.name)
                why = f" with {spell_axis(letter)} = {lengths.get(letter)} as in {source}"
                if argument.core[-1] == "K" and shape[-1] == lengths[letter] and op.takes_vector:
                    why += "; vector=True reads it as a stack of vectors"
                raise _refusal(op, argument, shape, why if source != argument.name else "")
            if fixed_length(letter) is None:
                given_by.setdefault(letter, argument.name)
        merged = _broadcast(batch, shape[:split])
        if merged is None:
            raise _refusal(op, argument, shape, f" with a batch that broadcasts with {batch}")
        batch = merged

    if "M" in lengths:
        lengths["T"] = lengths["M"] * (lengths["M"] + 1) // 2
    if "M" in lengths and "N" in lengths:
        lengths["P"] = min(lengths["M"], lengths["N"])
    elif 0 in (lengths.get("M"), lengths.get("N")):
        lengths["P"] = 0
    if form.objection and (objection := form.objection(lengths)):
        raise ShapeError(f"{op.name}: {objection}")
    return Shapes(batch if len(known) == len(shapes) else None, lengths)


def _merge(lengths: dict[str, int], letter: str, length: int) -> bool:
    """Record that an axis has this length. False if that contradicts what is known."""
    if letter == "S":
        other = lengths.setdefault("S", length)
        if other != length and not _merge(lengths, "M", max(other, length)):
            return False
        return lengths.get("M", length) - min(other, length) in (0, 1)
    if letter == "T":
        side = math.isqrt(2 * length)
        return side * (side + 1) == 2 * length and _merge(lengths, "M", side)
    return lengths.setdefault(letter, length) == length


def _broadcast(left: Shape, right: Shape) -> Shape | None:
    rank = max(len(left), len(right))
    merged: list[int | None] = []
    for pair in zip(*((1,) * (rank - len(shape)) + shape for shape in (left, right)), strict=True):
        fixed = set(pair) - {1, None}
        if len(fixed) > 1:
            return None
        merged.append(fixed.pop() if fixed else None if None in pair else 1)
    return tuple(merged)


def _refusal(op: OperationSpec, argument: InputSpec, shape: Shape, detail: str) -> ShapeError:
    return ShapeError(
        f"{op.name}: {argument.name} has shape {shape}, but needs {spell(argument.core)}{detail}"
    )
