"""NumPy's functions with their keywords, to be tried on edge values of every dtype.

Each line is a function of `a`, which is 3x4; `v` and `w`, of length 4; a 3x4 boolean mask `m`; and
`k`, four integers from -1 to 4. Statements are parted by a colon, and the last is the result.
"""

from tests.vectorize.expressions import lines_of

QUANTILE_METHODS = """
    inverted_cdf averaged_inverted_cdf closest_observation interpolated_inverted_cdf hazen weibull
    linear median_unbiased normal_unbiased lower higher midpoint nearest
"""

FAMILIES = {
    "ufuncs": """
        v + 1; v - 2.5; 3 - v; v * 1j; v / 300; v // 2; v % -2.0; -7 // v; v & 1; v * True; v < 300
        v >= -1; v == 2**70; v != -(2**70); 2**63 > v; v < 0.5; v < k; k >= v; v == k; v ** 2.0
        v ** 3; v ** 0; v ** 1; v ** -1.0; v ** 0.5; v[0] ** 0.5; v ** 1.5; v ** True
        np.power(v, 2); np.power(v, -2); v ** np.float32(2); v ** np.uint8(5); 2 ** v; v ** k
        2.0 ** v; v ** [0, 1, 2, 3]; np.float_power(v, 2)
        np.power(v, 2.5, dtype=int, casting="unsafe"); np.power(v[:0], k[0])
        np.power(v, k, out=(v ** abs(k)), where=k >= 0); np.logical_and(v, 300)
        np.logical_xor(v, k); np.maximum(v, 0.5); np.add(v, w, dtype="f4")
        np.add(v, w, dtype=np.int8, casting="unsafe"); np.add(v, k, signature=(None, None, complex))
        np.add(v, w, casting="no", order="C", subok=False); np.add(v, w, np.zeros_like(a, complex))
        np.multiply(k, 0.5, out=k, casting="unsafe"); np.add(v, w, out=a, where=m)
        np.negative(v, out=w, where=[True, False, True, True]); np.add(v, w, out=w, where=False)
        divmod(v, w); np.divmod(v, 3); np.modf(v); np.frexp(v); np.frexp(v * 1e-310); np.ldexp(v, k)
        np.modf(v, dtype="f4"); np.divmod(k, 3, out=(k.copy(), k), where=m[0]); np.ldexp(v, -1074)
        x = v / 1: np.modf(v, None, x): x; np.ldexp(0.75, k); np.logaddexp(v, w); np.fmod(v, w)
        np.subtract.outer(v, a); np.multiply.outer(v, 2); np.add.outer(v, w, dtype=complex)
        np.divmod.outer(v, k); np.add.outer(v[:3], w, out=a, where=m); np.gcd(v, w); np.spacing(v)
    """,
    "entry by entry": """
        np.where(v, w, 2); np.where(m, a, 0.5); np.where(v, True, k); np.where(v[0], 1, 2.5)
        np.select([v > 1, m], [w, 2], 7); np.select([m[0]], [1.5]); np.select(m, a, default=v)
        np.clip(v, 0, 2); np.clip(v, -1, 300); np.clip(v, w, 2.5); np.clip(v, 2, 1)
        np.clip(v, w, a); np.clip(v, None, 1); np.clip(v, min=k); np.clip(2, v, w)
        np.clip(v, 0, 1, w): w; np.clip(v, np.uint8(1), np.float16(2))
        np.clip(v, 0, 2, dtype=complex); np.clip(v, np.nan, 1)
        np.clip(v, w[0], w[1], out=w, where=m[0]); v.clip(1); np.clip(v, None, None); np.angle(v)
        np.angle(v, True); np.isreal(v); np.iscomplex(v); np.isposinf(v); np.isneginf(v)
        np.isposinf(v, m[0]): m; np.nan_to_num(v)
        np.nan_to_num(v, nan=-1, posinf=9, neginf=-np.inf); np.nan_to_num(v, False, np.nan): v
        np.nan_to_num(v[0]); np.round(v); np.round(v, 1); np.round(v, -1); np.round(v, 25)
        np.around(v, 1, w): w; np.round(v[0], -2); np.fix(v); np.sinc(v); np.isclose(v, w)
        np.isclose(v, w, 0.5, [0, 1, 2, 3], True); np.isclose(v, 2); np.isclose(1j, v, atol=k)
        np.allclose(v, v); np.allclose(v, v, equal_nan=True); np.array_equal(v, v)
        np.array_equal(v, v + 0, equal_nan=True); np.array_equal(v, a); np.array_equiv(v, [v, v])
        np.array_equiv(v, v[:3]); np.packbits(m); np.packbits(a, 0, "little")
        np.unpackbits(k.astype(np.uint8))
        np.unpackbits(a.astype(bool) * np.uint8(77), 0, -3, "little")
        np.unpackbits(k.astype(np.uint8), count=35)
    """,
    "totals": """
        np.sum(a); np.sum(a, 0); np.sum(a, (1, 0), None, None, True); np.sum(a, ()); np.sum(v[0], 0)
        np.sum(a[:1], 0); np.sum(a[:0], 0); np.sum(a[:0], 1); np.sum(a, 1, where=m, initial=2)
        np.sum(a, 0, bool); np.sum(a * 0, 0); np.sum(a, 0, complex, where=m[0])
        np.sum(k, dtype="i1"); np.sum(a, 0, out=np.zeros_like(v, complex)); np.sum(a, 0, None, w): w
        np.sum(a, where=False); np.prod(a, 0); np.prod(a[:1], 0); np.prod(a[:, :0], 1)
        np.prod(a, 0, where=m, initial=2); np.nansum(a, 1, keepdims=True)
        np.nansum(a, where=m, initial=1); np.nanprod(a, 0); np.max(a); np.min(a, 0, None, True)
        np.max(a, 1, initial=1, where=m); np.max(a, ()); np.min(a[:0], 0, initial=1)
        np.max(a[:0], 1); np.amax(a, 0, w): w; np.max(a, initial=v[0]); np.nanmax(a)
        np.nanmin(a, 0); np.nanmax(a, 1, initial=0, where=m); np.nanmin(a[:1], 0)
        np.nanmin(a, 0, initial=np.nan); np.ptp(a, 0); np.ptp(a, (0, 1), None, True); np.all(a, 0)
        np.any(a, 1, None, True); np.all(a, 0, where=m); np.any(a, 1, where=m); np.all(a[:0], 0)
        np.any(a[:0]); np.any(a, 0, w): w; np.count_nonzero(a)
        np.count_nonzero(a, (0, 1), keepdims=True); np.argmax(a); np.argmin(a, 0); np.argmax(v[0])
        np.argmax(a, keepdims=True); np.argmin(a[:1], 0); np.argmax(a, 0, k): k; np.argmax(a[:0], 1)
        np.nanargmax(a, 0); np.nanargmin(a, 1, keepdims=True); np.nanargmax(v[:1])
    """,
    "ufunc methods": """
        np.add.reduce(a, None); np.add.reduce(a, 1, None, None, True, 1, m); np.subtract.reduce(a)
        np.subtract.reduce(a, 1, initial=3, where=m); np.divide.reduce(a); np.hypot.reduce(a[:1])
        np.hypot.reduce(a, None); np.logaddexp.reduce(a, 1, where=m); np.logaddexp.reduce(a[:0])
        np.logical_or.reduce(a); np.logical_and.reduce(a, initial=False)
        np.logical_xor.reduce(a, 1); np.bitwise_and.reduce(a[:0]); np.bitwise_or.reduce(a, (0, 1))
        np.bitwise_and.reduce(a, where=m); np.fmax.reduce(a); np.gcd.reduce(a[:1])
        np.maximum.reduce(a, dtype=complex); np.equal.reduce(m); np.logical_or.accumulate(a)
        np.logical_and.accumulate(a, 1); np.logical_xor.accumulate(a.ravel())
        np.logical_or.accumulate(a[:1]); np.maximum.accumulate(a.ravel()); np.fmin.accumulate(a, -1)
        np.subtract.accumulate(a); np.divide.accumulate(a[:1]); np.add.accumulate(a, out=a): a
        np.multiply.accumulate(a, dtype=complex); np.hypot.accumulate(a[:0]); np.power.reduce(k[:2])
        np.add.reduceat(a, [0, 1, 3], 1); np.add.reduceat(v, [2, 0]); np.maximum.reduceat(v, [0, 3])
        np.subtract.reduceat(a, [1, 0]); np.logical_or.reduceat(v, [0, 1]); np.add.reduceat(v, [])
        np.cumsum(a); np.cumsum(a, 0, None, a): a; np.cumsum(v[0]); np.cumsum(a[:0], 1)
        np.cumsum(a, 1, bool); np.cumprod(a, 0); np.cumprod(a[:, :1], 1); np.cumprod(k.repeat(3))
        np.cumprod(v, out=np.zeros_like(v, complex)); np.nancumsum(a, 1); np.nancumprod(a, 0)
        np.cumulative_sum(v, include_initial=True); np.cumulative_sum(a, axis=0, dtype=complex)
        np.cumulative_prod(a, axis=-1, include_initial=True); np.cumulative_sum(v[0])
    """,
    "moments": """
        np.mean(a); np.mean(a, 0, None, None, True); np.mean(a, 1, where=m); np.mean(a[:0], 0)
        np.mean(a, 0, complex); np.mean(k, dtype=int); np.mean(a, 0, where=m[0]); np.mean(v[0])
        np.mean(a, 0, out=np.zeros_like(v, complex)); np.mean(a, ()); np.mean(k, 0, np.float16)
        np.var(a, 0); np.var(a, 1, None, None, 1, True); np.std(a, 0, ddof=3)
        np.std(a, 0, ddof=0.5); np.var(a, 0, where=m, ddof=1); np.std(a, 1, correction=1)
        np.var(a[:0], 0); np.var(a[:1], 0); np.var(a, 0, mean=np.mean(a, 0, keepdims=True))
        np.var(a, 0, complex); np.var(k, dtype=int); np.std(k, dtype="f4"); np.var(a, 0, ddof=k[0])
        np.nanmean(a, 0); np.nanmean(a, 1, where=m); np.nanmean(a[:0], 0)
        np.nanmean(a, (0, 1), complex, None, True); np.nanvar(a, 0, ddof=1)
        np.nanstd(a, 1, where=m, keepdims=True); np.nanvar(a, 0, ddof=3)
        np.nanstd(a, 0, mean=v / 1); np.average(a, 0); np.average(a, 1, k); np.average(a, None, m)
        np.average(v, weights=w); np.average(a, 1, [1, 2, 3, 4], True)
        np.average(a, 0, returned=True, keepdims=True)
        np.average(a, (1, 0), np.arange(12).reshape(4, 3)); np.cov(a); np.cov(v)
        np.cov(v, w, bias=True); np.cov(a, rowvar=False, ddof=2); np.cov(a, ddof=4)
        np.cov(v[:, None], w[None], False); np.cov(a, fweights=k)
        np.cov(a, fweights=[1, 2, 0, 1], aweights=abs(k) + 0.5); np.cov(k, dtype="f4")
        np.cov(a, aweights=[1, 2, 3, 4], ddof=0); np.corrcoef(v, k + 0.5 * m[0]); np.corrcoef(v)
        np.corrcoef(a + np.arange(4) / 7); np.corrcoef(k, [1, 2, 4, 8], dtype="f4")
    """,
    "order": """
        np.sort(a); np.sort(a, 0, "stable"); np.sort(a, None, stable=True); np.sort(a[:0])
        np.sort(a[:, :1]); np.argsort(a, 0, "stable"); np.argsort(a, None, stable=True)
        np.argsort(v[0]); np.partition(a, 1, 0)[1]
        np.partition(v, [0, -1], kind="introselect")[[0, -1]]; v[np.argpartition(v, 2)[2]]
        np.partition(v, k[0])[k[0]]; np.lexsort((v, k)); np.lexsort(a); np.sort_complex(v)
        np.lexsort((a, m), 0); np.searchsorted(np.sort(v), a)
        np.searchsorted(np.sort(v), a, "right"); np.searchsorted(v, w, sorter=np.argsort(v))
        np.searchsorted([0, 1, 2.5], v[0], "right"); np.searchsorted(v[:0], w)
        np.searchsorted(np.sort(v), 300); np.searchsorted(np.sort(v), 0.3)
        np.searchsorted(np.sort(np.tile(a, 3), None), v)
        np.searchsorted(np.arange(-9, 300), a, "right"); np.digitize(a, [-1, 0, 2.5])
        np.digitize(a, [3, 1, 1, 0], True); np.digitize(v, k[:3]); np.digitize(v[0], [1])
        np.digitize(v, []); np.digitize(k, np.sort(v)); np.isin(a, v)
        np.isin(a, [1, 2.5, 300], invert=True); np.isin(2, v); np.isin(v, [])
        np.isin(v, range(-5, 99)); np.isin(v, np.tile(a, 3)); np.isin(k, [1, 2], kind="table")
        np.isin(v, k)
    """,
    "quantiles": """
        np.median(a); np.median(a, 0); np.median(a, 1, None, False, True); np.median(a[:0], 0)
        np.median(a[:1], 0); np.median(v[0]); np.median(a, (0, 1)); np.nanmedian(a, 0)
        np.nanmedian(v); np.nanmedian(a, 1, keepdims=True); np.nanmedian(a[:0], 0)
        np.quantile(a, 0.3); np.quantile(v, 1); np.quantile(a, [0, 1], 0)
        np.quantile(a, [[0.0, 0.5], [0.8, 1]], 1, keepdims=True); np.percentile(a, 50, 0)
        np.percentile(v, np.float32(30)); np.percentile(v, k * 30)
        np.percentile(a, [10, 90], 1, None, True, "lower"); np.quantile(a[:1], 0.4, 0)
        np.quantile(v, []); np.nanpercentile(a, [25, 100], 1)
        np.nanquantile(a, 0.6, 0, keepdims=True); np.nanquantile(v, 0)
        np.nanquantile(a[:0], 0.5, 0); np.nanpercentile(v, abs(k[0]) * 20)
        np.quantile(a[:0], 0.5, 1); np.quantile(a, [0, 0.3, 1], 1, method="inverted_cdf", weights=k)
        np.nanpercentile(a, 40, 0, method="inverted_cdf", weights=m + 1)
    """
    + "".join(
        f'np.{name}(a, [0, 0.1, 0.375, 0.5, 0.625, 0.75, 1], 1, method="{method}")\n'
        for method in QUANTILE_METHODS.split()
        for name in ("quantile", "nanquantile")
    ),
    "histograms": """
        np.histogram(a, 3); np.histogram(a, 5, (-2, 3)); np.histogram(v, [-1, 0, 0, 2.5, np.inf])
        np.histogram(v, 4, (1, 1)); np.histogram(v[:1], 2); np.histogram(v[:0], 2)
        np.histogram(v, k); np.histogram(a, 3, density=True); np.histogram(k, 3, weights=v)
        np.histogram(k, [0, 1, 3], weights=v); np.histogram(v, 2, (k[0], k[1]))
        np.histogram(v, [0, 1, 4], None, True, abs(k) + 0.5)
        np.histogram(np.tile(a, 3), 40, (-3, 7)); np.histogram_bin_edges(v, 3)
        np.histogram2d(v, w, 2); np.histogram2d(v, w, (2, 3), [(0, 3), (-1, 2)], True)
        np.histogram2d(v, k, [0, 1, 3], weights=k); np.histogram2d(v, k, ([-1, 1, 2], 3))
        np.histogramdd(a.T, 2)[0]; np.histogramdd(v, [[0, 1, 3]], density=True)[1][0]
        np.histogramdd([v, k], (2, 3), [None, (0, 3)], weights=k)[0]; np.bincount(k, minlength=5)
        np.bincount(abs(k), v, 6); np.bincount([0, 2, 2, 1], v); np.bincount(m[0], minlength=2)
        np.bincount(k[:0], minlength=2); np.bincount(np.tile(k * k, 9), minlength=40)
    """,
    "calculus": """
        np.diff(a); np.diff(a, 2, 0); np.diff(v, 5); np.diff(v, 0)
        np.diff(a, prepend=0, append=a[:, :2]); np.diff(v[:1]); np.ediff1d(a)
        np.ediff1d(v, w[0], w[:2]); np.ediff1d(v[:1], to_begin=True); np.unwrap(v)
        np.unwrap(a * 2.5, axis=0); np.unwrap(v, period=4); np.unwrap(k, period=3)
        np.unwrap(v, 4.5); np.unwrap(v, period=2.0); np.unwrap(v[:1]); np.gradient(a)
        np.gradient(a, 0.5); np.gradient(a, 2, np.int8(3), edge_order=2)
        np.gradient(v, [0, 1, 3, 7]); np.gradient(v[:2]); np.gradient(v, [0, 2, 4, 6])
        np.gradient(a, [0, 1.5, 2], [1, 2, 4, 5], edge_order=2)
        np.gradient(a, np.cumsum(k + 2), axis=-1); np.gradient(a, 2, 3, axis=(1, 0))
        np.gradient(v, k[0]); np.trapezoid(a); np.trapezoid(a, k); np.trapezoid(a, v[:3], axis=0)
        np.trapezoid(a, m * 2, axis=0); np.trapezoid(a, dx=k, axis=0); np.trapezoid(v[:1])
        np.trapezoid(v, dx=2); np.interp(v, [-1, 0, 2], [1, 5, 2])
        np.interp([-2, -1, 0.5, 2, 2.5, 3, 4], [-1, 0, 2, 3], v)
        np.interp(w, [-1, 1, 1, 3], v, 7, k[0]); np.interp(v, [1], w[:1])
        np.interp(0.4, [0, 1], v[:2]); np.interp(v, [-np.inf, 0, 1, np.inf], w)
        np.interp(k + 0.5, np.sort(k), v); np.interp(v, [0.5, 3, 5, 2], w, period=4)
        np.interp(v, np.arange(-9, 40), np.arange(49.0) ** 2); np.polyval(v, w)
        np.polyval([1, 2], a); np.polyval(v, 2); np.polyval(v[:0], w); np.polyval(k.repeat(3), m)
        np.polyder(v); np.polyder(v, 2); np.polyder(v, 5); np.polyint(v); np.polyint(v, 2, [1, 2])
        np.polyint(v, k=w[0])
        np.poly(v.real); np.poly(k.repeat(3)); np.poly(v[:0].real); np.polyadd(v, w[:2])
        np.polysub([1, 2], v)
    """,
    "products": """
        a @ v; a.T @ a; v @ w; a[:, :1] @ a[:1]; a[:, :0] @ a[:0]; np.matmul(a, k, dtype=complex)
        np.dot(a, v, a[:, 0].copy()); np.dot(v[0], w[0]); np.inner(a, v); np.vdot(v, w)
        np.vecdot(a, v); np.vecdot(a, a, axis=0, keepdims=True); np.vecdot(v, k, dtype=complex)
        np.outer(v, k); np.outer(v[:3], w, a): a; np.kron(v, a); np.kron(2, v); np.tensordot(a, m)
        np.tensordot(a, v, 1); np.cross(v[:3], w[:3]); np.cross(a, m, axis=0)
        np.cross(v[:2], w[:2]); np.trace(a); np.trace(a, 5); np.trace(a, -1, 1, 0, complex)
        np.linalg.trace(a, offset=1); np.convolve(v, w); np.convolve(v, w[:2], "same")
        np.convolve(v[:3], w, "same"); np.convolve(v, 2); np.convolve(v, w[:3], "valid")
        np.convolve(v, [1, 2], 2); np.correlate(v, w, "full"); np.correlate(v[:2], w, "same")
        np.correlate(v[:3], w, "full"); np.correlate(v, w[:2], "same"); np.correlate(v, w)
        np.einsum("ij,j", a, v); np.einsum("i,j->", v, w); np.einsum("i,j->i", v, w)
        np.einsum("i,j->j", v, w); np.einsum("ij,k->i", a, v); np.einsum("ij,j->", a, v)
        np.einsum("i,ij,j", v[:3], a, w); np.einsum("ij,kj,kl->il", a, a, a); np.einsum("ij->j", a)
        np.einsum("i,j,k,l->", v, w, v, w); np.einsum("ij,j,kj,k,kl,l->il", a, v, a, w[:3], a, w)
        np.einsum(a, [0, 1], v, [1], [0]); np.einsum(a, [..., 0], v, [0])
        np.einsum("ij,ij->ij", a, m); np.einsum("i,i", v, w, dtype=complex)
        np.einsum("i,i", k, k, dtype="i1", casting="unsafe")
        np.einsum("ij,ij->j", a, a, out=np.zeros_like(v, complex))
        np.einsum("ij,j", a[:, :0], v[:0]); np.einsum("ij,j->i", a, v[:1])
        np.einsum("i,i,i", k, k, k, optimize="greedy", order="C")
        np.polymul(np.append(1, v), [2, w[0]]); np.polymul([2, 1], v[0])
    """,
}
LINES = {family: lines_of(text) for family, text in FAMILIES.items()}
