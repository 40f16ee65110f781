"""How an algorithm says that a matrix failed. It notes the failure, and carries on in all lanes."""

from copy import copy
from typing import Self

from distlin._core.kernel import LanesSpec
from distlin._core.status import Status
from distlin._engines.lanes.language.control import Condition, blocks, loop, when
from distlin._engines.lanes.language.numbers import Lanes, Mask, Number, Variable, where
from distlin._engines.lanes.language.tile import Tile
from distlin._engines.lanes.language.writer import current


class Outcome:
    """What has gone wrong so far in one operation, for each lane."""

    def __init__(self) -> None:
        self.code = Variable(Status.OK)
        # Each is NaN in the lanes that have met NaN or inf, and zero in the others.
        self.in_inputs, self.in_outputs = Variable(0), Variable(0)

    def continued(self) -> Self:
        """A copy that starts from here, for one of the right-hand sides that share a matrix."""
        other = copy(self)
        vars(other).update({name: Variable(value) for name, value in vars(self).items()})
        return other

    def status(self) -> Lanes:
        overflowed = self.in_outputs.is_nan() & (self.code == Status.OK)
        code = where(overflowed, Status.OVERFLOW, self.code)
        return where(self.in_inputs.is_nan(), Status.NON_FINITE_INPUT, code)


def fail(failed: Mask, status: Number) -> None:
    """Gives these lanes a status, unless they have failed already."""
    code = _outcome().code
    code.set(where(failed & (code == Status.OK), status, code))


def require_finite(entry: Lanes) -> None:
    """For an entry of an input: NaN or inf is `NON_FINITE_INPUT`."""
    _note_unless_finite(_outcome().in_inputs, entry)


def check_input(
    tile: Tile, spec: LanesSpec, position: int, only_if: Condition | bool = True
) -> None:
    """Requires the part that the algorithm reads to be finite."""
    part = spec.part_read(position)
    if spec.is_hermitian and tile.is_complex:
        for i in loop(0, tile.rows):
            tile[i, i] = tile[i, i].real
    if part == "none":
        return
    with when(only_if):
        tile = tile.T if part == "upper" else tile
        for i in loop(0, tile.rows):
            for some in blocks(0, tile.columns if part == "all" else i + 1):
                for j in some:
                    require_finite(tile[i, j])


def require_fits(entry: Lanes) -> None:
    """For an entry of a result: NaN or inf is `OVERFLOW`."""
    _note_unless_finite(_outcome().in_outputs, entry)


def has_not_failed() -> Mask:
    return _outcome().code == Status.OK


def has_finite_input() -> Mask:
    return ~_outcome().in_inputs.is_nan()


def _outcome() -> Outcome:
    outcome: Outcome = current().outcome
    return outcome


def _note_unless_finite(seen: Variable, entry: Lanes) -> None:
    writer = current()
    builder = writer.builder
    for part in entry.parts:
        zero_or_nan = builder.fsub(part.value, part.value)
        # An OR of the bits keeps a NaN as an addition would, and has a shorter latency.
        bits = (builder.bitcast(value, writer.bits) for value in (seen.value, zero_or_nan))
        seen.set(Lanes(builder.bitcast(builder.or_(*bits), writer.vector)))
