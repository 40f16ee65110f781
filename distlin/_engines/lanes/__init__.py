"""The `simd` engine: small real matrices, one in each lane of a vector register.

Every lane runs the ordinary stable algorithm, and decides by compare and select. `algorithms` are
written in `language`, which emits LLVM IR, and `cpu` connects them to arrays and compiles them.
"""
