"""Every NumPy function that the tracer takes, in use.

Each line is a function of `a`, which is 3x3 and far from singular; `b`, 3x4; `v`, of length 3; `g`,
which is `b` with gaps where its dtype has NaN; and `k`, three integers from -3 to 2. The value of
its last statement is its result.
"""

import numpy as np

import distlin as dl

FAMILIES = {
    "operators": """
        a + v; a - 2; 2.5 * a; a / (abs(v) + 1); 1 / a[0, 0]; -a; +a; abs(a); a * k; v + 1j
        a // 2; a % 2; divmod(a, 2)[0]; a * np.float32(2); a + np.arange(3); a + [1, 2, 3.5]
        a ** 2; a ** 3; abs(a) ** 0.5; a[0, 0] ** -1; a[0, 0] ** -2.0; a ** 0; a ** 1; a ** 2.0
        2 ** abs(k); abs(v) ** 1.3; 1.5 ** v; a[0, 0] ** -3; a ** np.int64(2); a ** 7
        a < v; a >= 0; a == a.T; v != 1; (a > 0) & ~(a > v) | (v < 0) ^ True; k << 2; k >> 1
        k.astype(np.uint8) < 300; k.astype(np.uint8) == -1; a * True; len(a) * v; sum(v)
        round(v[0].real * 1.0); (v > 0) + (v > 1); (v > 0) * 1.5; k / 2
    """,
    "attributes": """
        a.T; b.mT; b.real; b.imag; b.conj(); b.conjugate(); b.reshape(2, -1); b.reshape((4, 3))
        b.ravel(); b.T.ravel(); b.flatten("F"); b.transpose(); b.transpose(1, 0); b.copy()
        b.astype(np.complex64); b.real.astype(int); b.astype(bool); b.real.astype("float32")
        v * b.size * b.ndim * b.shape[1]; v.astype(b.dtype); b.swapaxes(0, 1); b[None].squeeze()
        b.dot(b.T); b.trace(); b.diagonal(1); b.clip(0, 1); b.repeat(2, 0); b.take([3, 1], 1)
        b.sum(0); b.prod(1); b.mean(); b.var(1); b.std(ddof=1); b.min(); b.max(0); b.any(); b.all(1)
        b.argmin(); b.argmax(1); b.cumsum(); b.cumprod(0); v.argsort(kind="stable"); b.round(1)
    """,
    "entry by entry": """
        np.sqrt(abs(a)); np.cbrt(a); np.square(a); np.power(abs(a), v / 2); np.exp(v); np.expm1(v)
        np.log(a); np.log1p(abs(a)); np.log10(abs(a)); np.log2(abs(a)); np.sin(a); np.cos(a)
        np.tan(v / 9); np.arcsin(v / 9); np.arccos(v / 9); np.arctan(v); np.arctan2(a, v)
        np.tanh(v); np.hypot(a, v); np.abs(g); np.sign(g); np.floor(g); np.ceil(b); np.angle(b)
        np.angle(b, deg=True); np.minimum(g, 0); np.maximum(g, b[::-1]); np.fmax(g, 0.5)
        np.clip(g, -0.5, 1); np.clip(b, None, v[:, None]); np.clip(1, v, 2); np.clip(b, min=0)
        np.where(a > 0, a, 0); np.where(v, 1, 2); np.where(a > 0, 0.5, k); np.where(a > 0, v, 0.5)
        np.where([True, False, True], v, -1); np.select([v > 1, v > 0], [v, 2 * v], 7)
        np.isnan(g); np.isfinite(g); np.isinf(1 / (b - b)); np.isposinf(b / 0); np.isneginf(b / 0)
        np.nan_to_num(g); np.nan_to_num(g, nan=2.5); np.nan_to_num(b.real / 0) > 1
        np.logical_and(a, v); np.logical_or(a > 0, v > 0); np.logical_not(b); np.logical_xor(a, 0)
        np.real(b); np.imag(b); np.round(b); np.around(b * 100, -1); np.fix(b); np.sinc(v)
        np.isclose(a, a.T, atol=0.5); np.allclose(a, a + 1e-9); np.array_equal(a, a.T)
        np.polyval([1.5, 2, 3], v); np.polyval(v, 2); np.add(v, 1, dtype=complex)
        np.divmod(k, 2)[1]
        np.subtract.outer(v, k); np.deg2rad(v); np.copysign(1, v); np.reciprocal(a[0, 0])
    """,
    "along axes": """
        np.sum(b); np.sum(b, axis=-1, keepdims=True); np.sum(b, axis=(0, 1)); np.sum(b > 0)
        np.sum(b, where=b != b[0]); np.sum(b, 0, complex); np.sum(v, initial=2); np.sum(b[:, :0], 1)
        np.sum(np.tile(b, 9), 1); np.prod(b, 0); np.mean(b, 1); np.mean(b, where=b != b[0, 0])
        np.var(b, ddof=1); np.var(b, 0, keepdims=True); np.std(b, 1, correction=1); np.min(g, 1)
        np.max(g, 0); np.amax(b, initial=1); np.amin(b, where=b > 0, initial=1); np.ptp(b, 0)
        np.any(b > 1, 1); np.all(b, 0); np.all(b[:0]); np.any(b, where=b != 1); np.argmin(g)
        np.argmax(g, 0, keepdims=True); np.count_nonzero(b > 0, axis=1); np.cumsum(b, 1)
        np.cumprod(v); np.diff(b); np.diff(b, 2, 0); np.diff(v, prepend=0); np.trapezoid(b)
        np.trapezoid(v, k); np.average(b, 0, abs(v) + 1); np.average(b); np.cov(b)
        np.cov(b, rowvar=False, bias=True); np.cov(v, k); np.corrcoef(a)
        np.nansum(g, 1); np.nanprod(g); np.nanmean(g, 0); np.nanvar(g, 1, ddof=1); np.nanstd(g, 0)
        np.nanmin(g.real, 0); np.nanmax(g.real); np.nancumsum(g); np.nanargmax(g.real)
        np.nanargmin(g.real); np.add.reduce(b); np.maximum.reduce(b, 1); np.hypot.reduce(v)
        np.logical_and.reduce(b > 0); np.maximum.accumulate(b, 1); np.add.accumulate(v)
        np.gradient(v, 0.5); np.gradient(b)[1]; np.gradient(b, axis=0)
        np.apply_along_axis(np.diag, 0, b)
    """,
    "order": """
        np.sort(g.real); np.sort(b, 0); np.sort(b, None); np.argsort(g.real, kind="stable")
        np.median(b); np.median(g.real, 1); np.median(v); np.median(b, 0, keepdims=True)
        np.nanmedian(g.real, 0); np.nanmedian(g.real); np.percentile(b, 30); np.quantile(g, 0.5, 1)
        np.percentile(b, [25, 75], axis=0); np.nanpercentile(g, 40, 1); np.nanquantile(g, [0, 1])
        np.partition(b[0], 2)[2]; b[0, np.argpartition(b[0].real, 1)[1]].real
        np.searchsorted(np.sort(v.real), b.real); np.searchsorted([-1, 0, 1], k, side="right")
        np.interp(b.real, [-1, 0, 1.5], v); np.interp(v.real, [-1, 1], [2, 5], left=0)
    """,
    "indexing": """
        b[1]; b[-1, 2]; b[:, 1:3]; b[::-1, ::2]; b[..., None]; b[[2, 0]]; b[[0, 1], [3, 2]]
        b[np.triu_indices(3)]; b[np.array([True, False, True])]; b[np.ix_([0, 2], [1, 3])]
        b[k]; b[k[0]]; b[:, k]; b[k, k]; b[k[0], 1:]; b[np.arange(3), k]; b[k[:, None], k]
        b[..., k[1]]; b[None, k, None, 0]; b[[k[0], 1]]; v[np.argmax(abs(v))]; b[1, k]
        a[:, np.argsort(v.real, kind="stable")[::-1]]; np.stack([a, a.T])[0, :, k]
        np.take(b, [5, 1]); np.take(b, k, axis=1); np.take(b, 3 * k, mode="clip")
        np.take(v, 2 * k, mode="wrap"); np.take_along_axis(b, np.argsort(b.real, 0, "stable"), 0)
        np.take_along_axis(b, k[:, None], 1); np.take_along_axis(v, np.array([2, 2]), 0)
        np.choose(k % 2, [v, 1.5]); b[np.unravel_index(np.argmax(abs(b)), b.shape)]
        np.choose(k, [v, 1.5], mode="wrap"); np.choose(k, a, mode="clip"); b[np.ix_(k, k[:2])]
        np.ravel_multi_index((k % 3, k % 2), (3, 2)); np.compress([True, False, True], b, 0)
        np.put_along_axis(b, k[:, None], 7, 1): b; np.take(v, v > 0); np.copyto(v, 2): v
        np.asarray([5.0, 6, 7], like=k)[k]; np.tile(b, 4).ravel()[9 * k]
    """,
    "assignment": """
        a[0] = v: a; a[:, 1] = 2: a; a[1, 2] = v[0]: a; a[[0, 0], [1, 1]] = v[:2]: a
        a += a.T: a; a[1:] *= v: a; a[0, 0] += v[1]: a; a[...] = a.T: a; a @= a: a
        row = a[0]: row[1] = 5: a; row = a[0]: a[0, 1] = 5: row; row = a[[0]]: row[0] = 5: a
        flat = a.ravel(): flat[4] = 0: a; flat = a.T.ravel(): flat[4] = 0: a; a.T[0] = v: a
        c = a: c *= c: a; c = a.copy(): c *= c: a; x = v[0]: y = x: x += 1: y
        x = v[0]: v[0] = 9: x; x = v[0, ...]: x *= x: v; c = a + 0: c[0] = 1: a
        a[0], a[1] = a[1], a[0]: a; a[[0, 1]] = a[[1, 0]]: a; x, y, z = a: y[:] = x: a
        v[v < 0] = 0: v; a[v > 0] = v: a; a[:, v > 0] = 1: a; a[0, v > 0] = v[0]: a; b[b > 0] = 1: b
        a[k[0]] = v: a; v[k] = a[0]: v; a[k, k[::-1]] = 1: a; a[:, k[1]] += v: a
        np.fill_diagonal(b, v): b; np.multiply(a, a, out=a): a; v.sort(): v; v.fill(2): v
        np.add(a, a, out=a, where=a > 0): a; np.copyto(a, v, where=a > 0): a; k[0] = 2.7: k
        np.nan_to_num(g, copy=False): g; s = v.sum(keepdims=True): s[0] = 1: v
        s = np.sort(v[:1]): s[0] = 1: v; s = v[:1].max(keepdims=True): s[0] = 1: v
        c = a ** 1: c[0] = 1: a; c = np.clip(a, None, None): c[0] = 1: a
    """,
    "shaping": """
        np.stack([a, a.T], -1); np.stack([v[0], 1.0]); np.concatenate([a, b], axis=1)
        np.concatenate([v, [1, 2]]); np.concatenate([a, b], None); np.hstack([v, 1])
        np.vstack([a, v])
        np.dstack([a, a]); np.column_stack([np.ones(3), v]); np.append(v, 1); np.insert(v, 1, 5)
        np.block([[a, v[:, None]], [np.zeros((1, 3)), 1]]); np.delete(b, 1, 1); np.reshape(b, -1)
        np.ravel(b, "F"); np.transpose(b); np.matrix_transpose(b); np.linalg.matrix_transpose(b)
        np.swapaxes(b, 0, 1); np.moveaxis(b[None], 0, 2); np.rollaxis(b, 1); np.flip(b)
        np.fliplr(b)
        np.flipud(b); np.rot90(b); np.roll(b, 1, 1); np.repeat(v, [1, 0, 2]); np.tile(v, (2, 2))
        np.squeeze(b[:1]); np.expand_dims(v, 0); np.broadcast_to(v, (2, 3)); np.atleast_1d(v[0])
        np.atleast_2d(v); np.atleast_3d(v); np.split(b, 2, 1)[1]; np.array_split(v, 2)[0]
        np.hsplit(b, 2)[0]; np.vsplit(b, 3)[2]; np.unstack(b)[1]; np.diag(v); np.diag(v, -1)
        np.diag(b); np.diagflat(v); np.diagonal(b, 1); np.linalg.diagonal(b); np.tril(g)
        np.triu(g, 1)
        np.pad(b, 1); np.pad(v, (1, 2), constant_values=3); np.pad(v, 2, "reflect"); b[:0]
        np.lib.stride_tricks.sliding_window_view(v, 2); np.fft.fftshift(v); np.fft.ifftshift(v)
        np.broadcast_arrays(a, v)[1]; np.meshgrid(v, k)[1]; b[np.triu_indices_from(b)]
        a[np.tril_indices_from(a)]; a[np.diag_indices_from(a)]
    """,
    "new arrays": """
        np.zeros_like(b); np.ones_like(v, float); np.full_like(b, v[0]); np.copy(b)
        c = np.empty_like(v, shape=(2, 3)): c[:] = v: c; np.astype(b, complex); np.vander(v, 4)
        np.zeros(3, like=v); np.array([[v[0], 1], [2, v[1]]], like=v); np.eye(3, like=v) * v
        np.linspace(*k.astype(np.uint8)[:2], 4); np.linspace(v, 1, 3, False, axis=1)
        np.linspace(0, v[0], retstep=True)[1]; np.linspace(k[0], 9, 4, dtype=int); np.resize(v, 5)
        np.logspace(0, v[0], 3); np.dsplit(b[None], 2)[0]; v * np.can_cast(v.dtype, k.dtype)
        np.linspace(v[0], v[1], 4); np.vander(v, increasing=True)
        v * np.shape(b)[1] * np.ndim(b) * np.size(b); v.astype(np.result_type(v, 1j))
        v * np.iscomplexobj(v) * np.isrealobj(k)
    """,
    "new arrays, traced again": """
        np.array([[v[0], -v[1]], [v[1], 1]]); np.array([v[0], v[1]], dtype=complex); np.array(a)
        np.asarray(a) @ v; np.asanyarray(v); np.ascontiguousarray(b.T); np.array(v, ndmin=2)
        c = np.zeros(3, v.dtype): c[0] = v[1]: c; c = np.empty((2, 3), complex): c[:] = v: c
        c = np.eye(3): c[0, 1:] = v.real[:2]: c; c = 2 * np.identity(3): c += a.real: c
        c = np.ones((3, 3)): row = c[1]: row *= v.real: c; c = np.array([1.0, 2]): c[0] = k[0]: c
        np.full(2, v[0]); c = np.zeros(2, int): c[1] = k[0]: c; np.stack([[v[0], 1], [2, v[1]]])
        np.max([v[0], v[1]]); np.linalg.norm([v[0], 1]); np.array([4, 5, 6])[k]; TABLE[k]
        np.take(TABLE, k); c = TABLE.copy(): c[0] = k[0]: c; np.r_[v, 1.5]; np.c_[a, v]
        np.r_[a, a]; np.r_["1", a, b]; np.r_["0,2", v, k]; np.r_[1:3, v, 0]; np.c_[a[None], a[None]]
        np.array([v[0]]) + a[~np.eye(3, dtype=bool)]; np.tri(3, like=v)
    """,
    "products": """
        a @ b; v @ b; a @ v; v @ v; np.matmul(np.stack([a, a.T]), b); v @ np.stack([b, b]); k @ a
        np.eye(3) @ a; b[:, :0] @ b.T[:0]; np.linalg.matmul(a, a); np.dot(a, v); np.dot(2, v)
        np.dot(a, np.stack([b, b])); np.inner(a, a); np.vdot(b, b); np.vecdot(a, v); np.outer(v, b)
        np.linalg.vecdot(a, b[:, :3], axis=0); np.linalg.outer(v, k); np.kron(b, a[:2])
        np.cross(v, k)
        np.cross(a, v); np.cross(b, v, axisa=0); np.linalg.cross(v, a[0]); np.trace(b, 1)
        np.linalg.trace(np.stack([a, a])); np.tensordot(a, a); np.tensordot(a, b, (0, 0))
        np.linalg.tensordot(v, v, axes=0); np.convolve(b[0], v); np.convolve(v[:2], b[0], "same")
        np.convolve(b[0], v, "valid"); np.einsum("ij,jk->ik", a, b); np.einsum("ii", a)
        np.einsum("ii->i", a); np.einsum("ji", b); np.einsum("i,ij,j", v, a, v)
        np.einsum("ij->", b)
        np.einsum("...j,...j->...", a, v); np.einsum("i,j,k->kij", v, k, v)
        np.einsum("ij,ij->j", b, b)
        np.einsum("ij,kl,jk->il", a, b, a, optimize=True); np.einsum("ik,jk->ijk", b[:, :1], b)
        np.correlate(b[0], v, "full"); np.correlate(v[:2], b[0], "same"); np.correlate(v, v)
        np.einsum("ij,k->i", b, v); np.einsum("i...,i", b, v); np.einsum(",i", 2.0, v)
    """,
    "np.linalg": """
        np.linalg.inv(a); np.linalg.det(a); np.linalg.slogdet(a).logabsdet; np.linalg.solve(a, v)
        np.linalg.solve(a, b); np.linalg.solve(np.stack([a, a.T]), v); np.linalg.solve(np.eye(3), v)
        np.linalg.cholesky(a @ a.conj().T); np.linalg.cholesky(a @ a.conj().T, upper=True)
        np.linalg.eigvalsh(a); np.linalg.eigvalsh(a, "U"); np.linalg.eigh(a, UPLO="U").eigenvalues
        w, u = np.linalg.eigh(a, "U"): u * w @ u.conj().T; np.linalg.qr(a, "r")
        np.linalg.qr(np.vstack([a, v])).Q; np.linalg.qr(np.vstack([a, v]), "complete")[1]
        np.linalg.svd(b, compute_uv=False); np.linalg.svdvals(b)
        u, s, vh = np.linalg.svd(b): u * s @ vh[:3]; np.linalg.svd(a, hermitian=True).S
        np.linalg.svd(b, full_matrices=False).Vh * 0; np.linalg.pinv(np.hstack([a, b]))
        np.linalg.pinv(np.outer(v, a[0]), rcond=1e-4); np.linalg.matrix_rank(np.outer(v, v))
        np.linalg.matrix_rank(a, tol=0.1); np.linalg.matrix_rank(v); np.linalg.lstsq(a, b)[0]
        np.linalg.lstsq(np.vstack([a, v]), b[0], rcond=None)[1]; np.linalg.lstsq(a, v)[1]
        np.linalg.lstsq(a, v)[2]; np.linalg.lstsq(a, v)[3]; np.linalg.matrix_power(a, 5)
        np.linalg.matrix_power(a, -2); np.linalg.matrix_power(a, 0); np.linalg.multi_dot([a, a, b])
        np.linalg.multi_dot([v, a, v]); np.linalg.cond(a); np.linalg.cond(a, -2)
        np.linalg.cond(a, 1)
        np.linalg.cond(a, "fro"); np.linalg.tensorinv(a[None]); np.linalg.tensorsolve(a, v)
        np.polyfit([0, 1, 2.5], b, 1); np.polyfit(np.arange(3), v, 1, w=abs(k) + 1.0)
    """,
    "norms": """
        np.linalg.norm(v); np.linalg.norm(b); np.linalg.norm(b, axis=0, keepdims=True)
        np.linalg.norm(v, 1); np.linalg.norm(v, np.inf); np.linalg.norm(v, -np.inf)
        np.linalg.norm(v, 0); np.linalg.norm(v, 3); np.linalg.norm(b, "fro"); np.linalg.norm(b, 2)
        np.linalg.norm(b, "nuc"); np.linalg.norm(b, 1); np.linalg.norm(b, -np.inf)
        np.linalg.norm(b, 1, (1, 0), True); np.linalg.norm(b, keepdims=True); np.linalg.norm(v[0])
        np.linalg.vector_norm(b, ord=1); np.linalg.matrix_norm(b, keepdims=True)
    """,
    "distlin": """
        dl.solve(a, v, adjoint=True); dl.lu(a).lu; dl.lu(a).perm; dl.det([[v[0], 1], [2, v[1]]])
        dl.inv(np.stack([a, a.T])); dl.inv(a * 0, on_error="nan")
        dl.svd(g, return_status=True).status
        dl.matrix_rank(g, on_error="nan"); dl.eigh(a).eigenvectors; dl.svd(a).U; dl.pinv(a)
        dl.cond(a)
        dl.lstsq(a, v, l2=0.5).rss; dl.solve_triangular(a, b, lower=False); dl.cholesky_solve(a, v)
        dl.solve_tridiagonal(v[1:], 9 + v, v, b); dl.expm_hermitian(a / 9); dl.logm_hermitian(a)
        dl.sqrtm(a, hermitian=True); dl.powm_hermitian(a, -0.5); dl.cholesky_grad(a.real, a.real)
        dl.regress(np.vander([0, 1, 2, 4], 2), g[0].real, missing="omit", on_error="nan").coef
        dl.matmul(a, b); dl.trace(b); dl.matrix_diag(v); dl.matrix_diag_part(b)
        dl.matrix_transpose(b)
        dl.pack_symmetric(a, "upper"); dl.unpack_symmetric(v, "lower"); dl.raw_ops.Svd(a / 1).v
        dl.raw_ops.MatrixSolveLs(a / 1, b / 1, 0.5); dl.raw_ops.MatrixDiag(v)
    """,
}
TRANSFORMS = """
    np.fft.fft(v); np.fft.fft(b, 6, 0, "ortho"); np.fft.fft(b, 2, norm="forward"); np.fft.fft(v, 1)
    np.fft.ifft(b); np.fft.ifft(b, axis=0, norm="forward"); np.fft.ifft(v, 8, norm="backward")
    np.fft.rfft(b.real); np.fft.rfft(b.real, axis=0, norm="ortho"); np.fft.rfft(v.real, 2)
    np.fft.rfft(v.real, 1); np.fft.irfft(b); np.fft.irfft(b, 7, 0); np.fft.irfft(b, 3, norm="ortho")
    np.fft.irfft(v, 1); np.fft.hfft(b); np.fft.hfft(v, 5, norm="forward"); np.fft.ihfft(b.real)
    np.fft.ihfft(v.real, norm="ortho"); np.fft.fft2(b); np.fft.ifft2(b, (2, 5), norm="ortho")
    np.fft.rfft2(b.real); np.fft.rfft2(b.real, (-1, 5), (1, 0)); np.fft.irfft2(b); np.fft.fftn(b)
    np.fft.irfft2(b, (3, 7)); np.fft.ifftn(b, axes=[0]); np.fft.rfftn(np.stack([b, b**2]).real)
    np.fft.irfftn(b, (4, 4), (1, 0), "forward"); np.fft.fftn(b, axes=(0, 0)); np.fft.fft(b[:0])
    np.fft.fft(b[:, :0], 3); np.fft.fft(b, out=np.zeros_like(b, complex)); np.fft.fft(v > 0)
"""


def lines_of(text):
    return [one.strip() for line in text.strip().splitlines() for one in line.split("; ")]


LINES = {family: lines_of(text) for family, text in FAMILIES.items()}


def as_function(*lines, parameters="a, b, v, g, k"):
    """A function that gives each line's result. Every line starts from the same inputs."""
    source = ""
    for number, line in enumerate(lines):
        *statements, result = line.split(": ")
        body = "".join(f"    {statement}\n" for statement in statements)
        source += f"def line_{number}({parameters}):\n{body}    return {result}\n"
    calls = "".join(f"line_{i}(*(x.copy() for x in arrays)), " for i in range(len(lines)))
    names = {"np": np, "dl": dl, "TABLE": np.array([0.5, 1.5, 2.5])}
    exec(f"{source}def function(*arrays):\n    return {calls}", names)
    return names["function"]


def inputs(dtype, count=5, seed=0):
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)

    def draw(*core):
        real, imaginary = rng.uniform(-2, 2, (2, count, *core))
        return real + 1j * imaginary if dtype.kind == "c" else real * (1 + (dtype.kind != "f") / 2)

    a, b, v = (x.astype(dtype) for x in (draw(3, 3) + 7 * np.eye(3), draw(3, 4), draw(3)))
    g = b.copy()
    if dtype.kind in "fc":
        g[::2, 0, 1] = g[0, :, 2] = np.nan
    return a, b, v, g, rng.integers(-3, 3, (count, 3))
