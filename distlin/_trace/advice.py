"""What to write in place of a library's function that cannot be traced."""

from collections.abc import Iterable

# Each key is the start of a function's full name. The first key that matches is used.
_INSTEAD = {
    "scipy.special._logsumexp.logsumexp": "m = x.max(), and then m + np.log(np.exp(x - m).sum())",
    "scipy.special._logsumexp.softmax": "e = np.exp(x - x.max()), and then e / e.sum()",
    "scipy.special._logsumexp.log_softmax": "d = x - x.max(), and then d - np.log(np.exp(d).sum())",
    "scipy.linalg": (
        "np.linalg, or distlin's operation for it: dl.expm, dl.sqrtm, dl.logm_hermitian, dl.polar, "
        "dl.lu, dl.eigh(a, b), dl.cholesky_solve, dl.solve_triangular or dl.solve_banded"
    ),
    "scipy.stats": (
        "the formula, with NumPy and the ufuncs of scipy.special: ndtr for norm.cdf, stdtr for "
        "t.cdf, chdtrc for chi2.sf, gammaln in a density. For a line, write dl.regress"
    ),
    "scipy.optimize._nnls": "dl.nnls",
    "numpy.matrixlib": "np.asarray(matrix), and @ for its products",
    "numpy.piecewise": "np.select",
    "numpy.roots": "dl.eigvals of the companion matrix",
    "numpy.lib.scimath": "the ufunc on x.astype(complex), so that the dtype cannot vary",
    "numpy.real_if_close": "x.real, so that the dtype cannot vary",
    "numpy.i0": "scipy.special.i0",
    "numpy.polynomial": "np.polyval or np.polyfit",
}


def instead_of(names: Iterable[str]) -> str | None:
    names = list(names)
    fitting = (text for start, text in _INSTEAD.items() if any(n.startswith(start) for n in names))
    return next(fitting, None)
