"""What a NumPy user writes first, and the message that says what to write instead."""

import math
import re

import numpy as np
import pandas
import pytest
import scipy.linalg
import scipy.special
import scipy.stats

import distlin as dl
from tests.vectorize.comparing import check, on
from tests.vectorize.expressions import as_function, inputs

STACK = np.random.default_rng(0).normal(size=(4, 3, 3))
TABLE = np.arange(3.0)
MATRIX = np.eye(3).view(np.matrix)
pytestmark = pytest.mark.filterwarnings("ignore:the matrix subclass")
MASKED = np.ma.masked_equal(TABLE, 0)
SERIES = pandas.Series(TABLE)


def branch(a):
    if a[0, 0] > 0:
        return a
    return -a


def loop(a):
    while a.sum() > 1:
        a = a / 2


def assertion(a):
    assert (a > 0).all()


def into_a_global(a):
    TABLE[0] = a[0, 0]


def changes_the_outside(a):
    def step(carry, x):
        a[0] = x
        return carry, None

    dl.scan(step, None, a)


def appends_in_a_step(a):
    rows = []
    dl.scan(lambda carry, x: (rows.append(x), None), None, a)
    return rows[0] + 1


def keeps_from_a_step(a):
    last = None

    def step(carry, x):
        nonlocal last
        last = x
        return carry, None

    dl.scan(step, None, a)
    return last + 1


MISTAKES = [
    (branch, "np.where", "if a[0, 0] > 0:"),
    (loop, "dl.iterate", "while a.sum() > 1:"),
    (assertion, "dl.require", "assert"),
    (lambda a: max(a[0, 0], a[1, 1]), "np.maximum", "max("),
    (lambda a: a[0, 0] > 0 and a[1, 1] > 0, "& |", " and "),
    (lambda a: sorted(a[0]), "np.sort", "sorted("),
    (lambda a: float(a[0, 0]), "Leave out float()", "float("),
    (lambda a: a[0, 0].item(), ".item()", ".item()"),
    (lambda a: int(a[0, 0]), "astype(int)", "int("),
    (lambda a: math.sqrt(a[0, 0]), "np.sqrt", "math.sqrt"),
    (lambda a: scipy.linalg.expm(a), "scipy needs plain arrays", "scipy.linalg.expm"),
    (lambda a: a[a > 0], "where=mask", "a[a > 0]"),
    (lambda a: TABLE[a[0] > 0], "where=mask", "TABLE["),
    (lambda a: np.where(a > 0), "differ from matrix to matrix", "np.where("),
    (lambda a: np.unique(a), "differ from matrix to matrix", "np.unique("),
    (lambda a: a[: np.argmax(a[0])], "np.arange(n) < k", "np.argmax"),
    (lambda a: [1, 2, 3][np.argmax(a[0])], "np.stack(items)[k]", "np.argmax"),
    (lambda a: list(range(np.argmax(a))), "dl.iterate", "range("),
    (into_a_global, "np.zeros_like(x, shape=...)", "TABLE[0] ="),
    (lambda a: np.einsum_path("ij", a), "einsum_path cannot be traced", "np.einsum_path"),
    (lambda a: np.matmul(a, a, axes=[(0, 1)] * 3), "'axes'", "np.matmul"),
    (lambda a: scipy.special.sici(a), "sici cannot be traced", "special.sici"),
    (lambda a: np.add(a, 1, where=a > 0), "Pass `out`", "where=a > 0"),
    (lambda a: np.bincount(a.argmax(0)), "Pass `minlength`", "np.bincount"),
    (lambda a: np.histogram(a, "auto"), "or the edges", "np.histogram"),
    (lambda a: np.searchsorted(a[0], 1j), "real parts", "np.searchsorted"),
    (lambda a: np.poly(a), "np.convolve", "np.poly"),
    (lambda a: a + None, "not NoneType", "a + None"),
    (changes_the_outside, "carried state", "a[0] = x"),
    (appends_in_a_step, "carried state", "rows.append"),
    (keeps_from_a_step, "Return it from there", "last + 1"),
    (lambda a: a.flat, "no attribute 'flat'", "a.flat"),
    (lambda a: {1: 2}[np.argmax(a)], "index, key", "{1: 2}"),
    (lambda a: a[np.argmax(a) : 2 * np.argmax(a)], "x[k : k + 3]", "2 * np"),
    (lambda a: a[a > 0].mean(), "where=mask", "a[a > 0]"),
    (lambda a: a[a > 0] + a[a < 0], "where=mask", "a[a > 0]"),
    (lambda a: a[0][a[0] > 0] * TABLE, "where=mask", "a[0]["),
    (lambda a: a * MATRIX, "np.asarray", "MATRIX"),
    (lambda a: MATRIX * a, "np.asarray", "MATRIX"),
    (lambda a: a @ MATRIX, "np.asarray", "MATRIX"),
    (lambda a: (a[0] * SERIES).std(), "would give a Series", "SERIES"),
    (lambda a: (a * MASKED).sum(), ".filled(np.nan)", "MASKED"),
    (lambda a: scipy.special.logsumexp(a), "np.log(np.exp(x - m).sum())", "logsumexp"),
    (lambda a: scipy.special.softmax(a), "e / e.sum()", "softmax"),
    (lambda a: scipy.linalg.solve(a, a), "dl.solve_triangular", "linalg.solve"),
    (lambda a: scipy.stats.norm.cdf(a), "ndtr for norm.cdf", "norm.cdf"),
    (lambda a: scipy.stats.skew(a), "the formula", "skew"),
    (lambda a: np.piecewise(a, [a > 0], [1]), "np.select", "piecewise"),
    (lambda a: np.emath.sqrt(a), "astype(complex)", "emath"),
]


@pytest.mark.parametrize(("function", "advice", "line"), MISTAKES, ids=[m[2] for m in MISTAKES])
def test_the_message_shows_the_line_and_what_to_write(function, advice, line):
    with pytest.raises(TypeError) as caught:
        dl.vectorize(function, signature="(n,n)->()")(STACK)
    where, source, problem = re.fullmatch(r"(.*?), `(.*?)`: (.*)", str(caught.value)).groups()
    assert re.fullmatch(rf"vectorize: {re.escape(__file__)}, line \d+", where)
    assert line in source
    assert advice in problem
    assert list(TABLE) == [0, 1, 2]


@pytest.mark.parametrize("function", [m[0] for m in MISTAKES], ids=[m[2] for m in MISTAKES])
@pytest.mark.parametrize("instead", [np.nan, KeyError()])
def test_a_refusal_stands_whoever_catches_it(function, instead):
    def forgiving(a):
        try:
            return np.sum(function(a))
        except Exception:
            if isinstance(instead, Exception):
                raise instead from None
            return instead

    with pytest.raises(TypeError, match=r"^vectorize: .* line"):
        dl.vectorize(forgiving, signature="(n,n)->()")(STACK)


def scanning(step, carry=0.0):
    return lambda a: dl.scan(step, carry, a)[0]


@pytest.mark.parametrize(
    ("function", "signature", "error", "message"),
    [
        (np.trace, "(2,2)->()", dl.ShapeError, r"has shape \(4, 3, 3\), but needs \(..., 2, 2\)$"),
        (np.trace, "(a,b,c,d)->()", dl.ShapeError, "of rank 4 or more"),
        (np.add, "(n),(n)->(n)", TypeError, "but 1 came"),
        (lambda a: a, "(n,n)->(n)", dl.ShapeError, r"result of shape \(3, 3\), .* says \(n\)"),
        (lambda a: a[1:], "(n,n)->(n,n)", dl.ShapeError, r"which is \(3, 3\) here"),
        (lambda a: (a[0], a[0, 1:]), "(n,n)->(k),(k)", dl.ShapeError, "result_1 of shape"),
        (lambda a: (a, a), "(n,n)->(n,n)", dl.ShapeError, "has 1 outputs, but .* returned 2"),
        (lambda a: None, "(n,n)->()", TypeError, "returned None"),
        (lambda a: "text", "(n,n)->()", TypeError, "only numbers"),
        (lambda a: a @ a[:2], "(n,n)->()", ValueError, r"line \d+.*\(3, 3\) and \(2, 3\)"),
        (lambda a: a + a[:2], "(n,n)->()", ValueError, "broadcast"),
        (lambda a: a[3], "(n,n)->()", IndexError, "out of bounds"),
        (lambda a: a[a[0, 0]], "(n,n)->()", IndexError, r"astype\(int\)"),
        (lambda a: a.flap, "(n,n)->()", AttributeError, "no attribute 'flap'"),
        (lambda a: np.diag(a).fill(0), "(n,n)->()", ValueError, "read-only"),
        (lambda a: np.linalg.inv(a[:2]), "(n,n)->()", dl.ShapeError, r"inv: a has shape \(2, 3\)"),
        (lambda a: dl.powm_hermitian(a, a[0, 0]), "(n,n)->()", TypeError, "p must be a finite"),
        (lambda a: dl.require(a > 0, dl.Status.OK), "(n,n)->()", ValueError, "a dl.Status"),
        (scanning(lambda c, x: c), "(n,n)->()", TypeError, "needs to return `carry, y`"),
        (
            scanning(lambda c, x: (c + x, None)),
            "(n,n)->()",
            dl.ShapeError,
            r"\[3\], but needs \[\]",
        ),
        (scanning(lambda c, x: (c[0], None), (0, 1)), "(n,n)->()", dl.ShapeError, "as it was"),
        (lambda a: dl.scan(max, 0, (a, a[1:])), "(n,n)->()", dl.ShapeError, "have one length"),
        (lambda a: dl.scan(max, 0, 5), "(n,n)->()", dl.ShapeError, r"np.arange\(n\)"),
        (
            lambda a: dl.iterate(lambda s: (s, s > 0), a, max_steps=3),
            "(n,n)->()",
            TypeError,
            "np.all",
        ),
        (lambda a: dl.iterate(max, a, max_steps=0), "(n,n)->()", ValueError, "max_steps"),
    ],
)
def test_other_mistakes_are_refused_at_the_call(function, signature, error, message):
    with pytest.raises(error, match=message):
        dl.vectorize(function, signature=signature)(STACK)


@pytest.mark.parametrize("signature", ["(n,n)", "n,n->n", "->()", "(n,)->()", "(n?)->()", None])
def test_a_bad_signature_is_refused_at_once(signature):
    with pytest.raises(ValueError, match=r"signature is .*, but needs"):
        dl.vectorize(signature=signature)


@pytest.mark.slow
def test_an_endless_loop_is_refused_with_a_pointer_to_scan():
    def endless(a):
        while True:
            a = a + a

    with pytest.raises(ValueError, match=r"`a = a \+ a`: .* 50,000 steps.*dl\.scan"):
        dl.vectorize(endless, signature="(n,n)->(n,n)")(STACK)


def test_a_traced_value_cannot_outlive_its_call():
    kept = []
    dl.vectorize(lambda a: kept.append(a) or a, signature="()->()")(np.zeros(0))
    with pytest.raises(TypeError, match="kept after its function had returned"):
        kept[0] + 1


def test_what_simd_lacks_is_interpreted_unless_simd_was_named():
    def function(a):
        return scipy.special.j0(a)

    check(function, STACK, engines=["auto"])
    with on("simd"), pytest.raises(ValueError, match="engine 'simd' has no j0"):
        dl.vectorize(function, signature="()->()")(STACK)


calls = 0


def rotation(angle):
    global calls
    calls += 1
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def test_helpers_build_arrays_from_traced_numbers_and_numpy_stays_as_it_is():
    zeros, scale = np.zeros, np.array([2.0, 3])

    def function(a):
        out = zeros((3, 2))
        for i in range(3):
            out[i] = rotation(a[0, i]) @ a[1, :2] * scale[np.argmax(a[2, :2])]
        return out

    check(function, STACK, engines=["lapack"])
    assert calls == 3 * len(STACK) + 3  # The loop, and one tracing.
    assert np.zeros is zeros
    assert globals()["np"] is np


@pytest.mark.parametrize(
    "line",
    [
        "np.select([k], [v])",
        "np.copyto(k, 2.5): k",
        "np.pad(k, 1, constant_values=np.nan)",
        "np.dot(a, v, out=k)",
        "np.sort(v, kind='any')",
    ],
)
def test_arguments_that_numpy_rejects_are_rejected(line):
    function, arrays = as_function(line), inputs("float64")
    with pytest.raises((TypeError, ValueError)) as numpys:
        function(*(array[0].copy() for array in arrays))
    with pytest.raises(numpys.type, match=r"line \d+.*NumPy rejects"):
        dl.vectorize(function, signature="(3,3),(3,4),(3),(3,4),(3)->(n)")(*arrays)


def test_a_refusal_stands_though_numpy_rejects_its_example_too():
    def forgiving(x, rows):
        try:
            return np.reshape(x, (rows, 2)).sum()
        except ValueError:
            return np.nan

    with pytest.raises(TypeError, match="cannot be a Python index"):
        dl.vectorize(forgiving, signature="(n),()->()")(np.ones(4), 2)
