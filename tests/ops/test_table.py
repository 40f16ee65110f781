"""Every function against its reference, with every option, shape and dtype."""

import inspect
from dataclasses import replace

import numpy as np
import pytest

import distlin as dl
from distlin._cli.operations import default_form
from distlin._core.options import REQUIRED
from distlin._ops.registry import FUNCTIONS, OPERATIONS
from tests.ops.cases import CASES, ONE_EACH, can_fail, each
from tests.ops.checks import assert_close, assert_same_bits, pick
from tests.ops.table import ROWS

REAL_OUTPUTS = {"eigenvalues", "S", "logabsdet", "rss", "eigvalsh", "svdvals", "cond"}
INTEGER_OUTPUTS = {"perm", "rank", "nobs", "matrix_rank"}


def test_every_operation_has_a_row():
    assert set(OPERATIONS) == {*ROWS, *dl.raw_ops.__all__}
    assert set(ROWS) <= set(dl.__all__)


@pytest.mark.parametrize("name", ROWS)
def test_the_table_tries_every_option(name):
    tried = {option for variant in ROWS[name].variants for option in variant}
    assert tried == {option.name for option in OPERATIONS[name].options}


@pytest.mark.parametrize("name", OPERATIONS)
def test_records_match_signatures(name):
    op, function = OPERATIONS[name], FUNCTIONS[name]
    assert function is getattr(dl if name in ROWS else dl.raw_ops, name)
    parameters = inspect.signature(function).parameters
    defaults = {
        key: REQUIRED if parameter.default is parameter.empty else parameter.default
        for key, parameter in parameters.items()
    }
    expected = {option.name: option.default for option in op.options}
    if name == "MatrixSolveLs":
        expected["l2"] = REQUIRED  # an input, for which `infer` needs no value
    if name in ROWS:
        expected["dims"] = None
        expected |= {"on_error": None, "return_status": False, "where": None} if op.can_fail else {}
    if name == "solve_banded":  # As in SciPy, this option comes before the inputs.
        assert next(iter(defaults)) == "l_and_u"
        defaults["l_and_u"] = defaults.pop("l_and_u")
    inputs = [argument.name for argument in default_form(op).inputs]
    assert list(defaults)[: len(inputs)] == inputs
    assert dict(list(defaults.items())[len(inputs) :]) == expected


@each(CASES)
def test_matches_the_reference(case):
    inputs = case.inputs([5])
    results = case.run(*inputs)
    tolerance = 30 * max(case.rows, case.columns) * case.eps
    if case.name in ("eig", "eigh", "svd"):
        tolerance *= min(case.rows, case.columns)  # Vectors are as sensitive as values are close.
    for index in range(5):
        expected = case.expected(*pick(inputs, index))
        for actual, wanted in zip(pick(results, index), expected, strict=True):
            assert_close(actual, wanted, tolerance, least_size=case.name != "det")

    for name, result in zip(getattr(results, "_fields", [case.name]), results, strict=True):
        dtype = np.finfo(case.dtype).dtype if name in REAL_OUTPUTS else case.dtype
        dtype = np.result_type(case.dtype, 1j) if case.name in ("eig", "eigvals") else dtype
        assert result.dtype == ("int32" if name in INTEGER_OUTPUTS else dtype)
        assert type(result) is np.ndarray
        assert result.flags.c_contiguous
        assert result.flags.writeable
        assert not any(np.may_share_memory(result, array) for array in inputs)


def single_precision(case):
    return case.dtype == "float32" and (case.rows, case.columns) in {(3, 3), (4, 2)}


@each(CASES, where=lambda case: single_precision(case) and case.options.get("rcond") is None)
def test_float16_is_computed_in_float32(case):
    halves = replace(case, dtype="float16").inputs([5])
    singles = case.run(*(array.astype("float32") for array in halves))
    expected = [r.astype("float16") if r.dtype.kind == "f" else r for r in singles]
    assert_same_bits(case.run(*halves), tuple(expected))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "bool"])
@each(ONE_EACH, where=can_fail)
def test_integers_and_booleans_become_float64(case, dtype):
    inputs = [np.abs(np.nan_to_num(3 * array)).astype(dtype) for array in case.inputs([5])]
    as_floats = [array.astype("float64") for array in inputs]
    assert_same_bits(
        case.run(*inputs, return_status=True), case.run(*as_floats, return_status=True)
    )


@pytest.mark.parametrize(
    ("first", "second", "promoted"),
    [
        ("float32", "float64", "float64"),
        ("float16", "float32", "float32"),
        ("float32", "int8", "float64"),
        ("bool", "float16", "float64"),
        ("float32", "complex64", "complex64"),
        ("complex64", "float64", "complex128"),
        ("complex64", "int16", "complex128"),
    ],
)
def test_inputs_promote(first, second, promoted):
    x = dl.solve(np.eye(3, dtype=first), np.ones((3, 2), second))
    assert_same_bits(x, np.ones((3, 2), promoted))


@pytest.mark.parametrize("dtype", ["int8", "uint64", "longdouble", "bool"])
@each(ONE_EACH, where=lambda case: not case.can_fail and case.engine == "lapack")
def test_moving_adding_and_multiplying_give_numpys_dtype(case, dtype):
    inputs = [np.abs(2 * array).astype(dtype) for array in case.inputs([])]
    expected = np.asarray(case.row.reference(*inputs, **case.options))
    assert_same_bits(
        case.run(*inputs), expected if case.name == "trace" else expected.astype(dtype)
    )


@pytest.mark.parametrize("dtype", ["U3", "S3", "timedelta64[s]", "datetime64[D]", object])
def test_moving_entries_takes_any_dtype(engine, dtype):
    d = np.array([[1, 2, 3], [4, 5, 6]]).astype(dtype)
    a = dl.matrix_diag(d)
    assert a.dtype == d.dtype
    assert a[1, 0, 2] == np.zeros((), dtype)
    np.testing.assert_array_equal(dl.matrix_diag_part(a), d, strict=True)
    np.testing.assert_array_equal(dl.matrix_transpose(d), d.T, strict=True)
    packed = dl.pack_symmetric(dl.unpack_symmetric(d, "upper"), "upper")
    np.testing.assert_array_equal(packed, d, strict=True)


@each(ONE_EACH, where=lambda case: not case.can_fail)
def test_moving_adding_and_multiplying_let_nan_and_inf_through(case):
    inputs = case.inputs([])
    inputs[0].flat[0], inputs[0].flat[-1] = np.nan, -np.inf
    with np.errstate(invalid="ignore"):
        assert_close(case.run(*inputs)[0], case.expected(*inputs)[0], 8 * case.eps)
