"""From a Python function to machine code: Numba writes LLVM IR, and llvmlite compiles it.

Numba's own disk cache is not used, because it has no checksum, fails on a damaged file, and misses
edits to the functions that a kernel calls.
"""

import ctypes
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from distlin._core import kernel
from distlin._core.status import Status
from distlin._engines import cache
from distlin._engines.lanes.cpu.processor import host
from distlin._engines.lapack.pointers import members
from distlin._engines.lapack.routines import Listing, Routine, translate

_ENTRY = "distlin_lapack_kernel"
# ctypes releases the GIL around a call of this type.
_Entry = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_char_p)


def compiled(function: Routine, name: str, argument_types: Any) -> Callable[[bytes], int]:
    """Machine code that takes the arguments packed into bytes. It returns 1 for an exception.

    Args:
        name: Tells this function from every other one of the engine, in the disk cache.
        argument_types: The Numba tuple type of the packed arguments.
    """
    versions = numba.__version__, binding.llvm_version_info, _sources()
    key = f"{name} {argument_types} {host()} {versions}"
    if not (code := cache.load(key)):
        module = _optimised(_translated(function, argument_types))
        code = host().emit(module)
        if not _calls_numba(module):
            cache.save(key, code)
    engine = host().load(code)
    entry: Any = _Entry(engine.get_function_address(_ENTRY))
    entry.engine = engine  # The code lives for as long as the engine does.
    return entry  # type: ignore[no-any-return]


def _translated(function: Routine, argument_types: Any) -> list[str]:
    """Modules of IR: the entry point, the function, and everything that it calls."""
    config: Any = numba.config
    with global_compiler_lock:
        # NUMBA_DISABLE_JIT is for debugging the user's own code. Ours cannot run as Python.
        was_disabled, config.DISABLE_JIT = config.DISABLE_JIT, False
        try:
            result = translate(function, tuple(argument_types))
        finally:
            config.DISABLE_JIT = was_disabled
        libraries = [result.library]
        for library in libraries:
            if isinstance(library, Listing):  # Numba's own libraries already hold their callees.
                libraries += dict.fromkeys(c for c in library.callees if c not in libraries)
        return [_entry_point(result, argument_types), *(one.get_llvm_str() for one in libraries)]


def _entry_point(result: Any, argument_types: Any) -> str:
    context = cpu_target.target_context
    module = result.library.create_ir_module(_ENTRY)
    shape = ir.FunctionType(ir.IntType(32), [context.get_data_type(argument_types).as_pointer()])
    entry = ir.Function(module, shape, _ENTRY)
    builder = ir.IRBuilder(entry.append_basic_block())
    arguments = members(builder, context.unpack_value(builder, argument_types, entry.args[0]))
    outcome, _ = context.call_internal_no_propagate(
        builder, result.fndesc, result.signature, arguments
    )
    builder.ret(builder.zext(outcome.is_error, shape.return_type))
    return str(module)


def _optimised(texts: list[str]) -> Any:
    context = binding.create_context()
    module, *others = (binding.parse_assembly(text, context) for text in texts)
    for other in others:
        module.link_in(other)
    # The loader would give such a function the address 0, and the call would crash.
    if lost := [f.name for f in module.functions if f.is_declaration and f.name.startswith("_ZN")]:
        raise RuntimeError(f"Numba gave no code for {lost[0]}; this is a fault in distlin")
    # LLVM drops an internal function once it has inlined it everywhere.
    for function in module.functions:
        if function.name != _ENTRY and not function.is_declaration:
            function.linkage = "internal"
    tuning = binding.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization, tuning.slp_vectorization = True, False
    machine = host().machine()
    passes = binding.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return module


def _calls_numba(module: Any) -> bool:
    """Numba defines its C helpers only in a process that compiles, so such code cannot be kept."""
    called = (function.name for function in module.functions if function.is_declaration)
    return any(name.startswith(("numba", "NRT")) for name in called)


def _sources() -> str:
    """A digest of this engine, and the constants that it compiles in from elsewhere."""
    constants = [value for value in vars(kernel).values() if isinstance(value, int | float)]
    return f"{cache.source_digest(Path(__file__).parent)} {constants} {list(Status)}"
