"""Arrays that are compiled into a kernel."""

import hashlib
from typing import Any

from llvmlite import ir

from distlin._core.operation import Array
from distlin._engines.lanes.language.control import Position, integer
from distlin._engines.lanes.language.writer import I8, current, element_type


def read_table(table: Array, position: Position) -> Any:
    """One number of a flat array that is compiled into the kernel."""
    element = element_type(table.dtype)
    if isinstance(position, int):
        return element(int(table[position]) if table.dtype == bool else table[position].item())
    builder, data = current().builder, table.tobytes()
    name = f"table.{hashlib.sha256(data).hexdigest()[:32]}"
    if name not in builder.module.globals:
        variable = ir.GlobalVariable(builder.module, ir.ArrayType(I8, len(data)), name)
        variable.initializer = variable.value_type(bytearray(data))
        variable.global_constant, variable.linkage, variable.align = True, "private", 8
    start = builder.bitcast(builder.module.globals[name], element.as_pointer())
    return builder.load(builder.gep(start, [integer(position)]))
