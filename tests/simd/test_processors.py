"""The kernels are right at every vector width. Numba is told to compile for older processors."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest
from llvmlite import binding, ir

from distlin._engines.lanes import eigen, launch, lu
from tests.support import needs

ROOT = Path(__file__).parents[2]

# Each function against its reference, in a batch that does not fill the last vector.
CHECK_EVERY_FUNCTION = """
import numpy as np
from distlin._engines.lanes.launch import vector_bytes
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
print(vector_bytes(), len({name for name, _ in checked}), len({dtype for _, dtype in checked}))
"""


@pytest.mark.parametrize(
    ("processor", "features", "width"), [("haswell", "+avx,+avx2,+fma", 32), ("generic", "", 16)]
)
def test_every_function_is_right_on(processor, features, width):
    host = binding.get_host_cpu_features()
    needs(all(host.get(name) for name in re.findall(r"\w+", features)), f"no {features} here")
    target = {"NUMBA_CPU_NAME": processor, "NUMBA_CPU_FEATURES": features}
    command = [sys.executable, "-c", CHECK_EVERY_FUNCTION]
    printed = subprocess.check_output(command, env=os.environ | target, cwd=ROOT, text=True)
    found_width, functions, dtypes = map(int, printed.split())
    assert (found_width, dtypes) == (width, 2)
    assert functions >= 25


def test_the_width_follows_this_processor():
    host = binding.get_host_cpu_features()
    widths = {"avx512f": 64, "avx": 32} if platform.machine() == "x86_64" else {}
    assert launch.vector_bytes() == max([16, *(w for name, w in widths.items() if host[name])])


@pytest.mark.parametrize(
    ("algorithm", "outputs", "flags"),
    [(lu.inv, ((3, 3),), (("adjoint", False),)), (eigen.eigh, ((3,), (3, 3)), ())],
)
def test_kernels_become_vector_code_for_arm(algorithm, outputs, flags, monkeypatch):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    triple = "aarch64-unknown-linux-gnu"
    monkeypatch.setattr(launch, "target", lambda: (triple, "neoverse-n1", "+neon,+fp-armv8"))
    monkeypatch.setattr(launch, "vector_bytes", launch.vector_bytes.__wrapped__)
    module = ir.Module()
    launch.write_function(
        module, launch.Variant(algorithm, "float64", ((3, 3),), outputs, flags, ())
    )
    machine = binding.Target.from_triple(triple).create_target_machine("neoverse-n1")
    assembly = machine.emit_assembly(binding.parse_assembly(str(module)))
    assert re.search(r"fdiv\s+v\d+\.2d", assembly)
    assert re.search(r"fml[as]\s+v\d+\.2d", assembly)
    assert not re.search(r"fdiv\s+d\d+", assembly)
