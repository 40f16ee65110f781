"""What shares memory under NumPy does so in a traced function, and nothing else does."""

import pytest

from tests.vectorize.comparing import check
from tests.vectorize.expressions import as_function, inputs, lines_of

REAL = lines_of("""
    row = a[np.argmax(a[:, 0])]: row /= row[0]: a; a[k[0]][1] = 0: a; a[:, k[1]][::2] *= 3: a
    np.add(v, 1, out=a[k[0]]): a; row = a[k[0]]: a[1] = v: row
    row = a[k[0]]: k[0] = 0: row[0] = 1: a
    x, y = a[k[0]], a[k[1]]: x += y: y; c = np.stack([a, a.T]): c[k[0] % 2][k[1]].fill(0): c
    a[k[0]], a[0] = a[0], a[k[0]]: a; row = a[np.asarray(k[0])]: row[0] = 0: a
    c = a[k]: c[0] = 0: a
    x = a[k[0], k[1]]: x += 1: a; x = a[k[0], k[1], ...]: x += 1: a; a[None, k[0]][0, 1] = 2: a
    a[k, [0, 1, 2]] = v: a; a[k * 0, [0, 1, 2]] = v: a; b[k, 1:] += 1: b; a[k[0], [0, 0]] = v[:2]: a
    a[np.array([True, False, True]), k[0]] = 4: a; c = np.ravel(a[:, k[0]]): c[0] = 1: a
    c = np.ascontiguousarray(a[:, 0]): c[0] = 1: a; c = np.ascontiguousarray(a[0]): c[0] = 1: a
    c = np.asarray(a.T, order="C"): c[0] = 1: a; c = np.asarray(a.T, order="F"): c[0] = 1: a
    c = np.asfortranarray(a): c[0] = 1: a; c = np.array(a, copy=None, ndmin=3): c[0] = 1: a
    c = a.T * 2: d = c.reshape(-1): d[1] = 0: c; c = a.T * 2: d = c.T.ravel(): d[1] = 0: c
    c = a.T.copy(): c.ravel()[1] = 0: c; c = np.copy(a.T): c.ravel()[1] = 0: c; (b.T + 1).ravel("K")
    c = a.T.astype("f4"): c.ravel()[1] = 0: c; c = np.zeros_like(a.T): c.ravel()[1] = 1: c
    c = np.where(a.T > 0, a.T, 0): c.ravel()[1] = 9: c; c = np.sort(a.T): c.ravel()[1] = 9: c
    c = b[:, [2, 0]]: c.ravel()[1] = 9: c; c = b[:, k]: c.ravel()[1] = 9: c
    np.cumsum(b.T, 0).ravel("K")
    c = np.concatenate([a.T, a.T]): c.ravel()[1] = 9: c
    c = np.zeros((2, 3), order="F"): c[0] = v: c.ravel("K")
    x = v[0]: c = np.atleast_1d(x): c[0] = 1: x; x = v.sum(): c = x.reshape(1): c += 1: x
    x = v[0]: c = x[...]: c += 1: x; x = np.array(v[0]): y = x: x += 1: y
    x = np.where(v[0] > 0, v[0], 1): y = x: x *= 2: y
    x = np.zeros_like(v[0]): y = x: x += v[1]: y; x = np.zeros(()): y = x: x += v[1]: y
    x = v[:1].reshape(()): x += 1: v
    x = np.array(v[0]): y = x + 0: z = y: y += 1: z
    x = np.array(v[0]): c = np.atleast_1d(x): c[0] = 1: x
    c = np.einsum("ij->ji", a): c[0] = 1: a; c = np.einsum("ii->i", a): c[0] = 1: a
    c = +a: c[0] = 1: a
    c = a.astype(a.dtype, copy=False): c[0] = 1: a; c = a.conj(): c[0] = 1: a
    c = np.real(a): c[0] = 1: a
    v[v < 0] *= -2: v; a[a > 1] = 1 / a[a > 1]: a; m = v > 0: v[m] += a[0][m]: v; a[v > 0] += v: a
    a[:, v > 0] -= 1: a; m = b > 0: c = b[m]: c += 1: b
    m = b > 0: c = b[m]: c *= 2: b[m] = np.exp(c): b
    i = k[0] % 2: b[0, i:i + 3]; i = k[0] % 2 + 1: b[i - 1:i + 1, i:i + 2] *= 2: b
    i = k[0] % 2: c = b[:, 2 * i:2 * (i + 1)]: b += 1: c; i = k[0] % 2 + 2: b[0, i:i - 2:-1]
    b[0, np.argmax(v[:2]):np.argmax(v[:2]) + 3:2]; i = k[0] % 2 - 4: b[0, i:i + 2]
    np.add.at(v, k, a[0]): v; np.add.at(a, (k, k[::-1]), 1): a; np.maximum.at(v, [0, 0, 1], a[1]): v
    c = np.zeros(3): np.add.at(c, k, v): c; np.put(b, k, v): b; np.putmask(b, b > 0, v): b
    c = np.arange(3.0): d = c[::-1]: c += v: d; c = np.eye(3) * 2: d = c.T[1]: d[0] = v[0]: c
    c = np.linspace(0, 1, 3): np.multiply(c, v, out=c): c
    c = np.ones(3): d = c + 1: c[0] = v[0]: c + d
    c = np.zeros(3, complex): d = c.imag: c[0] = 1j * v[0]: d
    c = np.zeros(3, complex): c.real = v: c
""")
COMPLEX = lines_of("""
    c = v.real: v *= 2: c; c = v.imag: c *= 2: v; a.real[0] = 1: a; a.imag = a.real: a
    a[k[0]].imag[1] = 0: a
    c = a.real.ravel(): c[0] = 0: a; c = a.real.reshape(-1): c[0] = 0: a; v.imag[0] = np.inf: v
    c = np.ascontiguousarray(v.real): c[0] = 0: v; c = a.conj(): c[0] = 1: a
    x = v[0].real: v[0] = 0: x
""")


@pytest.mark.slow
@pytest.mark.parametrize(("lines", "dtype"), [(REAL, "float64"), (COMPLEX, "complex128")])
def test_views_and_copies_are_numpys(lines, dtype):
    arrays = inputs(dtype, count=11)
    for line in lines:
        check(as_function(line), *arrays, engines=["lapack"], names=[line])
    for some in (lines[start : start + 25] for start in range(0, len(lines), 25)):
        check(as_function(*some), *arrays, engines=["simd"], names=some)
