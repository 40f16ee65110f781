"""Each kind of fault, in every operation that could have it."""

import pickle

import numpy as np
import pytest

import distlin as dl
from distlin import Status
from tests.ops.cases import CASES, ONE_EACH, SMALL, can_fail, each
from tests.ops.checks import assert_blank, assert_close, assert_same_bits, pick
from tests.ops.matrices import as_bands
from tests.ops.table import ROWS

NOT_FINITE = [np.nan, np.inf, -np.inf]
ZERO_MATRIX = {
    "cholesky": Status.NOT_POSITIVE_DEFINITE,
    "logm_hermitian": Status.NO_SOLUTION,
    **dict.fromkeys(["cholesky_grad", "cholesky_solve", "inv", "regress"], Status.SINGULAR),
    **dict.fromkeys(["solve", "solve_triangular", "solve_tridiagonal"], Status.SINGULAR),
    "solve_banded": Status.SINGULAR,
}


@pytest.fixture(autouse=True)
def nothing_is_printed(capfd):
    yield
    assert tuple(capfd.readouterr()) == ("", "")


def part_read(case, position):
    return [*case.row.reads(**case.options), *["all"] * 4][position]


def is_read(part, core):
    everything = np.ones(core, bool)
    if part == "all":
        return everything
    if part == "band":
        return ~np.isnan(as_bands(np.eye(core[1]), *ROWS["solve_banded"].variants[0]["l_and_u"]))
    return np.tril(everything) if "lower" in part else np.triu(everything)


def assert_only_these_fail(case, inputs, clean, expected):
    """`inputs` differs from `clean` only in the matrices whose `expected` status is not OK."""
    *results, status = case.run(*inputs, return_status=True)
    np.testing.assert_array_equal(status, np.asarray(expected, np.uint8), strict=True)
    assert_blank(pick(results, status != 0))
    assert_same_bits(pick(results, status == 0), pick(case.run(*clean), status == 0))


@each(SMALL, where=can_fail)
def test_nan_or_inf_in_any_entry_that_is_read(case):
    values = NOT_FINITE
    if case.options.get("missing") == "omit":
        values = values[1:]
    for position, example in enumerate(case.inputs([])):
        part = part_read(case, position)
        places = np.argwhere(is_read(part, example.shape))
        faults = [(tuple(place), value) for place in places for value in values]
        if np.iscomplexobj(example):
            off_diagonal = [p for p in places if "hermitian" not in part or p[0] != p[1]]
            faults += [(tuple(place), complex(1, np.nan)) for place in off_diagonal]
        clean = [np.nan_to_num(array) for array in case.inputs([2 * len(faults)])]
        inputs = [array.copy() for array in clean]
        for number, (place, value) in enumerate(faults):
            inputs[position][2 * number, *place] = value
        assert_only_these_fail(case, inputs, clean, [Status.NON_FINITE_INPUT, 0] * len(faults))


@each(CASES, where=lambda case: case.can_fail and case.rows > 9)
def test_nan_or_inf_in_a_large_matrix(case):
    clean = case.inputs([7])
    inputs = [array.copy() for array in clean]
    last = np.argwhere(is_read(part_read(case, 0), clean[0].shape[1:]))[-1]
    inputs[0][1::2, *last] = NOT_FINITE
    assert_only_these_fail(case, inputs, clean, [0, Status.NON_FINITE_INPUT] * 3 + [0])


@each(CASES, where=lambda case: case.row.reads(**case.options) and case.rows > 1)
def test_parts_that_are_not_read_may_hold_anything(case):
    junk = np.array([*NOT_FINITE, np.finfo(case.dtype).max, 0])
    inputs = case.inputs([len(junk)])
    expected = case.run(*inputs)
    for position, array in enumerate(inputs):
        part = part_read(case, position)
        array[:, ~is_read(part, array.shape[1:])] = junk[:, None]
        if "hermitian" in part and np.iscomplexobj(array):
            array.imag[:, np.eye(case.rows, dtype=bool)] = junk[:, None]
    assert_same_bits(case.run(*inputs), expected)


@pytest.mark.parametrize("padded", [(0,), (2,), (0, 2)])
@each(ONE_EACH, "solve_tridiagonal")
def test_each_off_diagonal_may_be_padded(case, padded):
    inputs = case.inputs([4])
    expected = case.run(*inputs)
    for position in padded:
        widths = [(0, 0), (1, 0) if position == 0 else (0, 1)]
        inputs[position] = np.pad(inputs[position], widths, constant_values=np.nan)
    assert_same_bits(case.run(*inputs), expected)


@each(CASES, where=can_fail)
def test_a_zero_matrix(case):
    clean = case.inputs([3])
    inputs = [array.copy() for array in clean]
    for position in case.row.matrix:
        inputs[position][1] = 0
    expected = ZERO_MATRIX.get(case.name, Status.OK)
    if case.options == {"fast": True}:
        expected = Status.SINGULAR
    if expected:
        assert_only_these_fail(case, inputs, clean, [0, expected, 0])
        return
    results = case.run(*inputs)
    assert not any(np.isnan(result).any() for result in results)
    assert_same_bits(pick(results, [0, 2]), pick(case.run(*clean), [0, 2]))


@each(ONE_EACH, where=lambda case: case.can_fail and len(case.inputs([])) > 1)
def test_non_finite_input_comes_before_any_other_status(case):
    inputs = [np.zeros_like(array) for array in case.inputs([])]
    inputs[-1][...] = np.inf
    assert case.run(*inputs, return_status=True)[-1] == Status.NON_FINITE_INPUT


def has_right_hand_sides(case):
    return case.can_fail and case.name != "cholesky_grad" and len(case.inputs([])) > 1


@each(SMALL, where=has_right_hand_sides)
def test_shared_matrices_fail_only_their_own_systems(case):
    b = len(case.row.matrix)
    matrices, sides = case.inputs([3, 1]), case.inputs([21], seed=1)
    inputs = [*matrices[:b], sides[b], *matrices[b + 1 :]]
    inputs[0][1], inputs[b][4] = np.nan, np.inf
    *results, status = case.run(*inputs, return_status=True)

    failed = (np.arange(3)[:, None] == 1) | (np.arange(21) == 4)
    np.testing.assert_array_equal(status, failed * Status.NON_FINITE_INPUT)
    assert_blank(pick(results, failed))
    expanded = [
        np.broadcast_to(array, (3, 21, *example.shape))[~failed]
        for array, example in zip(inputs, case.inputs([]), strict=True)
    ]
    for shared, separate in zip(pick(results, ~failed), case.run(*expanded), strict=True):
        assert_close(shared, separate, 30 * case.rows * case.eps, least_size=1)


@each(ONE_EACH, where=lambda case: has_right_hand_sides(case) and case.name in ZERO_MATRIX)
def test_a_shared_singular_matrix_fails_every_system(case):
    b = len(case.row.matrix)
    inputs = case.inputs([21])
    inputs[:b] = [np.zeros_like(array[0]) for array in inputs[:b]]
    inputs[b][4] = np.inf
    expected = np.where(np.arange(21) == 4, Status.NON_FINITE_INPUT, Status.SINGULAR)
    np.testing.assert_array_equal(case.run(*inputs, return_status=True)[-1], expected)


@each(SMALL, where=lambda case: -1 in case.row.degrees and "l2" not in case.options)
def test_a_solution_too_large_for_its_dtype(case):
    clean = case.inputs([3])
    inputs, limits = [array.copy() for array in clean], np.finfo(case.dtype)
    for position in case.row.matrix:
        inputs[position][1] *= limits.tiny / 64
    if len(inputs) > len(case.row.matrix):
        inputs[len(case.row.matrix)][1] *= 2**20
    assert_only_these_fail(case, inputs, clean, [0, Status.OVERFLOW, 0])


FACTORS = ["det", "eig", "eigvals", "eigh", "eigvalsh", "svd", "svdvals", "qr", "lu"]


@each(
    SMALL,
    *FACTORS,
    "expm",
    "expm_hermitian",
    "polar",
    where=lambda case: "subset_by_index" not in case.options,
)
def test_a_factor_too_large_for_its_dtype(case):
    clean = case.inputs([3])
    huge = clean[0].copy()
    signs = 1 - 2 * np.tri(case.rows, case.columns, -1)
    huge[1] = np.finfo(case.dtype).max * 0.9 * (signs if case.name in ("lu", "det") else 1)
    assert_only_these_fail(case, [huge], clean, [0, Status.OVERFLOW, 0])


def test_overflow_of_float16(engine):
    a = np.stack([np.eye(3), 100 * np.eye(3)]).astype("float16")
    result, status = dl.det(a, return_status=True)
    assert_same_bits((result, status), (np.float16([1, np.nan]), np.uint8([0, Status.OVERFLOW])))


@each(ONE_EACH, where=can_fail)
def test_the_three_ways_to_hear_of_a_failure(case):
    inputs = case.inputs([2, 3])
    inputs[0][1, 2] = np.nan
    for keywords in [{}, {"on_error": "raise"}]:
        with pytest.raises(dl.MatrixError, match='on_error="nan"') as caught:
            case.run(*inputs, **keywords)
        error = caught.value
        assert (error.op, error.status, error.index) == (case.name, Status.NON_FINITE_INPUT, (1, 2))

    blanked, reported = case.run(*inputs, on_error="nan"), case.run(*inputs, return_status=True)
    assert reported._fields == (*getattr(blanked, "_fields", ["result"]), "status")
    assert_same_bits(reported[:-1], blanked)
    assert_same_bits(case.run(*inputs, on_error="nan", return_status=True), reported)


def test_matrix_error():
    with pytest.raises(np.linalg.LinAlgError) as caught:
        dl.inv([np.eye(3), np.zeros((3, 3))])
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert str(error).startswith("inv: the matrix at index (1,) is singular (SINGULAR). Pass")
        assert error.status is Status.SINGULAR
        assert error.index == (1,)


def test_matrix_error_without_a_batch():
    with pytest.raises(dl.MatrixError, match=r"the matrix has a result too large.*slogdet") as info:
        dl.det(1e200 * np.eye(3))
    assert info.value.index == ()


def test_status_codes_never_change():
    assert [(status.name, status.value) for status in Status] == [
        ("OK", 0),
        ("NON_FINITE_INPUT", 1),
        ("SINGULAR", 2),
        ("NOT_POSITIVE_DEFINITE", 3),
        ("NO_CONVERGENCE", 4),
        ("OVERFLOW", 5),
        ("NO_SOLUTION", 6),
        ("TOO_FEW_OBSERVATIONS", 7),
        ("SKIPPED", 8),
        ("NOT_COMPUTED", 255),
    ]
