"""The engine-wide tests of tests/ops, with the hard inputs, run again on `cuda`."""

import functools
import importlib
import re

import pytest

from tests.cuda.cases import ON_A_GPU, QUIETLY, for_cuda

pytestmark = [QUIETLY, pytest.mark.usefixtures("engine")]

# The tests that take `engine` compile kernels of their own shapes, so the simulated grid runs only
# those that match, which are the hard inputs. A GPU runs all.
TOPICS = {
    "test_hard_inputs": "",
    "test_accuracy": None,
    "families.test_banded": "outnumber",
    "test_conventions": None,
    "families.test_eig": "shifts_stall|tiny_matrix$",
    "families.test_expm": "stationary|as_if_alone",
    "test_failures": "float16",
    "families.test_fits": None,
    "families.test_generalised": "shared_b",
    "calling.test_masks": "traced_mask|inputs_that_broadcast",
    "families.test_nnls": "absolute",
    "test_noise": None,
    "families.test_polar": "reflection",
    "test_properties": None,
    "families.test_robust": "scale_of_zero",
    "test_scaling": None,
    "test_table": None,
}
# These go to lapack whatever the engine, and would only compile its kernels.
ON_THE_HOST = re.compile("without_rows_or_columns|sqrtm_without_a_real|sqrtm_of_general")
TOO_LARGE = {"test_long_float32_fit_keeps_its_rank"}


def marks_for_cuda(test, module, simulated):
    """The test's marks with cuda's cases in place of its own, or None if it has nothing to run."""
    marks = list(getattr(test, "pytestmark", []))
    for i, mark in enumerate(marks):
        if mark.args[:1] == ("case",):
            cases = for_cuda(mark.args[1])
            marks[i] = pytest.mark.parametrize("case", cases, ids=repr).mark
            return marks if cases else None
        if mark.args[:1] == ("cases",):
            groups = {repr(group[0]): group for group in map(for_cuda, mark.args[1]) if group}
            marks[i] = pytest.mark.parametrize("cases", groups.values(), ids=groups).mark
            return marks if ON_A_GPU else None  # These compile a kernel for each mix of layouts.
    is_for_each_engine = "engine" in test.__code__.co_varnames or hasattr(module, "pytestmark")
    is_chosen = ON_A_GPU or (simulated is not None and re.search(simulated, test.__name__))
    return marks if is_for_each_engine and is_chosen else None


def on_cuda(test, marks):
    @functools.wraps(test)
    def again(**arguments):
        try:
            test(**arguments)
        except ValueError as error:
            if not re.search("engine 'cuda' (takes|gives a thread) at most", str(error)):
                raise
            pytest.skip("too large for a thread")

    again.pytestmark = marks
    return again


for topic, simulated in TOPICS.items():
    module = importlib.import_module(f"tests.ops.{topic}")
    for name, value in vars(module).items():
        if "Fixture" in type(value).__name__:
            globals()[name] = value
        elif name.startswith("test_") and not ON_THE_HOST.search(name) and name not in TOO_LARGE:
            marks = marks_for_cuda(value, module, simulated)
            if marks is not None:
                globals()[name.replace("test", topic.rpartition(".")[2], 1)] = on_cuda(value, marks)
