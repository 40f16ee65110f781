"""Residuals and loss of orthogonality on difficult matrices, in units of n·eps."""

import numpy as np

from tests.ops.cases import CASES, LARGEST, each
from tests.ops.matrices import adjoint
from tests.ops.stress import Stress, norm, precise

ALL = CASES + LARGEST
# An inverse can be 1/eps times larger than a scaled-down matrix suggests, and must still fit.
ROOM_FOR_AN_INVERSE = {"float32": 0.5, "complex64": 0.5, "float64": 0.85, "complex128": 0.85}


def solved(stack, matrix, b, may_fail=False, degree=1):
    """The first result for `b`, which is scaled like the matrix, and `b` as it was rounded."""
    vector = stack.case.options.get("vector")
    given = stack.scaled(b[..., :1] if vector else b, degree)
    x, *rest = stack.run(*matrix, given[..., 0] if vector else given, may_fail=may_fail)
    return precise(x[..., None] if vector else x), stack.unscaled(given, degree), *rest


def assert_solves(stack, matrix, a, may_fail, degree=1):
    a = adjoint(a) if stack.case.options.get("adjoint") else a
    x, b = solved(stack, matrix, stack.draw.right_hand_sides(), may_fail, degree)
    stack.assert_small(norm(a @ x - b), norm(a) * norm(x))


def assert_signs_follow_the_rule(stack, columns):
    sizes = np.abs(columns)
    margin = np.sqrt(stack.case.eps) * sizes.max(axis=-2, keepdims=True)
    distance = sizes.max(axis=-2, keepdims=True) - sizes
    # Rounding may put a component that is at the very edge of the margin on either side.
    at_edge = (np.abs(distance - margin) < margin / 100).any(axis=-2)
    first = np.argmax(distance <= margin, axis=-2, keepdims=True)
    leading = np.take_along_axis(columns, first, axis=-2)[..., 0, :]
    assert np.all(at_edge | ((leading.real > 0) & (leading.imag == 0)))


@each(ALL, "cholesky")
def test_cholesky(case):
    stack = Stress(case, "definite")
    (factor,) = stack.run(stack.given, may_fail=stack.nearly_singular)
    l = stack.unscaled(adjoint(factor) if case.options.get("upper") else factor, 0.5)
    assert not np.triu(l, 1).any()
    stack.assert_small(norm(l @ adjoint(l) - stack.a), norm(stack.a))


@each(ALL, "cholesky_solve")
def test_cholesky_solve(case):
    stack = Stress(case, part=lambda a: adjoint(np.linalg.qr(a, mode="r")))
    given = stack.scaled(stack.a, 0.5)
    l = stack.unscaled(given, 0.5)
    assert_solves(stack, [given], l @ adjoint(l), stack.nearly_singular)


@each(ALL, "lu")
def test_lu(case):
    stack = Stress(case)
    packed, perm = stack.run(stack.given)
    assert np.all(np.sort(perm) == np.arange(case.rows))
    # LAPACK pivots on |re| + |im|, so complex multipliers reach √2.
    largest = np.sqrt(2) if np.iscomplexobj(packed) else 1
    assert np.abs(np.tril(packed, -1)).max() <= largest * (1 + 4 * case.eps)
    product = (precise(np.tril(packed, -1)) + np.eye(case.rows)) @ stack.unscaled(np.triu(packed))
    permuted = np.take_along_axis(stack.a, perm[..., None], axis=-2)
    stack.assert_small(norm(product - permuted), norm(stack.a))


@each(ALL, "slogdet")
def test_slogdet(case):
    stack = Stress(case)
    sign, logabsdet = stack.run(stack.given)
    expected = np.linalg.slogdet(stack.in_double)
    stack.ok = ~stack.nearly_singular
    logarithm = np.where(stack.ok, expected.logabsdet, 0) + case.rows * np.log(stack.scale)
    stack.assert_small(np.abs(sign - expected.sign), stack.condition)
    stack.assert_small(np.abs(logabsdet - logarithm), stack.condition + np.abs(logarithm))


@each(ALL, "det")
def test_det(case):
    stack = Stress(case, reach=1 / case.rows)
    (det,) = stack.run(stack.given)
    expected = np.linalg.det(stack.in_double)
    fits = np.abs(expected) * stack.scale**case.rows > np.finfo(case.dtype).tiny
    stack.ok = fits & ~stack.nearly_singular
    error = np.abs(stack.unscaled(det, case.rows) - expected)
    stack.assert_small(error, stack.condition * np.abs(expected))


@each(ALL, "inv")
def test_inv(case):
    stack = Stress(case, reach=ROOM_FOR_AN_INVERSE[case.dtype])
    (inverse,) = stack.run(stack.given, may_fail=stack.nearly_singular)
    a = adjoint(stack.a) if case.options.get("adjoint") else stack.a
    x, identity = stack.unscaled(inverse, -1), np.eye(case.rows)
    # A stable method makes the residual small on one side, and which depends on the method.
    residual = np.minimum(norm(a @ x - identity), norm(x @ a - identity))
    stack.assert_small(residual, norm(a) * norm(x))


@each(ALL, "solve")
def test_solve(case):
    stack = Stress(case)
    assert_solves(stack, [stack.given], stack.a, stack.nearly_singular)


@each(ALL, "solve_triangular")
def test_solve_triangular(case):
    orient = adjoint if case.options.get("lower", True) else np.asarray
    stack = Stress(case, part=lambda a: orient(np.linalg.qr(a, mode="r")))
    assert_solves(stack, [stack.given], stack.a, stack.nearly_singular)


@each(ALL, "solve_tridiagonal")
def test_solve_tridiagonal(case):
    def band(a):
        a = np.triu(np.tril(a, 1), -1)
        dominant = a + 2 * np.abs(a).sum(axis=-1)[..., None] * np.eye(case.rows)
        return a if case.options.get("pivot", True) else dominant

    stack = Stress(case, part=band)
    diagonals = [np.diagonal(stack.given, offset, -2, -1) for offset in (-1, 0, 1)]
    assert_solves(stack, diagonals, stack.a, stack.nearly_singular)


@each(ALL, "qr")
def test_qr(case):
    stack = Stress(case)
    q, r = stack.run(stack.given)
    assert not np.tril(r, -1).any()
    stack.assert_orthonormal(q)
    stack.assert_small(norm(precise(q) @ stack.unscaled(r) - stack.a), norm(stack.a))


@each(ALL, "eigh", where=lambda case: not case.options)
def test_eigh(case):
    stack = Stress(case, "hermitian")
    values, vectors = stack.run(stack.given)
    assert np.all(np.diff(values) >= 0)
    stack.assert_orthonormal(vectors)
    product = (vectors * stack.unscaled(values)[:, None]) @ adjoint(precise(vectors))
    stack.assert_small(norm(product - stack.a), norm(stack.a))
    assert_signs_follow_the_rule(stack, vectors)


@each(ALL, "eigvalsh", where=lambda case: not case.options)
def test_eigvalsh(case):
    stack = Stress(case, "hermitian")
    (values,) = stack.run(stack.given)
    assert np.all(np.diff(values) >= 0)
    error = stack.unscaled(values) - np.linalg.eigvalsh(stack.in_double)
    stack.assert_small(np.abs(error).max(axis=-1), norm(stack.a))


@each(ALL, "svd")
def test_svd(case):
    stack = Stress(case)
    u, s, vh = stack.run(stack.given)
    assert np.all(np.diff(s) <= 0)
    assert not np.signbit(s).any()
    stack.assert_orthonormal(u)
    stack.assert_orthonormal(adjoint(vh))
    count = s.shape[-1]
    product = (u[..., :count] * stack.unscaled(s)[:, None]) @ precise(vh[:, :count])
    stack.assert_small(norm(product - stack.a), norm(stack.a))
    assert_signs_follow_the_rule(stack, u)


@each(ALL, "svdvals")
def test_svdvals(case):
    stack = Stress(case)
    (values,) = stack.run(stack.given)
    assert np.all(np.diff(values) <= 0)
    error = stack.unscaled(values) - stack.singular_values
    stack.assert_small(np.abs(error).max(axis=-1), norm(stack.a))


@each(ALL, "cond")
def test_cond(case):
    stack = Stress(case)
    (condition,) = stack.run(stack.given, may_fail=stack.nearly_singular)
    stack.assert_small(np.abs(1 / np.where(stack.ok, condition, 1) - 1 / stack.condition))


def clear_rank(stack):
    """Each matrix's rank, and whether no singular value is near the default cut-off."""
    values = stack.singular_values
    cut = max(16, 2 * np.sqrt(stack.side)) * stack.case.eps * values[:, :1]
    return (values > cut).sum(axis=-1), ~((values > cut / 4) & (values < 4 * cut)).any(axis=-1)


@each(ALL, "matrix_rank", where=lambda case: not case.options)
def test_matrix_rank(case):
    stack = Stress(case)
    expected, is_clear = clear_rank(stack)
    np.testing.assert_array_equal(stack.run(stack.given)[0][is_clear], expected[is_clear])


@each(ALL, "pinv", where=lambda case: not case.options)
def test_pinv(case):
    stack = Stress(case, reach=ROOM_FOR_AN_INVERSE[case.dtype])
    a, x = stack.a, stack.unscaled(stack.run(stack.given)[0], -1)
    stack.assert_small(norm(a @ x @ a - a), norm(a) ** 2 * norm(x))
    stack.assert_small(norm(x @ a @ x - x), norm(a) * norm(x) ** 2)
    for projector in (a @ x, x @ a):
        stack.assert_small(norm(projector - adjoint(projector)), norm(a) * norm(x))


@each(ALL, "lstsq", where=lambda case: not case.options.keys() & {"fast", "rcond", "l2"})
def test_lstsq(case):
    stack = Stress(case)
    a = stack.a
    x, b, rss, rank = solved(stack, [stack.given], stack.draw.right_hand_sides())
    residual, size = a @ x - b, norm(a) * norm(x) + norm(b)
    stack.assert_small(norm(adjoint(a) @ residual), norm(adjoint(a)) * size)

    expected_rank, is_clear = clear_rank(stack)
    np.testing.assert_array_equal(rank[is_clear], expected_rank[is_clear])
    # The shortest x has no part in the null space, which is well defined in these kinds.
    null_space = np.linalg.svd(stack.in_double).Vh * (
        np.arange(case.columns)[:, None] >= expected_rank[:, None, None]
    )
    stack.ok = np.array(["rank" in label or "equal" in label for label in stack.labels])
    stack.assert_small(norm(null_space @ x), norm(x))

    stack.ok = stack.scale == 1
    lengths = np.sqrt((np.abs(residual) ** 2).sum(axis=-2))
    stack.assert_small(np.abs(np.sqrt(rss).reshape(lengths.shape) - lengths).max(axis=-1), size)


@each(ALL, "lstsq", where=lambda case: "l2" in case.options)
def test_lstsq_with_a_penalty(case):
    stack = Stress(case, reach=0)
    a, l2 = stack.a, case.options["l2"]
    x, b, *_ = solved(stack, [stack.given], stack.draw.right_hand_sides())
    size = norm(adjoint(a)) * (norm(a) * norm(x) + norm(b)) + l2 * norm(x)
    stack.assert_small(norm(adjoint(a) @ (a @ x - b) + l2 * x), size)


@each(ALL, "lstsq", where=lambda case: case.options == {"fast": True})
def test_lstsq_by_the_normal_equations(case):
    stack = Stress(case)
    a, may_fail = stack.a, stack.condition**2 * stack.side * case.eps > 1 / 64
    x, b, *_ = solved(stack, [stack.given], stack.draw.right_hand_sides(), may_fail)
    size = norm(adjoint(a)) * (norm(a) * norm(x) + norm(b))
    growth = stack.condition if case.rows < case.columns else 1
    stack.assert_small(norm(adjoint(a) @ (a @ x - b)), size * growth)


@each(ALL, "regress", where=lambda case: not case.options)
def test_regress(case):
    stack = Stress(case)
    a, y = stack.a, stack.scaled(stack.draw.normal(case.rows))
    # The coefficients of an ill-conditioned design are large, and so are their errors.
    coef, *_ = stack.run(stack.given, y, may_fail=stack.nearly_singular)
    x, b = precise(coef[..., None]), stack.unscaled(y[..., None])
    size = norm(adjoint(a)) * (norm(a) * norm(x) + norm(b))
    stack.assert_small(norm(adjoint(a) @ (a @ x - b)), size)


@each(ALL, "sqrtm")
def test_sqrtm_of_semi_definite_matrices(case):
    stack = Stress(case, "definite")
    root = stack.unscaled(stack.run(stack.given)[0], 0.5)
    stack.assert_small(norm(root @ root - stack.a), norm(root) ** 2)


@each(ALL, "sqrtm", where=lambda case: not case.options)
def test_sqrtm_of_general_matrices(case):
    def with_a_principal_root(a):
        return a + (1.1 * np.abs(np.linalg.eigvals(a)).max(axis=-1))[:, None, None] * np.eye(
            case.rows
        )

    stack = Stress(case, part=with_a_principal_root)
    root = stack.unscaled(stack.run(stack.given, may_fail=stack.nearly_singular)[0], 0.5)
    stack.assert_small(norm(root @ root - stack.a), norm(root) ** 2)
    assert np.all(np.linalg.eigvals(root.astype(complex)).real[~stack.nearly_singular] > 0)


@each(ALL, "powm_hermitian", where=lambda case: "rcond" not in case.options)
def test_whitening(case):
    stack = Stress(case, "definite")
    w = stack.unscaled(stack.run(stack.given)[0], -0.5)
    projector = w @ stack.a @ w
    stack.assert_small(norm(projector @ stack.a - stack.a), (norm(w) * norm(stack.a)) ** 2)


def exponential(a, squarings=10):
    """By Taylor's series for exp(a) - I, which loses nothing while it is squared."""
    small = a / 2**squarings
    term = total = small
    for order in range(2, 10):
        term = term @ small / order
        total = total + term
    for _ in range(squarings):
        total = 2 * total + total @ total
    return total + np.eye(a.shape[-1])


@each(ALL, "expm_hermitian")
def test_expm_hermitian(case):
    stack = Stress(case, "hermitian", reach=0)
    expected = exponential(stack.a)
    stack.assert_small(norm(stack.run(stack.given)[0] - expected), norm(expected))


@each(ALL, "logm_hermitian", where=lambda case: not case.options)
def test_logm_hermitian(case):
    stack = Stress(case, "definite")
    (logarithm,) = stack.run(stack.given, may_fail=stack.nearly_singular)
    shift = np.where(stack.ok, np.log(precise(stack.scale)), 0)[:, None, None] * np.eye(case.rows)
    error = norm(exponential(logarithm - shift) - stack.a)
    stack.assert_small(error, (1 + norm(logarithm)) * norm(stack.a))
