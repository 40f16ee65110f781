"""The names of core axes. A core shape is a sequence of them.

A built-in operation has one letter for each axis. Axes with the same letter are the same axis, and
so have one length and, in xarray, one coordinate.

    M, N, K   lengths that the inputs give
    m         as long as M, but another axis: the columns of a square matrix
    n         likewise for N
    E         M again, counting eigenvalues or the columns of a complete Q or U
    F         N again, counting the rows of a complete Vh
    P         min(M, N)
    T         M(M+1)/2, a packed triangle
    S         M-1 or M, an off-diagonal
    B         l+u+1, the diagonals of a band
    V         the number of eigenvalues that were asked for
    3         exactly three

A user's signature says only which lengths are equal. Its `(n,n,3)` becomes "n:0", "n:1", "3:0",
where the number counts the earlier uses of that name in the core.
"""

import re
from collections.abc import Sequence

CoreAxes = Sequence[str]

_SAME_LENGTH = {"m": "M", "n": "N", "E": "M", "F": "N"}
_SPELLED = {**_SAME_LENGTH, "T": "M(M+1)/2", "S": "M-1 or M", "B": "l+u+1"}
_TWINS = {"M": "m", "m": "M", "n": "N"}

_NAME = r"(?:[^\W\d]\w*|[0-9]+)"
_CORE = rf"\((?:{_NAME}(?:,{_NAME})*)?\)"
_SIGNATURE = re.compile(rf"({_CORE}(?:,{_CORE})*)->({_CORE}(?:,{_CORE})*)")


def parse_signature(signature: str) -> tuple[list[CoreAxes], list[CoreAxes]]:
    """The cores of the inputs and of the outputs."""
    match = isinstance(signature, str) and _SIGNATURE.fullmatch("".join(signature.split()))
    if not match:
        raise ValueError(
            f"vectorize: signature is {signature!r}, but needs the core shape of each input and "
            "output, such as '(n,n),(n)->(n),()'"
        )

    def cores(side: str) -> list[CoreAxes]:
        groups = [re.findall(_NAME, core) for core in re.findall(_CORE, side)]
        return [tuple(f"{n}:{g[:i].count(n)}" for i, n in enumerate(g)) for g in groups]

    return cores(match[1]), cores(match[2])


def is_from_signature(axis: str) -> bool:
    return ":" in axis


def length_name(axis: str) -> str:
    """The axis that stands for all those that must be as long as this one."""
    return f"{spell_axis(axis)}:0" if is_from_signature(axis) else _SAME_LENGTH.get(axis, axis)


def fixed_length(axis: str) -> int | None:
    spelled = spell_axis(axis)
    return int(spelled) if spelled.isdecimal() else None


def twin(axis: str) -> str:
    """The other side of a square matrix, whose name and labels this axis borrows if it has none."""
    return length_name(axis) if is_from_signature(axis) else _TWINS.get(axis, axis)


def spell_axis(axis: str) -> str:
    return _SPELLED.get(axis, axis.partition(":")[0])
