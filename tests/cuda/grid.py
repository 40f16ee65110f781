"""Runs a GPU kernel's own IR on the CPU, over a simulated grid.

Only NVIDIA's intrinsics are replaced. Each thread of a block is a coroutine with its own stack, and
runs alone up to its next barrier. That is the worst schedule for a kernel that lacks a barrier.
"""

import ctypes
import itertools
import re
import threading

import numpy as np

from distlin._engines.lanes import compiling
from distlin._engines.lanes.cpu.processor import host

_STACK_BYTES = 1 << 18
_ENDED = -1
_ONE_KERNEL_AT_A_TIME = threading.Lock()

_INTRINSICS = """
@thread = global i32 0
@block = global i32 0
@waits_at = global i32 0
@running = global ptr null
@scheduler = global ptr null
declare i32 @swapcontext(ptr, ptr)

define void @barrier(i32 %number) noinline {
  store i32 %number, ptr @waits_at
  %own = load ptr, ptr @running
  %other = load ptr, ptr @scheduler
  call i32 @swapcontext(ptr %own, ptr %other)
  ret void
}
"""


class _Context(ctypes.Structure):
    """glibc's `ucontext_t`, of which only the start is the same on all processors."""

    _fields_ = [
        ("flags", ctypes.c_ulong),
        ("link", ctypes.c_void_p),
        ("stack", ctypes.c_void_p),
        ("stack_flags", ctypes.c_int),
        ("stack_bytes", ctypes.c_size_t),
        ("rest", ctypes.c_char * 8152),
    ]


def compile_for_cpu(text):
    """Object code for the kernel. Its barriers are numbered, so that they can be told apart."""
    numbers = itertools.count()
    for pattern, replacement in [
        (
            r'call void @"llvm.nvvm.barrier0"\(\)',
            lambda _: f"call void @barrier(i32 {next(numbers)})",
        ),
        (r'call i32 @"llvm.nvvm.read.ptx.sreg.tid.x"\(\)', "load i32, ptr @thread"),
        (r'call i32 @"llvm.nvvm.read.ptx.sreg.ctaid.x"\(\)', "load i32, ptr @block"),
        (r"internal (?=addrspace\(3\))", ""),  # Other threads write it during a barrier.
        (r"ptx_kernel ", ""),
    ]:
        text = re.sub(pattern, replacement, text)
    return compiling.compiled(text, lambda: text + _INTRINSICS, host())


class Kernel:
    """It is called as a CuPy `RawKernel` is."""

    def __init__(self, code, name):
        self._engine = host().load(code)
        self._start = ctypes.c_void_p(self._engine.get_function_address(name))
        self._thread, self._block, self._waits_at = (
            self._variable(ctypes.c_int32, name) for name in ("thread", "block", "waits_at")
        )
        self._running = self._variable(ctypes.c_void_p, "running")
        self._variable(ctypes.c_void_p, "scheduler").value = ctypes.addressof(_SCHEDULER)

    def _variable(self, kind, name):
        return kind.from_address(self._engine.get_global_value_address(name))

    def __call__(self, grid, block, args):
        (blocks,), (threads,) = grid, block
        assert 0 < blocks < 2**31
        assert all(type(argument) is np.int64 for argument in args)
        arguments = [ctypes.c_int64(argument) for argument in args]
        with _ONE_KERNEL_AT_A_TIME:
            for self._block.value in range(blocks):
                self._run_block(_THREADS[:threads], arguments)

    def _run_block(self, contexts, arguments):
        for context in contexts:
            _LIBC.makecontext(context, self._start, len(arguments), *arguments)
        order, places = list(enumerate(contexts)), set()
        while places != {_ENDED}:
            places = {self._resume(*thread) for thread in order}
            assert len(places) == 1, f"the threads of a block wait at different barriers: {places}"
            order.reverse()

    def _resume(self, number, context):
        self._thread.value, self._running.value = number, context.value
        self._waits_at.value = _ENDED
        _LIBC.swapcontext(ctypes.byref(_SCHEDULER), context)
        return self._waits_at.value


def _thread(context, stack):
    _LIBC.getcontext(ctypes.byref(context))
    context.link = ctypes.addressof(_SCHEDULER)
    context.stack, context.stack_bytes = stack.ctypes.data, stack.nbytes
    return ctypes.c_void_p(ctypes.addressof(context))


_LIBC, _SCHEDULER = ctypes.PyDLL(None), _Context()
_CONTEXTS, _STACKS = (_Context * 256)(), np.empty((256, _STACK_BYTES), np.uint8)
_THREADS = list(map(_thread, _CONTEXTS, _STACKS))
