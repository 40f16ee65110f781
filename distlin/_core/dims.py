"""The names of results' core dimensions, given those of the inputs."""

from collections.abc import Hashable, Sequence

from distlin._core.operation import Form, Output

# What an axis is called when no input has it.
_NEW_NAMES = {"E": "mode", "F": "right_mode", "P": "mode", "T": "packed", "M": "row", "m": "column"}


def result_dims(
    form: Form, output: Output, input_dims: Sequence[Sequence[Hashable]], batch: Sequence[Hashable]
) -> tuple[Hashable, ...]:
    """One output's core dimensions. An axis keeps the name it has in the first input with it."""
    named: dict[str, Hashable] = {}
    for argument, dims in zip(form.inputs, input_dims, strict=False):
        for letter, dim in zip(argument.core, dims, strict=True):
            named.setdefault(letter, dim)
    reserved = {*batch, *named.values()}
    chosen: list[Hashable] = []
    for letter in output.core:
        if letter in named:
            chosen.append(_unused(named[letter], {*chosen, *batch}))
        elif letter == "m" and "M" in named:
            chosen.append(_unused(named["M"], {*chosen, *reserved}))
        else:
            chosen.append(_unused(_NEW_NAMES[letter], {*chosen, *reserved}))
    return tuple(chosen)


def _unused(name: Hashable, taken: set[Hashable]) -> Hashable:
    candidate, count = name, 1
    while candidate in taken:
        count += 1
        candidate = f"{name}_{count}"
    return candidate
