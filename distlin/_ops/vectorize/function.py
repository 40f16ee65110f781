"""A vectorized function: a call traces it, and applies its program like any operation."""

import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, overload

from distlin._arrays import settings
from distlin._arrays.apply import apply_any
from distlin._core.axes import CoreAxes, fixed_length, length_name, parse_signature, spell_axis
from distlin._core.call import STATUS, Policy, choose_form
from distlin._core.dtypes import DType
from distlin._core.errors import ShapeError
from distlin._core.operation import Form, InputSpec, OperationSpec, OutputSpec
from distlin._core.shapes import Shape, infer_shapes
from distlin._core.status import Status
from distlin._ops.common import Dims, OnError, Where, no_arithmetic
from distlin._ops.vectorize.kept import Keeper, Programs
from distlin._ops.vectorize.results import Container, unpacked
from distlin._ops.vectorize.spec import Runnable, TracedForm, after_passes, traced_spec
from distlin._trace import text
from distlin._trace.array import Traced, stretched, traced
from distlin._trace.failing import WITH_STATUS, catching, masked
from distlin._trace.loops import scan
from distlin._trace.recorder import ValueType, is_tracing, own_code
from distlin._trace.tracing import trace
from distlin._trace.user_code import call_traced, snapshot

# distlin makes its own functions anew for each call, so they keep their programs in one place.
_OWN_KEEPER = Keeper()


@overload
def vectorize(pyfunc: Callable[..., Any], *, signature: str) -> "Vectorized": ...
@overload
def vectorize(*, signature: str) -> Callable[[Callable[..., Any]], "Vectorized"]: ...
def vectorize(pyfunc: Callable[..., Any] | None = None, *, signature: str) -> Any:
    """Makes an operation, with one kernel, of a NumPy function of one matrix.

    The results are those of `np.vectorize`, except that linear algebra has distlin's signs and
    statuses. A call takes `on_error`, `return_status`, `where` and `dims` like any operation, and
    passes its other keywords on to the function as they are, unless they name an input.

    Args:
        pyfunc: Returns an array, a tuple, a named tuple or a dict. Leave it out
            to use `vectorize` as a decorator.
        signature: The core shape of each input and output, such as `"(n,n),(n)->(n)"`. A number
            fixes a length, as in `"(3,3)->()"`.

    Returns:
        A function of stacks. It returns the same kind as `pyfunc`, with any `status` last.
    """
    if pyfunc is None:
        parse_signature(signature)
        return functools.partial(Vectorized, signature=signature)
    return Vectorized(pyfunc, signature)


class Vectorized:
    """What `vectorize` gives. `pyfunc` is the function of one matrix."""

    def __init__(self, pyfunc: Callable[..., Any], signature: str) -> None:
        if not callable(pyfunc):
            raise TypeError(f"vectorize: pyfunc is {pyfunc!r}, but needs to be a function")
        functools.update_wrapper(self, pyfunc, updated=())
        self.__name__: str = getattr(pyfunc, "__name__", "vectorized")
        self.pyfunc, self.signature = pyfunc, signature
        cores, self.output_cores = parse_signature(signature)
        self.inputs = tuple(map(InputSpec, _input_names(pyfunc, len(cores)), cores))
        self.hints: Mapping[Status, str] = {}
        self.keeper = Keeper()

    @classmethod
    def of_form(
        cls, pyfunc: Callable[..., Any], form: Form, hints: Mapping[Status, str]
    ) -> "Vectorized":
        """For distlin's own functions, whose axes have letters in place of a signature."""
        function = cls(pyfunc, "()->()")
        function.inputs, function.hints, function.keeper = form.inputs, hints, _OWN_KEEPER
        function.output_cores = [output.core for output in form.outputs]
        return function

    def __repr__(self) -> str:
        return f"<distlin.vectorize of {self.__name__}, {self.signature}>"

    def __call__(
        self,
        /,
        *inputs: Any,
        on_error: OnError = None,
        return_status: bool = False,
        where: Where = None,
        dims: Dims = None,
        **constants: Any,
    ) -> Any:
        policy = Policy.from_keywords(self.__name__, on_error, return_status)
        named = [argument.name for argument in self.inputs[len(inputs) :]]
        inputs += tuple(map(constants.pop, takewhile(constants.__contains__, named)))
        invocation = Invocation(self, constants, policy)
        if is_tracing():
            with own_code():
                return invocation.inlined(inputs, where)
        return invocation.applied(inputs, where, dims)


def _input_names(pyfunc: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(pyfunc).parameters.values())
    except ValueError:  # Some of NumPy's functions have no signature.
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [*names, *(f"input_{i}" for i in range(len(names), count))][:count]


class Invocation:
    """One call of a vectorized function."""

    # Tracing sets these: what the function returns, and the lengths that only its outputs have.
    _container: Container
    _lengths: dict[str, int]

    def __init__(self, function: Vectorized, constants: Mapping[str, Any], policy: Policy) -> None:
        self._function, self._constants, self._policy = function, constants, policy
        self._name = function.__name__

    def _snapshot(self) -> list[Any] | None:
        return snapshot(self._function.pyfunc, self._name, self._constants)

    @functools.cached_property
    def _programs(self) -> Programs:
        return self._function.keeper.programs_for(self._snapshot())

    def applied(self, inputs: Sequence[Any], where: Any, dims: Dims) -> Any:
        kept, policy = self._programs, self._policy
        call, results = apply_any(self.spec(), inputs, {}, policy, where, dims, kept.shortcuts)
        return kept.containers[call.op].filled(self._name, results, policy.returns_status)

    def spec(self) -> OperationSpec:
        """The operation as its signature declares it. Binding it traces the function."""
        form = Form(self._function.inputs, (), None)
        return OperationSpec(
            self._name, lambda: form, no_arithmetic, dtypes="number", specialise=self._specialise
        )

    def _specialise(self, shapes: Sequence[Shape], dtypes: Sequence[DType]) -> OperationSpec:
        inputs = self._function.inputs
        splits = [len(shape) - len(a.core) for a, shape in zip(inputs, shapes, strict=True)]
        cores: list[Any] = [shape[split:] for shape, split in zip(shapes, splits, strict=True)]
        is_single = [set(shape[:split]) <= {1} for shape, split in zip(shapes, splits, strict=True)]
        shared = [i for i, single in enumerate(is_single) if single and not all(is_single)]
        key = tuple(zip(cores, dtypes, strict=True)), tuple(shared), settings.engine(), self._policy

        kept = self._programs
        if (spec := kept.specs.get(key)) is None:
            spec = self._traced(*key[:3])
            if kept.snapshot != self._snapshot():  # Running the function has changed something.
                kept.snapshot = None
            kept.containers[spec], kept.specs[key] = self._container, spec
        return spec

    def _traced(
        self, types: Sequence[ValueType], shared: tuple[int, ...], engine: str
    ) -> OperationSpec:
        inputs, (program, captured) = self._function.inputs, trace(self._call, types)
        shared += tuple(range(len(inputs), len(program.inputs)))
        inner_engine = "lapack" if engine == "lapack" else "auto"
        cores = tuple(tuple(argument.core) for argument in inputs)
        runnable = after_passes(
            Runnable(program, text.digest(program), shared, inner_engine, cores)
        )
        names, output_cores = self._container.names, self._function.output_cores
        declared = zip(names, output_cores, program.outputs, strict=True)
        outputs = tuple(OutputSpec(str(name), core, v.dtype.name) for name, core, v in declared)
        form = TracedForm(inputs, outputs, self._lengths, captured, runnable)
        return replace(traced_spec(self._name, form), hints=self._function.hints)

    def _call(self, *arrays: Any) -> list[Any]:
        """The function's outputs for one matrix."""
        lengths = {
            length_name(axis): length
            for argument, array in zip(self._function.inputs, arrays, strict=True)
            for axis, length in zip(argument.core, array.shape, strict=True)
        }
        returned = call_traced(self._function.pyfunc, *arrays, **self._constants)
        self._container, values = unpacked(returned)
        self._check_returned(values)
        outputs, names = [traced(value) for value in values], self._container.names
        for name, core, array in zip(names, self._function.output_cores, outputs, strict=True):
            self._check_output(name, core, array.shape, lengths)
        given_by_inputs = {length_name(x) for a in self._function.inputs for x in a.core}
        self._lengths = {axis: n for axis, n in lengths.items() if axis not in given_by_inputs}
        return outputs

    def _check_returned(self, given: Sequence[Any]) -> None:
        if any(value is None for value in given):
            raise TypeError(f"{self._name}: the function returned None, but needs to return arrays")
        if len(given) != (count := len(self._function.output_cores)):
            raise ShapeError(
                f"{self._name}: the signature {self._function.signature!r} has "
                f"{count} outputs, but the function returned {len(given)}"
            )
        if self._policy.returns_status and STATUS.name in self._container.names:
            raise ValueError(
                f"{self._name}: an output is named 'status', which return_status=True needs for "
                "its own; rename it"
            )

    def _check_output(
        self, name: Any, core: CoreAxes, shape: tuple[int, ...], lengths: dict[str, int]
    ) -> None:
        for axis, length in zip(core, shape, strict=False):
            fixed = fixed_length(axis)
            lengths.setdefault(length_name(axis), length if fixed is None else fixed)
        if shape != (needed := tuple(lengths.get(length_name(axis)) for axis in core)):
            spelled = f"({','.join(map(spell_axis, core))})"
            here = f", which is {needed} here" if core and len(core) == len(shape) else ""
            raise ShapeError(
                f"{self._name}: the function returned {name} of shape {shape}, but its signature "
                f"says {spelled}{here}"
            )

    def inlined(self, inputs: Sequence[Any], where: Any) -> Any:
        """The results as steps of the vectorized function that is calling this one."""
        policy = self._policy
        results = self._over_batch(inputs, policy if where is None else WITH_STATUS)
        results = results if where is None else masked(self._name, results, where, policy)
        copies = [Traced(result.value) for result in results]
        return self._container.filled(self._name, copies, policy.returns_status)

    def _over_batch(self, inputs: Sequence[Any], policy: Policy) -> list[Any]:
        arrays, op = [traced(given) for given in inputs], self.spec()
        shapes = [array.shape for array in arrays]
        _, form = choose_form(op, shapes, {})
        batch: Any = infer_shapes(op, form, shapes).batch

        def for_one(*cores: Any) -> list[Any]:
            copies = [Traced(core.value) for core in cores]
            if policy.raises:
                return [Traced(output.value) for output in self._call(*copies)]
            *outputs, status = catching(lambda: self._call(*copies))
            return [*outputs, status] if policy.returns_status else outputs

        if not batch:
            return for_one(*arrays)
        stacks = {}
        for i, (argument, array) in enumerate(zip(form.inputs, arrays, strict=True)):
            if array.ndim > len(argument.core):
                core = array.shape[array.ndim - len(argument.core) :]
                stacks[i] = stretched(array, batch + core).reshape(math.prod(batch), *core)

        def step(carry: None, rows: dict[int, Any]) -> tuple[None, tuple[Any, ...]]:
            return None, tuple(for_one(*(rows.get(i, array) for i, array in enumerate(arrays))))

        return [y.reshape(batch + y.shape[1:]) for y in scan(step, None, stacks)[1]]
