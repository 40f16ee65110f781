"""The names of results' core dimensions, given those of the inputs."""

from collections.abc import Hashable, Sequence

from distlin._core.axes import fixed_length, spell_axis, twin
from distlin._core.operation import Form, OutputSpec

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
