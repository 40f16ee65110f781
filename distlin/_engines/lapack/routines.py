"""Functions that only compiled code calls.

With `numba.njit`, each would be optimised and turned into machine code together with everything
that it calls, and then again inside each of its callers. A routine goes only as far as LLVM's
intermediate form, once for each dtype, and the loop that uses it is optimised as a whole.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from numba import extending, types
from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.cpu_options import FastMathOptions
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global

Routine = Callable[..., Any]
_Function = TypeVar("_Function", bound=Routine)

# Numba's annotations count the typing context among the arguments that a caller passes.
intrinsic: Any = extending.intrinsic


class _Intermediate(JITCodeLibrary):
    """Code that is only ever linked into other code."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@cache
def _translate(function: Routine, arguments: tuple[Any, ...], may_reorder: bool) -> Any:
    flags: Any = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.no_rewrites = True
    flags.error_model = "numpy"
    flags.fastmath = FastMathOptions({"reassoc", "contract"} if may_reorder else False)
    typing, target = cpu_target.typing_context, cpu_target.target_context
    library = _Intermediate(target.codegen(), function.__name__)
    return compiler.compile_extra(typing, target, function, arguments, None, flags, {}, library)


def _register(function: _Function, may_reorder: bool) -> _Function:
    class Template(AbstractTemplate):
        key = function

        def generic(self, args: Any, kws: Any) -> Any:
            # A constant has a type to itself, and would get a translation to itself.
            arguments = tuple(map(types.unliteral, args))
            return _translate(function, arguments, may_reorder).signature

    @extending.lower_builtin(function, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        translated = _translate(function, signature.args, may_reorder)
        context.add_linking_libs([translated.library])
        return context.call_internal(builder, translated.fndesc, signature, args)

    infer_global(function, types.Function(Template))
    return function


def routine(function: _Function) -> _Function:
    return _register(function, may_reorder=False)


def summation(function: _Function) -> _Function:
    """A routine whose sum may be split over vector lanes, in an order set by its length alone."""
    return _register(function, may_reorder=True)
