"""At NaN, infinities, signed zeros and the ends of each dtype, the answer is still NumPy's."""

import re
import warnings

import numpy as np
import pytest

import distlin as dl
from distlin._engines.lanes.lowering.ufuncs import find_rule
from tests.vectorize.comparing import ENGINES, as_tuple, on, signature_of
from tests.vectorize.edge_expressions import LINES
from tests.vectorize.edges import DTYPES, differs, edge_values
from tests.vectorize.expressions import as_function

COUNT = 24
REFUSED_IF_COMPLEX = re.compile(r"searchsorted|histogram")
# Which part of an infinite complex sum of products is NaN depends on the BLAS, even in NumPy.
SUMS_OF_PRODUCTS = ("products", "moments", "quantiles")
# NumPy's choice between +0 and -0 in these depends on the processor.
EITHER_ZERO = re.compile(r"max|min|clip|sort\(a\)|partition|median|tile|reduceat|ptp|interp")
ONLY_INTERPRETED = re.compile(r"gcd|spacing|float16")

pytestmark = pytest.mark.filterwarnings("ignore")


def edge_inputs(dtype):
    """The first matrices are ordinary, and later ones have more and more edge values."""
    rng, values = np.random.default_rng(1), edge_values(dtype, with_extremes="int" in dtype)
    is_plain = abs(values.astype(complex)) < 50
    plain, edges = values[is_plain], values[~is_plain] if dtype != "bool" else values

    def draw(*core):
        shape, share = (COUNT, *core), np.linspace(0, 1, COUNT).reshape(-1, *[1] * len(core)) ** 3
        return np.where(
            rng.random(shape) < share, rng.choice(edges, shape), rng.choice(plain, shape)
        )

    mask, k = rng.random((COUNT, 3, 4)) < 0.6, rng.integers(-1, 5, (COUNT, 4))
    return draw(3, 4), draw(4), draw(4), mask, k


def function_of(*lines):
    function = as_function(*lines, parameters="a, v, w, m, k")
    return lambda *arrays: tuple(x for result in function(*arrays) for x in as_tuple(result))


def numpys_results(line, stacks):
    """For each matrix its results, or None where NumPy raises."""
    function, rows = function_of(line), []
    for arrays in zip(*stacks, strict=True):
        try:
            rows.append([np.array(x) for x in function(*arrays)])
        except (ValueError, TypeError, ArithmeticError, IndexError):
            rows.append(None)
    return rows


def compare(family, expected, stacks, engine):
    """Runs the lines of `expected` as one function."""
    is_ok = np.all([[row is not None for row in rows] for rows in expected.values()], axis=0)
    wanted = [
        (line, np.stack(parts))
        for line, rows in expected.items()
        for parts in zip(*(rows[i] for i in np.flatnonzero(is_ok)), strict=True)
    ]
    signature = signature_of(stacks, [stack[0] for _, stack in wanted])
    with on(engine):
        function = dl.vectorize(function_of(*expected), signature=signature)
        *outputs, status = function(*stacks, return_status=True)
    statuses = np.where(is_ok, dl.Status.OK, dl.Status.NO_SOLUTION)
    np.testing.assert_array_equal(status, statuses, err_msg=str(list(expected)))

    sizes = np.hstack([abs(x.astype(complex)).reshape(COUNT, -1) for x in stacks[:3]])[is_ok]
    floor = np.max(sizes, axis=1, where=np.isfinite(sizes), initial=0)
    for output, (line, theirs) in zip(outputs, wanted, strict=True):
        assert output.dtype == theirs.dtype, line
        ours, ulps = output[is_ok], 16
        if theirs.dtype.kind == "c" and family in SUMS_OF_PRODUCTS:
            ours, theirs = (np.where(np.isfinite(x), x, np.nan) for x in (ours, theirs))
        if theirs.dtype.kind in "fc" and stacks[0].dtype.kind == "f":
            ulps *= max(1, float(np.finfo(stacks[0].dtype).eps) / float(np.finfo(theirs.dtype).eps))
        has_signs = not EITHER_ZERO.search(line) and theirs.dtype.kind != "c"
        is_wrong = differs(ours.T, theirs.T, ulps, floor, has_signs).T
        assert not is_wrong.any(), (line, np.argwhere(is_wrong), ours[is_wrong], theirs[is_wrong])


def sweep(family, dtype, engine, lines):
    stacks, together = edge_inputs(dtype), {}
    with warnings.catch_warnings(action="ignore"):
        results = {line: numpys_results(line, stacks) for line in lines}
        for line, rows in results.items():
            if all(rows):
                together[line] = rows
            elif any(rows):  # A failure blanks all outputs, so such a line runs by itself.
                compare(family, {line: rows}, stacks, engine)
        assert together
        names = list(together)
        for start in range(0, len(names), 20):
            compare(family, {x: together[x] for x in names[start : start + 20]}, stacks, engine)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("family", LINES)
def test_the_interpreter_agrees_with_numpy(family, dtype):
    is_complex = "complex" in dtype
    lines = [x for x in LINES[family] if not (is_complex and REFUSED_IF_COMPLEX.search(x))]
    sweep(family, dtype, "lapack", lines)


@pytest.mark.parametrize("family", LINES)
def test_numpy_takes_every_line_for_some_dtype(family):
    stacks = [edge_inputs(dtype) for dtype in ("int64", "float64")]
    for line in LINES[family]:
        assert any(any(numpys_results(line, one)) for one in stacks), line


@pytest.mark.parametrize(
    ("family", "dtype"),
    [(family, dtype) for family in LINES for dtype in ("float64", "uint16")]
    + [(family, "complex128") for family in ("ufuncs", "totals", "products")],
)
def test_the_kernel_agrees_with_numpy(family, dtype):
    lines = LINES[family]
    sweep(family, dtype, "simd", [x for x in lines if not ONLY_INTERPRETED.search(x)])


@pytest.mark.parametrize("dtype", [*(x for x in DTYPES if x != "float16"), "complex64"])
def test_every_ufunc_on_the_lanes(dtype):
    pairs = [x.ravel() for x in np.meshgrid(*[edge_values(dtype)] * 2)]
    codes = {n: np.dtype(dtype).char * n + "->" for n in (1, 2)}
    ufuncs = {x for x in vars(np).values() if isinstance(x, np.ufunc) and x.nin in codes}
    ufuncs = [
        ufunc
        for ufunc in sorted(ufuncs, key=str)
        if any(loop.startswith(codes[ufunc.nin]) for loop in ufunc.types)
        and not (dtype == "bool" and ufunc in (np.negative, np.subtract))
        and find_rule(ufunc, np.dtype(dtype))
        and not (ufunc is np.power and dtype.startswith("int"))
    ]
    assert len(ufuncs) > 20

    def every(*x):
        return tuple(ufunc(*x[: ufunc.nin]) for ufunc in ufuncs)

    with on("simd"):
        outputs = dl.vectorize(every, signature="(),()->" + ",".join(["()"] * len(ufuncs)))(*pairs)
    for ufunc, ours, theirs in zip(ufuncs, outputs, every(*pairs), strict=True):
        is_wrong = differs(ours, theirs, 16, signed_zeros=not EITHER_ZERO.search(ufunc.__name__))
        assert not is_wrong.any(), (ufunc, [x[is_wrong] for x in (*pairs, ours, theirs)])


@pytest.mark.parametrize("engine", ENGINES)
def test_a_negative_exponent_fails_only_its_own_matrix(engine):
    power = dl.vectorize(lambda x, n: x**n, signature="(),()->()")
    with on(engine):
        powers, status = power(np.array([3, 3, -3]), np.array([2, -1, 41]), return_status=True)
        chosen = power(np.array([3, 3]), np.array([2, -1]), where=np.array([True, False]))
    assert powers.tolist() == [9, -1, ((-3) ** 41 + 2**63) % 2**64 - 2**63]
    assert status.tolist() == [dl.Status.OK, dl.Status.NO_SOLUTION, dl.Status.OK]
    assert chosen[0] == 9


@pytest.mark.parametrize("engine", ENGINES)
def test_a_counter_is_a_python_integer(engine):
    def counting(step):
        def function(v, start):
            return dl.scan(lambda i, x: (i + 100, step(v, i, x)), -100, start)[1]

        return dl.vectorize(function, signature="(),(n)->(n)")

    v, zeros = np.uint8([150]), np.zeros(5, np.uint8)
    with on(engine):
        assert counting(lambda v, i, x: v < i)(v, zeros).tolist() == [[0, 0, 0, 1, 1]]
        _, status = counting(lambda v, i, x: v + i)(v, zeros, return_status=True)
    assert status == dl.Status.NO_SOLUTION  # NumPy raises OverflowError.


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_fractions_and_exponents_are_exact(dtype):
    limits = np.finfo(dtype)
    powers = np.ldexp(limits.dtype.type(1), np.arange(limits.minexp - limits.nmant, limits.maxexp))
    x = np.concatenate([powers, -np.nextafter(powers, 0), np.nextafter(powers, np.inf)])
    n = np.random.default_rng(0).integers(-2 * limits.maxexp, 2 * limits.maxexp, len(x))

    def parts(x, n):
        return *np.frexp(x), *np.modf(x), np.ldexp(x, n)

    for engine in ENGINES:
        with on(engine):
            found = dl.vectorize(parts, signature="(),()->(),(),(),(),()")(x, n)
        np.testing.assert_array_equal(found, parts(x, n), err_msg=engine)
