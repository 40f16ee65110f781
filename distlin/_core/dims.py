"""Which dimensions of an input are its core, and what those of the results are called."""

from collections.abc import Hashable, Iterable, Sequence

from distlin._core.axes import fixed_length, is_from_signature, spell_axis, twin
from distlin._core.errors import ShapeError
from distlin._core.operation import Form, InputSpec, OutputSpec

# What an axis is called when no input names it.
_NEW_NAMES = {
    "M": "row",
    "m": "column",
    "N": "column",
    "n": "column",
    "K": "column",
    "E": "mode",
    "P": "mode",
    "V": "mode",
    "F": "right_mode",
    "T": "packed",
}


def default_core(
    op: str, argument: InputSpec, dims: Sequence[Hashable], option: str
) -> tuple[Hashable, ...]:
    """The dimensions that a signature names, and for its other axes the last of the rest.

    A single letter may be a mere placeholder, and a repeated name stands for two dimensions. If
    such a name would change the choice, the user has to settle it with `option`.
    """
    names = [spell_axis(axis) if is_from_signature(axis) else "" for axis in argument.core]
    meant = [name for name in names if name in dims and len(name) > 1 and names.count(name) == 1]
    rest = [dim for dim in dims if dim not in meant][len(dims) - len(names) :]
    core = tuple(name if name in meant else rest.pop(0) for name in names)
    for name in filter(None, names):
        if name in dims and (name, name) not in zip(names, core, strict=True):
            raise ShapeError(
                f"{op}: the signature gives {argument.name} the core ({','.join(names)}), and "
                f"{name!r} is also among its dimensions {tuple(dims)}, where the default would "
                f"take {core}; name the core dimensions with {option}"
            )
    return core


def window_dims(
    dims: Sequence[Hashable], axes: Iterable[int], order: Sequence[int]
) -> tuple[Hashable, ...]:
    """The dimensions, followed by those of windows along `axes`, and then put in this order."""
    names = [*dims, *(f"{dims[axis]}_window" for axis in axes)]
    return tuple(names[place] for place in order)


def result_dims(
    form: Form,
    output: OutputSpec,
    input_dims: Sequence[Sequence[Hashable]],
    batch: Sequence[Hashable],
) -> tuple[Hashable, ...]:
    """One output's core dimensions."""
    names = axis_names(form, input_dims, batch)
    return tuple(names[letter] for letter in output.core)


def axis_names(
    form: Form, input_dims: Sequence[Sequence[Hashable]], batch: Sequence[Hashable]
) -> dict[str, Hashable]:
    """A distinct name for each core axis of the outputs, so that they fit in one dataset.

    An axis keeps the name it has in the first input with it. An input without names gives `()`.
    """
    named: dict[str, Hashable] = {}
    for argument, dims in zip(form.inputs, input_dims, strict=False):
        for letter, dim in zip(argument.core, dims, strict=False):
            named.setdefault(letter, dim)
    in_inputs = {dim for dims in input_dims for dim in dims}
    new_names = {**_NEW_NAMES, **form.new_dims}

    letters = dict.fromkeys(letter for output in form.outputs for letter in output.core)
    chosen: dict[str, Hashable] = {}
    for letter in sorted(letters, key=lambda letter: letter not in named):
        inherited = named.get(letter, named.get(twin(letter)))
        taken = {*batch, *chosen.values()}
        if inherited is not None and inherited not in taken:
            chosen[letter] = inherited
        else:
            stem = new_names.get(letter, _own_name(letter)) if inherited is None else inherited
            chosen[letter] = _unused(stem, taken | in_inputs)
    return chosen


def _own_name(axis: str) -> str:
    return spell_axis(axis) if fixed_length(axis) is None else f"axis_of_{spell_axis(axis)}"


def _unused(name: Hashable, taken: set[Hashable]) -> Hashable:
    candidate, count = name, 1
    while candidate in taken:
        count += 1
        candidate = f"{name}_{count}"
    return candidate
