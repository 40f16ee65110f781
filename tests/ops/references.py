"""Independent answers for one matrix, in double precision, where NumPy has no one-line form."""

import numpy as np
import scipy.linalg
import scipy.optimize
import scipy.stats

from tests.ops.matrices import adjoint, hermitian_from_lower, tridiagonal


def phases(columns):
    """Dividing by these makes the largest component of each column real and positive."""
    largest = columns[np.abs(columns).argmax(axis=0), np.arange(columns.shape[1])]
    return largest / np.abs(largest)


def eigh(a, subset_by_index=None):
    values, vectors = scipy.linalg.eigh(a, subset_by_index=subset_by_index)
    return values, vectors / phases(vectors)


def eig(a):
    values, vectors = np.linalg.eig(a)
    order = np.argsort(values)
    return values[order], (vectors / phases(vectors))[:, order]


def svd(a, full_matrices=False):
    """The extra vectors of a full decomposition are not unique, so they are masked."""
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    u, vh = u / phases(u), vh * phases(u)[:, None]
    if not full_matrices:
        return u, s, vh
    full_u, full_vh = (np.ma.masked_all((side, side), a.dtype) for side in a.shape)
    full_u[:, : len(s)], full_vh[: len(s)] = u, vh
    return full_u, s, full_vh


def lu(a):
    order, lower, upper = scipy.linalg.lu(a, p_indices=True)
    return np.tril(lower, -1) + upper, np.argsort(order)


def cholesky_grad(l, grad):
    """The chain rule, with dL = L Φ(L⁻¹ dA L⁻ᵀ) for each entry of a symmetric dA."""
    l, grad, result = np.tril(l), np.tril(grad), np.empty_like(l)
    inverse = np.linalg.inv(l)
    for i, j in np.ndindex(l.shape):
        change = np.outer(inverse[:, i], inverse[:, j])
        change = (change + change.T) / 2
        result[i, j] = np.sum(grad * (l @ (np.tril(change) - np.diag(np.diag(change)) / 2)))
    return result


def solve(a, b, **options):
    return np.linalg.solve(adjoint(a) if options.get("adjoint") else a, b)


def solve_triangular(a, b, lower=True, **options):
    return solve(np.tril(a) if lower else np.triu(a), b, **options)


def solve_tridiagonal(sub, diag, sup, b, **_):
    return np.linalg.solve(tridiagonal(sub, diag, sup), b)


def lstsq(a, b, l2=0.0, fast=False, rcond=1e-12, vector=False):
    side = a.shape[1]
    stacked = np.concatenate([a, np.sqrt(l2) * np.eye(side)])
    x = np.linalg.lstsq(stacked, np.concatenate([b, np.zeros((side, *b.shape[1:]))]), rcond)[0]
    rank = -1 if fast else np.linalg.matrix_rank(a, rtol=rcond)
    return x, np.sum(np.abs(a @ x - b) ** 2, axis=0), rank


def regress(design, y, weights=None, extras=(), **_):
    weights = np.ones(len(y)) if weights is None else weights
    used = (weights > 0) & ~np.isnan(y)
    roots = np.sqrt(weights[used])
    a, b = design[used] * roots[:, None], y[used] * roots
    coef, rss, _ = lstsq(a, b)
    freedom = len(b) - len(coef)
    variances = np.diag(np.linalg.inv(a.T @ a)) * (rss / freedom if freedom else np.nan)
    pvalue = 2 * scipy.stats.t.sf(np.abs(coef) / np.sqrt(variances), freedom)
    return coef, np.sqrt(variances), rss, len(b), *[pvalue] * len(extras)


def nnls(a, b, sum_to=None):
    x, length = scipy.optimize.nnls(a, b)
    return x, length**2


def polar(a, proper):
    return scipy.linalg.polar(a)


def of_eigenvalues(function, a):
    values, vectors = np.linalg.eigh(a)
    return (vectors * function(values)) @ adjoint(vectors)


def sqrtm(a, hermitian=False):
    return scipy.linalg.sqrtm(hermitian_from_lower(a) if hermitian else a)


def powm_hermitian(a, p, rcond=0.0):
    return of_eigenvalues(lambda w: np.where(np.abs(w) > rcond * np.abs(w).max(), w**p, 0), a)


def _triangle(side, order):
    is_kept = (lambda i, j: j <= i) if order == "lower" else (lambda i, j: j >= i)
    return [(i, j) for i in range(side) for j in range(side) if is_kept(i, j)]


def pack_symmetric(a, order):
    return np.array([a[place] for place in _triangle(len(a), order)])


def unpack_symmetric(v, order):
    side = int(np.sqrt(2 * len(v)))
    a = np.empty((side, side), v.dtype)
    for value, (i, j) in zip(v, _triangle(side, order), strict=True):
        a[i, j] = a[j, i] = value
    return a
