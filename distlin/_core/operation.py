"""The spec that declares an operation."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from numpy.typing import NDArray

from distlin._core.axes import CoreAxes
from distlin._core.kernel import KernelMaker, KernelSpec, PlainKernel
from distlin._core.options import VECTOR, Option
from distlin._core.status import Status

Array = NDArray[Any]
Arrays = Sequence[Array]
Lengths = Mapping[str, int]


@dataclass(frozen=True)
class InputSpec:
    name: str
    core: CoreAxes


@dataclass(frozen=True)
class OutputSpec:
    """One output.

    `dtype` is "same" as the inputs', that made "real" or "complex", that of their "sum", or a name.
    """

    name: str
    core: CoreAxes
    dtype: str = "same"
    dropped: bool = False  # the kernel writes it, but the caller does not get it


def as_given(inputs: Arrays, outputs: Arrays) -> tuple[Arrays, Arrays]:
    return inputs, outputs


@dataclass(frozen=True)
class Form:
    """An operation once its options are known: its core shapes, and the kernel that runs it.

    Attributes:
        kernel: None in a spec that has yet to be specialised.
        kernel_options: The kernel's keywords. A value that depends on the inputs is a function of
            their dtype and of the first one's core shape.
        arrange: Turns the operation's arrays into the kernel's, by views of their core axes.
        new_dims: By letter, what an output's axis is called if no input names it and the usual
            name would not suit.
        lengths: Those of the outputs' axes that do not follow from the inputs' shapes.
        objection: From the known lengths, what keeps them from fitting the options, if anything.
        captured: Further inputs of the kernel, which every matrix of the batch shares.
    """

    inputs: tuple[InputSpec, ...]
    outputs: tuple[OutputSpec, ...]
    kernel: KernelSpec | KernelMaker | PlainKernel | None
    kernel_options: Mapping[str, Any] = field(default_factory=dict)
    arrange: Callable[[Arrays, Arrays], tuple[Arrays, Arrays]] = as_given
    new_dims: Mapping[str, str] = field(default_factory=dict)
    lengths: Lengths = field(default_factory=dict)
    objection: Callable[[Lengths], str | None] | None = None
    captured: tuple[Array, ...] = ()

    @property
    def results(self) -> tuple[OutputSpec, ...]:
        return tuple(output for output in self.outputs if not output.dropped)


@dataclass(frozen=True, eq=False)
class OperationSpec:
    """All that distlin knows of an operation. Every other part reads this spec.

    Attributes:
        form: The shape rule. It takes the options as keywords, and never sees a batch axis.
        cost: Roughly the floating-point operations for one matrix, from its lengths.
        dtypes: What it accepts. "float" is real or complex floats, "real" is real ones, and both
            take integers as float64. "number" is any numeric dtype. A tuple lists them by name.
        keeps_dtypes: Whether the kernels take each array in its own dtype, without promotion.
        can_fail: Whether each matrix gets a status.
        in_double: Whether its kernels work in double precision, whatever the results' dtype.
        optional_inputs: How many of the last inputs may be left out.
        result_fields: The result's fields, where options can leave some of them None.
        hints: A sentence for the message of a matrix that fails with that status.
        is_operator: Whether it is in `raw_ops`, where there is no `on_error`.
        scalar_inputs: How many options the function takes as further inputs, of shape ().
        in_numpy: What a vectorized function traces in place of an operation that cannot fail,
            unless the kernel only moves entries.
        specialise: Gives the spec that serves inputs of these shapes and dtypes. A vectorized
            function has its outputs and kernels only then, once it is traced.
    """

    name: str
    form: Callable[..., Form]
    cost: Callable[[Lengths], float]
    options: tuple[Option, ...] = ()
    dtypes: Literal["float", "real", "number", "any"] | tuple[str, ...] = "float"
    optional_inputs: int = 0
    min_batch_rank: int = 0
    result_fields: tuple[str, ...] = ()
    hints: Mapping[Status, str] = field(default_factory=dict)
    is_operator: bool = False
    scalar_inputs: int = 0
    in_numpy: Callable[..., Any] | None = None
    specialise: Callable[..., "OperationSpec"] | None = None
    in_double: bool = False
    keeps_dtypes: bool = False
    can_fail: bool = True

    @property
    def always_raises(self) -> bool:
        return self.is_operator and self.can_fail

    @property
    def takes_vector(self) -> bool:
        """Whether the last input may be one vector for each matrix, instead of a matrix."""
        return VECTOR in self.options

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A registered spec travels as its name, which is short and needs no cloudpickle."""
        if OPERATIONS.get(self.name) is self:
            return _registered, (self.name,)
        return super().__reduce_ex__(protocol)

    def check_options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every option's checked value, with defaults filled in."""
        known = [option.name for option in self.options]
        if unknown := [name for name in given if name not in known]:
            has = f"its options are {', '.join(known)}" if known else "it has none"
            raise TypeError(f"{self.name}: there is no option {unknown[0]!r}; {has}")
        return {o.name: o.check(self.name, given.get(o.name, o.default)) for o in self.options}


# Filled as distlin is imported.
OPERATIONS: dict[str, OperationSpec] = {}


def _registered(name: str) -> OperationSpec:
    return OPERATIONS[name]
