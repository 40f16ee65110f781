"""A program as text for people, and as a digest that is the same in every process."""

import hashlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

import numpy as np

from distlin._core.call import Call
from distlin._core.dtypes import DType
from distlin._core.operation import Array
from distlin._trace import program as p
from distlin._trace.program import Primitive, Program, Step, Value

_MOST_SHOWN = 12


def show(program: Program, notes: Mapping[Step, str]) -> str:
    return "\n".join(_lines(program, _abridged, notes))


def spell_type(shape: Sequence[int], dtype: DType) -> str:
    return f"{dtype.name}[{','.join(map(str, shape))}]".removesuffix("[]")


def spell_call(call: Call, *more: str) -> str:
    options = [*(f"{name}={value}" for name, value in call.options.items()), *more]
    return f"dl.{call.op.name}[{', '.join(options)}]".removesuffix("[]")


def digest(program: Program) -> str:
    text = "\n".join(_lines(program, fingerprint, {}))
    return hashlib.sha256(text.encode()).hexdigest()


def fingerprint(array: Array) -> str:
    packed = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
    return hashlib.sha256(packed.reshape(-1).view(np.uint8).data).hexdigest()


def identity(primitive: Primitive) -> Hashable:
    """Equal for primitives that do the same to the same operands."""
    if isinstance(primitive, p.Constant):
        return p.Constant, primitive.array.tobytes()
    if isinstance(primitive, p.Rearrange):
        places = primitive.places
        return p.Rearrange, places.tobytes() if places.size < 1024 else fingerprint(places)
    return _name(primitive, fingerprint) if isinstance(primitive, p.Operate) else primitive


def _abridged(array: Array) -> str:
    shown = ", ".join(map(str, array.reshape(-1)[:_MOST_SHOWN].tolist()))
    return shown + ", ..." * (array.size > _MOST_SHOWN)


def _lines(
    program: Program, spell: Callable[[Array], str], notes: Mapping[Step, str], indent: str = ""
) -> Iterator[str]:
    letter, names = chr(ord("v") + len(indent) // 4 % 5), dict[int, str]()

    def declared(values: Sequence[Value]) -> str:
        for value in values:
            names[value.number] = f"{letter}{len(names)}"
        return ", ".join(f"{names[v.number]}: {spell_type(v.shape, v.dtype)}" for v in values)

    def used(values: Sequence[Value]) -> str:
        return ", ".join(names[value.number] for value in values)

    taken, shared = declared(program.inputs), used([program.inputs[i] for i in program.shared])
    yield f"{indent}take {taken}" + (f"  # the batch shares {shared}" if shared else "")
    for position, step in enumerate(program.all_steps):
        action = f"{_name(step.primitive, spell)}({used(step.operands)})".removesuffix("()")
        action += "  # once" * (position < len(program.prologue))
        action += f"  # {notes[step]}" if step in notes else ""
        yield f"{indent}{declared(step.results)} = {action}" if step.results else indent + action
        if isinstance(step.primitive, p.Scan | p.Iterate | p.Compiled):
            yield from _lines(step.primitive.body, spell, notes, indent + "    ")
    yield f"{indent}give {used(program.outputs)}"


def _name(primitive: Primitive, spell: Callable[[Array], str]) -> str:
    match primitive:
        case p.Constant(array):
            return f"constant[{spell(array)}]"
        case p.Rearrange(places):
            return f"rearrange[{spell(places)}]"
        case p.View(start, strides):
            return f"view[start={start}, strides={strides}]"
        case p.Elementwise(ufunc):
            return ufunc.__name__
        case p.ComplexPart(is_imaginary):
            return "imag" if is_imaginary else "real"
        case p.Reduce(kind):
            return kind
        case p.Sort(indices, ranks):
            return "argsort" if indices else f"select[ranks={ranks}]" if ranks else "sort"
        case p.Put(adds):
            return "add_at" if adds else "put"
        case p.Fourier(name):
            return name
        case p.Convolve(mode):
            return f"convolve[{mode}]"
        case p.Compiled(_, stretch):
            return f"simd[{stretch} rows at a time]" if stretch else "simd"
        case p.Operate(call, is_checked):
            return spell_call(call) if is_checked else spell_call(call, "on_error=nan")
        case p.Scan(_, carried, scanned, length):
            return f"scan[carried={carried}, scanned={scanned}, length={length}]"
        case p.Iterate(_, carried, max_steps):
            return f"iterate[carried={carried}, max_steps={max_steps}]"
    return type(primitive).__name__.lower()
