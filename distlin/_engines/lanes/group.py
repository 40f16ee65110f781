"""What an algorithm sees: one group of matrices, their inputs and outputs, and their statuses.

The kernel is told where its arrays are by a table of integers. It starts with the length and the
step of the outer axis, then of the inner one. Each array then has its address, its two strides,
and each lane's offset. The lanes lie along one of the axes, whose step is the number of lanes.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

from llvmlite import ir

from distlin._core.operation import Arrays
from distlin._core.status import Status
from distlin._engines.lanes.control import Index, Loop, Position, smaller, when
from distlin._engines.lanes.interleave import gather, scatter
from distlin._engines.lanes.lanes import Lanes, Mask, Variable, where
from distlin._engines.lanes.program import I32, I64, current
from distlin._engines.lanes.tile import Tile, filled

_BYTE = ir.IntType(8)
_HEADER = 4


def describe(arrays: Arrays, lanes: int) -> list[int]:
    """The table for these inputs, outputs and status."""
    lengths = arrays[0].shape[:2]
    groups = [-(-lengths[axis] // lanes) * lengths[1 - axis] for axis in (0, 1)]
    # Along the inner axis memory is usually contiguous, so it is worth a few idle lanes.
    axis = int(groups[1] <= 1.25 * groups[0] and lengths[1] > 1)
    table = [lengths[0], lanes if axis == 0 else 1, lengths[1], lanes if axis == 1 else 1]
    places = [min(lane, lengths[axis] - 1) for lane in range(lanes)]
    for array in arrays:
        strides = array.strides
        table += [array.ctypes.data, *strides[:2], *(place * strides[axis] for place in places)]
    return table


class Group:
    def __init__(self, table: Any, cores: Sequence[tuple[int, ...]], inputs: int) -> None:
        self._table = table
        self._cores = [(*core, 1, 1)[:2] for core in cores]
        self._inputs = inputs
        self._outer: Position = 0
        self._inner: Position = 0
        self._code = Variable(Status.OK)
        # Each is NaN in the lanes that have met NaN or inf, and zero in the others.
        self._input_probe = Variable(0)
        self._output_probe = Variable(0)

    def has_input(self, position: int) -> bool:
        return position < self._inputs

    def output_shape(self, position: int) -> tuple[int, ...]:
        return self._cores[self._inputs + position]

    def read(self, position: int, check: Literal["all", "lower", "upper", "none"] = "all") -> Tile:
        """An input. `check` names the part that is used, and so must be finite."""
        tile = Tile(*self._cores[position])
        gather(self._matrices(position), tile, self.require_finite if check == "all" else None)
        if check in ("lower", "upper"):
            triangle = tile if check == "lower" else tile.T
            for key in triangle.lower_entries():
                self.require_finite(triangle[key])
        return tile

    def write(
        self, position: int, result: Tile | Lanes, kind: Literal["finite", "any", "int"] = "finite"
    ) -> None:
        """An output. One that should be finite, and is not, is an overflow."""
        rows, columns = self.output_shape(position)
        if isinstance(result, Lanes):
            tile = filled(1, 1, lambda i, j: result)
        elif result.strides[1] != 1 or result.strides[0] == 1 < columns:
            tile = filled(rows, columns, lambda i, j: result[i, j])
        else:
            tile = result.corner(rows, columns)
        watch = self.require_fits if kind == "finite" else None
        scatter(tile, self._matrices(self._inputs + position), kind == "int", watch)

    def require_finite(self, entry: Lanes) -> None:
        _probe(self._input_probe, entry)

    def require_fits(self, entry: Lanes) -> None:
        _probe(self._output_probe, entry)

    def fail(self, failed: Mask, status: Status) -> None:
        """Marks lanes as failed, unless they already are. The algorithm just carries on."""
        self._code.set(where(failed & (self._code == Status.OK), status, self._code))

    def has_finite_input(self) -> Mask:
        return ~self._input_probe.is_nan()

    @contextmanager
    def each_matrix(self) -> Iterator[None]:
        for position in self._steps(0):
            self._outer = position
            for variable in (self._code, self._input_probe, self._output_probe):
                variable.set(0)
            yield

    @contextmanager
    def each_right_hand_side(self) -> Iterator[None]:
        """Its body runs for all that shares the matrix, which was factored before it."""
        state = self._code, self._input_probe, self._output_probe
        shared = [variable.get() for variable in state]
        for position in self._steps(1):
            self._inner = position
            for variable, value in zip(state, shared, strict=True):
                variable.set(value)
            yield
            self._write_status()

    def _steps(self, axis: int) -> Iterator[Index]:
        length, step = self._entry(2 * axis), self._entry(2 * axis + 1)
        # The last group steps back to be full. Matrices done twice get the same bits twice.
        last = length - smaller(step, length)
        return (smaller(position, last) for position in Loop(0, length, step))

    def _write_status(self) -> None:
        program = current()
        self.fail(self._output_probe.is_nan(), Status.OVERFLOW)
        code = where(self.has_finite_input(), self._code, Status.NON_FINITE_INPUT)
        with when((code > Status.OK).any()):
            codes = program.builder.fptosi(code.value, ir.VectorType(I32, program.lanes))
            for lane, address in enumerate(self._matrices(len(self._cores))):
                value = program.builder.extract_element(codes, I32(lane))
                program.builder.store(program.builder.trunc(value, _BYTE), address)

    def _matrices(self, array: int) -> list[Any]:
        """The address of each lane's matrix in an array."""
        program = current()
        first = _HEADER + array * (3 + program.lanes)
        address, outer_stride, inner_stride = (self._entry(first + i) for i in range(3))
        start = address + outer_stride * self._outer + inner_stride * self._inner
        base = program.builder.inttoptr(start.value, _BYTE.as_pointer())
        offsets = (self._entry(first + 3 + lane) for lane in range(program.lanes))
        return [program.builder.gep(base, [offset.value]) for offset in offsets]

    def _entry(self, position: int) -> Index:
        builder = current().builder
        return Index(builder.load(builder.gep(self._table, [I64(position)])))


def _probe(probe: Variable, entry: Lanes) -> None:
    program = current()
    builder = program.builder
    zero_or_nan = builder.fsub(entry.value, entry.value)
    # An OR of bits keeps a NaN as an addition would, without waiting for the one before.
    bits = (builder.bitcast(value, program.bits) for value in (probe.value, zero_or_nan))
    probe.set(Lanes(builder.bitcast(builder.or_(*bits), program.vector)))
