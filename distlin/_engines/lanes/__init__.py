"""The `simd` and `cuda` engines: one small matrix in each lane of a vector, or in each GPU thread.

`algorithms` are written in `language`, which emits LLVM IR. `lowering` turns a traced program into
such an algorithm. `cpu` and `cuda` connect an algorithm to arrays, compile it and run it.
"""
