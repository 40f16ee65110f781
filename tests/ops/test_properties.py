"""Properties over batch shapes, broadcasting, dtypes, chunkings and memory layouts."""

from collections import defaultdict

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import distlin as dl
from tests.ops.cases import CASES, SMALL, can_fail, each
from tests.ops.checks import assert_close, assert_same_bits, computed, computing_forbidden, pick

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=7,
    suppress_health_check=[HealthCheck.too_slow],
)
LAYOUTS = ["plain", "fortran", "reversed", "gaps", "big-endian", "unaligned", "transposed cores"]
SCALARS = [case for case in CASES if case.rows == 1]


def each_function(test):
    """Runs a test for each function. It draws from its quick `cases`, and then from the others."""
    groups = defaultdict(list)
    for case in SMALL + SCALARS:
        groups[case.name if case.is_quick else f"{case.name}-others"].append(case)
    return pytest.mark.parametrize("cases", groups.values(), ids=groups)(
        seeded(given(data=st.data())(test))
    )


def laid_out(array, layout):
    """A read-only array of the same values."""
    if layout == "fortran":
        array = np.asfortranarray(array)
    elif layout == "reversed":
        array = np.flip(np.flip(array).copy())
    elif layout == "gaps":
        array = np.repeat(array, 2, axis=0)[::2]
    elif layout == "big-endian":
        array = array.astype(array.dtype.newbyteorder(">"))
    elif layout == "unaligned":
        array = np.frombuffer(b"-" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)
    elif layout == "transposed cores" and array.ndim > 1:
        array = array.mT.copy().mT
    array = array.view()
    array.flags.writeable = False
    return array


@st.composite
def chunkings(draw, shape):
    """Uneven chunks, some of them empty, that cut through matrices."""
    cuts = [sorted(draw(st.lists(st.integers(0, length), max_size=2))) for length in shape]
    return tuple(
        tuple(np.diff([0, *edges, length]).tolist())
        for edges, length in zip(cuts, shape, strict=True)
    )


@st.composite
def broadcast_inputs(draw, case):
    """Inputs whose batches broadcast, and the whole batch."""
    count = len(case.inputs([]))
    shortest = draw(st.sampled_from([1, 1, 1, 0]))
    batches, whole = draw(
        mutually_broadcastable_shapes(num_shapes=count, max_dims=3, min_side=shortest, max_side=5)
    )
    return [case.inputs(batch, seed=i)[i] for i, batch in enumerate(batches)], whole


def assert_same_unless_shared(case, inputs, whole, actual, expected):
    examples = case.inputs([])
    matrix = [*case.row.matrix, *[2] * (case.name == "regress" and len(inputs) == 3)]
    is_shared = any(inputs[i].size < np.prod(whole) * examples[i].size for i in matrix)
    if is_shared and case.engine == "lapack":
        for got, wanted in zip(actual, expected, strict=True):
            assert_close(got, wanted, 30 * case.rows * case.eps, least_size=1)
    else:
        assert_same_bits(actual, expected)


@pytest.mark.slow
@each_function
def test_lazy_equals_eager(cases, data):
    case = data.draw(st.sampled_from(cases))
    inputs, whole = data.draw(broadcast_inputs(case))
    keywords = {"return_status": True} if case.can_fail else {}
    if inputs[0].size and data.draw(st.booleans()):
        inputs[0].flat[0] = np.nan
    lazy = [da.from_array(array, data.draw(chunkings(array.shape))) for array in inputs]
    for position in data.draw(st.sets(st.sampled_from(range(len(lazy))), max_size=len(lazy) - 1)):
        lazy[position] = inputs[position]
    block_size = data.draw(st.sampled_from(["32 MiB", 2000, 300]))
    with computing_forbidden(), dask.config.set({"distlin.block-size": block_size}):
        results = case.run(*lazy, **keywords)

    shapes = [array.shape for array in inputs]
    declared = dl.infer(case.name, *shapes, dtype=case.dtype, **case.options, **keywords)
    assert [(result.shape, result.dtype) for result in results] == list(declared.values())
    assert list(getattr(results, "_fields", ["result"])) == list(declared)
    assert_same_unless_shared(case, inputs, whole, computed(results), case.run(*inputs, **keywords))


@pytest.mark.slow
@each_function
def test_broadcasting_and_layouts_change_nothing(cases, data):
    case = data.draw(st.sampled_from(cases))
    inputs, whole = data.draw(broadcast_inputs(case))
    given_inputs = [laid_out(array, data.draw(st.sampled_from(LAYOUTS))) for array in inputs]
    before = [array.tobytes() for array in given_inputs]
    results = case.run(*given_inputs)
    assert [array.tobytes() for array in given_inputs] == before

    expanded = [
        np.broadcast_to(array, (*whole, *example.shape)).copy()
        for array, example in zip(inputs, case.inputs([]), strict=True)
    ]
    assert_same_unless_shared(case, inputs, whole, results, case.run(*expanded))


def awkward_inputs(case, count):
    """Neighbours that take different branches and different numbers of iterations."""
    inputs = case.inputs([count])
    first, limits = inputs[0], np.finfo(case.dtype)
    first[1::9] *= limits.max / 2**20
    first[2::9] *= limits.tiny
    first[3::9] = 0
    first[4::9] = 1
    first[5::9] = np.nan
    if first.ndim == 3:
        first[6::9] = np.eye(*first.shape[1:])
    return inputs


@each(CASES, where=can_fail)
def test_a_result_depends_on_neither_position_nor_neighbours(case):
    count = 67  # Several vectors of any width, and a last one that is not full.
    inputs = awkward_inputs(case, count)
    results = case.run(*inputs, return_status=True)
    order = np.random.default_rng(0).permutation(count)
    for chosen in (order, order[:5], *range(9)):
        again = case.run(*pick(inputs, chosen), return_status=True)
        assert_same_bits(again, pick(results, chosen))


@each_function
def test_any_values_give_a_finite_result_or_a_status(cases, data):
    case = data.draw(st.sampled_from(cases))
    count = data.draw(st.integers(1, 40))
    inputs, victim = case.inputs([count]), data.draw(st.integers(0, count - 1))
    expected = case.run(*inputs)
    limits = np.finfo(case.dtype)
    extremes = [0, 1, -1, limits.max, -limits.max, limits.smallest_subnormal, limits.eps]
    rng = np.random.default_rng(data.draw(st.integers(0, 2**16)))
    for array in inputs:
        array[victim] = rng.choice(rng.choice(extremes, 3), array.shape[1:])

    results = case.run(*inputs, **({"return_status": True} if case.can_fail else {}))
    others = np.arange(count) != victim
    assert_same_bits(pick(results[: len(expected)], others), pick(expected, others))
    if case.can_fail and results.status[victim] == dl.Status.OK:
        for name, result in zip(results._fields, pick(results, victim), strict=True):
            may_be_inf = name in ("rss", "logabsdet") or case.name == "cond"
            assert name in ("stderr", "pvalue") or np.all(
                ~np.isnan(result) if may_be_inf else np.isfinite(result)
            )
