"""`x[mask]` for a traced mask. Its length is not known, so it can only be changed and put back."""

from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from distlin._trace.array import Traced, Wrapper, as_operand
from distlin._trace.program import Value
from distlin._trace.recorder import recorder
from distlin._trace.refusals import uncatchable


@dataclass(eq=False)
class Selection(Wrapper, NDArrayOperatorsMixin):
    """Arithmetic on it is done on the whole array. The mask is applied when it is put back.

    Attributes:
        whole: The array with all of the mask's axes.
        layout: How many axes come before the mask's and after them, and whether NumPy would move
            the selected axis to the front.
        refusal: The message for any other use. It names the line that made the selection.
    """

    whole: Any
    mask: Value
    layout: tuple[int, int, bool]
    refusal: str

    def operand(self, other: Any) -> Any:
        """`other` as it lines up with `whole`. It must be the same all along the mask."""
        if isinstance(other, Selection):
            is_alike = other.layout == self.layout and recorder().are_equal(self.mask, other.mask)
            return other.whole if is_alike else self._held()
        other = as_operand(other)
        leading = np.shape(other)[: max(0, np.ndim(other) - self.layout[1])]
        return other if set(leading) <= {1} else self._held()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        first = next(operand for operand in args if isinstance(operand, Selection))
        out = kwargs.pop("out", None)
        is_in_place = out is not None and out[0] is first
        if method != "__call__" or ufunc.signature or kwargs or (out and not is_in_place):
            first._held()
        operands = map(first.operand, args)
        if is_in_place:
            ufunc(*operands, out=first.whole)
            return first
        return replace(first, whole=ufunc(*operands)) if ufunc.nout == 1 else first._held()

    def _held(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise uncatchable(TypeError(self.refusal))

    def _is_traced(self) -> bool:
        return True

    def _writable(self) -> Traced:
        self._held()

    def __repr__(self) -> str:
        return repr(self.whole)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self._held()

    __array__ = __array_function__ = __len__ = __iter__ = __getitem__ = __setitem__ = _held
    __bool__ = __float__ = __int__ = __index__ = _held
