"""An operation bound to its options, core shapes and dtype: all that a task needs to run it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from distlin._core.dtypes import DType, common_dtype, native, output_dtype, working_dtype
from distlin._core.errors import ShapeError
from distlin._core.kernel import KernelSpec, PlainKernel
from distlin._core.operation import Form, InputSpec, OperationSpec, OutputSpec
from distlin._core.shapes import Shape, infer_shapes, spell

STATUS = OutputSpec("status", "", "uint8")
WHERE = InputSpec("where", "")


class Policy(NamedTuple):
    """What happens to a matrix that fails."""

    raises: bool = True
    returns_status: bool = False

    @classmethod
    def from_keywords(cls, op: str, on_error: str | None, return_status: bool) -> "Policy":
        if on_error not in (None, "raise", "nan"):
            raise ValueError(f"{op}: on_error must be 'raise' or 'nan', not {on_error!r}")
        if not isinstance(return_status, bool | np.bool_):
            raise TypeError(f"{op}: return_status must be True or False, not {return_status!r}")
        if return_status and on_error == "raise":
            raise ValueError(f"{op}: return_status=True needs on_error='nan', not 'raise'")
        return cls(on_error != "nan" and not return_status, bool(return_status))

    def results(self, form: Form) -> tuple[OutputSpec, ...]:
        return form.results + (STATUS,) * self.returns_status


@dataclass(frozen=True)
class Result:
    """One array that a call returns."""

    name: str
    core: tuple[int, ...]
    dtype: DType


@dataclass(frozen=True)
class Call:
    """One use of an operation.

    Attributes:
        options: The checked options that, with `op.name`, identify the work, as JSON values. Most
            are left out at their defaults, so that adding an option changes no job.
        dtype: What the inputs promote to, in double precision if the operation asks for that.
        input_dtypes: What each input is converted to: `dtype`, unless it keeps its own.
        outputs: What the kernel writes, dropped outputs included.
        results: What the caller gets, with the status last if it was asked for.
        cost: Roughly the floating-point operations for one matrix.
        factoring_cost: The part of `cost` that is paid only once for a shared matrix.
        engine: "lapack", "simd" or "cuda" once one has been chosen.
        engine_was_chosen: Whether `auto` picked that engine, rather than the user.
        is_masked: Whether the last input is `where`. It then counts in `inputs`, `input_dtypes`
            and `input_cores`, but not in the form.
        general: The spec that `op` was specialised from. It holds the user's function.
    """

    op: OperationSpec
    options: Mapping[str, Any]
    kernel_options: Mapping[str, Any]
    policy: Policy
    dtype: DType
    input_dtypes: tuple[DType, ...]
    input_cores: tuple[tuple[int, ...], ...]
    outputs: tuple[Result, ...]
    results: tuple[Result, ...]
    cost: float
    factoring_cost: float
    engine: str = "auto"
    engine_was_chosen: bool = False
    is_masked: bool = False
    general: OperationSpec | None = field(default=None, compare=False, repr=False)

    @cached_property
    def form(self) -> Form:
        return self.op.form(**self.op.check_options(self.options))

    @cached_property
    def kernel(self) -> KernelSpec | PlainKernel:
        kernel = self.form.kernel
        assert kernel is not None
        cores = self.input_cores[: len(self.input_cores) - self.is_masked]
        return kernel(cores, working_dtype(self.dtype)) if callable(kernel) else kernel

    @property
    def inputs(self) -> tuple[InputSpec, ...]:
        """Those that were given."""
        given = len(self.input_cores) - self.is_masked
        return self.form.inputs[:given] + (WHERE,) * self.is_masked

    def __getstate__(self) -> dict[str, Any]:
        """These may not pickle. Workers make the first two again, and do not need the last."""
        left_out = "form", "kernel", "general"
        return {name: value for name, value in vars(self).items() if name not in left_out}

    @cached_property
    def output_bytes(self) -> int:
        """The bytes written for one matrix of the batch, its status included."""
        return 1 + sum(math.prod(out.core) * out.dtype.itemsize for out in self.outputs)


def choose_form(
    op: OperationSpec, shapes: Sequence[Shape | None], given: Mapping[str, Any]
) -> tuple[dict[str, Any], Form]:
    """The checked options and the form that they select."""
    options = op.check_options(given)
    if op.takes_vector and shapes and shapes[-1] is not None and len(shapes[-1]) == 1:
        options["vector"] = True
    form = op.form(**options)
    if not 0 <= len(form.inputs) - len(shapes) <= op.optional_inputs:
        names = ", ".join(argument.name for argument in form.inputs)
        raise TypeError(f"{op.name}: the inputs are {names}, but {len(shapes)} came")
    return options, form


def bind(
    op: OperationSpec,
    shapes: Sequence[Shape],
    dtypes: Sequence[DType],
    given: Mapping[str, Any],
    policy: Policy,
) -> Call:
    """Check options, shapes and dtypes, without any data."""
    options, form = choose_form(op, shapes, given)
    inferred = infer_shapes(op, form, shapes)
    common = common_dtype(op, form, dtypes)
    dtype = np.promote_types(common, np.float64) if op.in_double else common
    cores = []
    for argument, shape in zip(form.inputs, shapes, strict=False):
        core = shape[len(shape) - len(argument.core) :]
        if None in core:
            raise ShapeError(
                f"{op.name}: {argument.name} has shape {shape}, but needs known lengths in "
                f"{spell(argument.core)}; call compute_chunk_sizes() on it"
            )
        cores.append(_known(core))
    own_dtypes = tuple(map(native, dtypes))
    if op.specialise:
        traced = op.specialise(shapes, own_dtypes)
        return replace(bind(traced, shapes, dtypes, given, policy), general=op)

    def sized(outputs: Sequence[OutputSpec]) -> tuple[Result, ...]:
        return tuple(
            Result(out.name, _known(inferred.core(out.core)), output_dtype(out, common))
            for out in outputs
        )

    return Call(
        op=op,
        options={o.name: options[o.name] for o in op.options if o.identifies(options[o.name])},
        kernel_options={
            name: value(dtype, cores[0]) if callable(value) else value
            for name, value in form.kernel_options.items()
        },
        policy=policy,
        dtype=dtype,
        input_dtypes=own_dtypes if op.keeps_dtypes else (dtype,) * len(cores),
        input_cores=tuple(cores),
        outputs=sized(form.outputs),
        results=sized(policy.results(form)),
        cost=op.cost({"K": 1, **inferred.lengths}),
        factoring_cost=op.cost({**inferred.lengths, "K": 0}),
    )


def with_mask(call: Call, shapes: Sequence[Shape], mask: Shape, dtype: DType) -> Call:
    """The call with `where` as one more input. `shapes` are those of the others."""
    check_mask(call.op.name, infer_shapes(call.op, call.form, shapes).batch or (), mask, dtype)
    cores, dtypes = (*call.input_cores, ()), (*call.input_dtypes, np.dtype(bool))
    return replace(call, input_cores=cores, input_dtypes=dtypes, is_masked=True)


def selection(mask: Any) -> Any:
    """Booleans for a mask of any kind of array. Zero and NaN select nothing."""
    return abs(mask) > 0 if mask.dtype.kind == "f" else mask.astype(bool, copy=False)


def without_extra_axes(mask: Any, batch_rank: int) -> Any:
    """A mask that was saved as a series of one image has a last axis that the batch lacks."""
    extra = mask.shape[batch_rank:]
    return mask[(..., *[0] * len(extra))] if set(extra) == {1} else mask


def check_mask(op: str, batch: Shape, mask: Shape, dtype: DType) -> None:
    if dtype.kind not in "biuf":
        raise TypeError(f"{op}: where has dtype {dtype}, but needs booleans or real numbers")
    pairs = zip(reversed(mask), reversed(batch), strict=False)
    if len(mask) > len(batch) or any(m not in (1, n, None) and n is not None for m, n in pairs):
        raise ShapeError(
            f"{op}: where has shape {mask}, but needs one that broadcasts to the batch {batch}"
        )


def _known(shape: Shape) -> tuple[int, ...]:
    return tuple(length for length in shape if length is not None)
