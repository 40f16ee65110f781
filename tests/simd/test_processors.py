"""The kernels are right at every vector width. They are compiled for older processors too."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from llvmlite import binding

from distlin._core.operation import OPERATIONS
from distlin._engines.lanes.compiling import optimised
from distlin._engines.lanes.cpu.kernel import count_lanes, write_kernel
from distlin._engines.lanes.cpu.processor import Processor, host
from distlin._engines.lanes.kernel import Variant
from tests.support import needs

ROOT = Path(__file__).parents[2]

# Each function against its reference, in a batch that does not fill the last vector.
CHECK_EVERY_FUNCTION = """
import numpy as np
from distlin._engines.lanes.cpu.processor import host
from tests.ops.cases import CASES

shapes = {(3, 3, "float64"), (4, 2, "float64"), (5, 9, "float32"), (16, 16, "float32")}
checked = set()
for case in CASES:
    key = case.name, case.dtype
    if case.engine != "simd" or (case.rows, case.columns, case.dtype) not in shapes:
        continue
    if key in checked:
        continue
    checked.add(key)
    inputs = case.inputs((19,))
    results = case.run(*inputs)
    for i in (0, 7, 18):
        for found, expected in zip(results, case.expected(*(a[i] for a in inputs)), strict=True):
            limit = 1000 * case.eps * max(1, np.abs(expected).max())
            np.testing.assert_allclose(found[i], expected, 0, limit, err_msg=repr(case))
print(host().vector_bytes, len({name for name, _ in checked}), len({dtype for _, dtype in checked}))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("processor", "features", "width"), [("haswell", "+avx,+avx2,+fma", 32), ("generic", "", 16)]
)
def test_every_function_is_right_on(processor, features, width):
    present = binding.get_host_cpu_features()
    needs(all(present.get(name) for name in re.findall(r"\w+", features)), f"no {features} here")
    target = {"DISTLIN_CPU_NAME": processor, "DISTLIN_CPU_FEATURES": features}
    command = [sys.executable, "-c", CHECK_EVERY_FUNCTION]
    printed = subprocess.check_output(command, env=os.environ | target, cwd=ROOT, text=True)
    found_width, functions, dtypes = map(int, printed.split())
    assert (found_width, dtypes) == (width, 2)
    assert functions >= 25


def test_the_width_follows_this_processor():
    present = binding.get_host_cpu_features()
    widths = {"avx512f": 64, "avx": 32} if platform.machine() == "x86_64" else {}
    assert host().vector_bytes == max([16, *(w for name, w in widths.items() if present[name])])


@pytest.mark.parametrize(("name", "outputs"), [("inv", [(3, 3)]), ("eigh", [(3,), (3, 3)])])
def test_kernels_become_vector_code_for_arm(name, outputs):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    arm = Processor("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon,+fp-armv8")
    operation, double = OPERATIONS[name], np.dtype(float)
    form = operation.form(**operation.check_options({}))
    cores = (((3, 3), double),), tuple((shape, double) for shape in outputs)
    variant = Variant(form.kernel.lanes, (), *cores, tuple(form.kernel_options.items()), ())
    module = optimised(write_kernel(variant, count_lanes(variant, arm.vector_bytes)), arm)
    assembly = arm.machine().emit_assembly(module)
    assert re.search(r"fdiv\s+v\d+\.2d", assembly)
    assert re.search(r"fml[as]\s+v\d+\.2d", assembly)
    assert not re.search(r"fdiv\s+d\d+", assembly)
