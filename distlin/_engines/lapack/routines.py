"""Decorators for the functions that compiled code calls, and their translation to LLVM IR.

`numba.njit` would optimise each function together with everything that it calls, and then again
inside each of its callers, which doubles the time to compile. So Numba only writes the IR of a
routine, once for each set of argument types, and compiling.py optimises each finished kernel.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from numba import extending, types
from numba.core import compiler
from numba.core.codegen import CodeLibrary
from numba.core.cpu_options import FastMathOptions
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global

Routine = Callable[..., Any]
_Function = TypeVar("_Function", bound=Routine)

# Numba's annotations count the typing context among the arguments that a caller passes.
intrinsic: Any = extending.intrinsic


class Listing(CodeLibrary):
    """Numba's interface for a bundle of code. This one keeps the IR as text, and compiles none."""

    def __init__(self, name: str) -> None:
        super().__init__(cpu_target.target_context.codegen(), name)
        self.text = ""
        self.callees: list[Any] = []

    def add_ir_module(self, ir_module: Any) -> None:
        self.text = str(ir_module)

    def add_linking_library(self, library: Any) -> None:
        self.callees.append(library)

    def get_llvm_str(self) -> str:
        return self.text

    def finalize(self) -> None:
        """There is nothing to finish."""

    def get_function(self, name: str) -> Any:
        raise TypeError("a routine can be called only from a kernel")

    def get_asm_str(self) -> str:
        raise TypeError("a routine has no machine code of its own")


@cache
def translate(function: Routine, argument_types: tuple[Any, ...], may_reorder: bool = False) -> Any:
    """Numba's result of compiling the function. Its `library` is a `Listing`."""
    flags: Any = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.no_rewrites = True
    flags.error_model = "numpy"
    flags.fastmath = FastMathOptions({"reassoc", "contract"} if may_reorder else False)
    contexts = cpu_target.typing_context, cpu_target.target_context
    listing = Listing(function.__name__)
    return compiler.compile_extra(*contexts, function, argument_types, None, flags, {}, listing)


def routine(function: _Function) -> _Function:
    """Lets compiled code call the function."""
    return _register(function, may_reorder=False)


def summation(function: _Function) -> _Function:
    """A routine whose sum may be split over vector lanes. Only its length decides the order."""
    return _register(function, may_reorder=True)


def _register(function: _Function, may_reorder: bool) -> _Function:
    class Template(AbstractTemplate):
        key = function

        def generic(self, args: Any, kws: Any) -> Any:
            # Numba gives each constant a type of its own, which would need its own translation.
            argument_types = tuple(map(types.unliteral, args))
            return translate(function, argument_types, may_reorder).signature

    @extending.lower_builtin(function, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        translated = translate(function, signature.args, may_reorder)
        context.add_linking_libs([translated.library])
        return context.call_internal(builder, translated.fndesc, signature, args)

    infer_global(function, types.Function(Template))
    return function
