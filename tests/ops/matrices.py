"""Seeded random stacks with chosen properties, and the core shapes that all tests share."""

import numpy as np

# simd compiles once for each kernel, option, core shape and dtype, so the tests keep to these.
# It unrolls up to 4x4 and loops above that. Each entry is (rows, columns, dtype).
SQUARES = [
    (3, 3, "float64"),
    (3, 3, "float32"),
    (7, 7, "float64"),
    (1, 1, "float64"),
    (17, 17, "float32"),
    (32, 32, "float64"),
]
TALL = [(4, 2, "float64"), (4, 2, "float32"), (9, 5, "float64"), (32, 17, "float32")]
WIDE = [(2, 4, "float64"), (5, 9, "float32")]
RECTANGLES = [*SQUARES[:2], (1, 1, "float64"), (32, 32, "float64"), TALL[0], *TALL[2:], *WIDE]
# For a function that only adds a last step to a decomposition that another function tests.
FEW_SQUARES = SQUARES[:4]
FEW_RECTANGLES = [*SQUARES[:2], (1, 1, "float64"), TALL[0], (5, 9, "float32")]
RIGHT_HAND_SIDES = 2

COMPLEX_OF = {"float32": "complex64", "float64": "complex128"}


def adjoint(a):
    return np.conj(np.swapaxes(a, -1, -2))


def hermitian_from_lower(a):
    """The matrix that an operation sees when it reads only the lower triangle."""
    below = np.tril(a, -1)
    return below + adjoint(below) + np.where(np.eye(a.shape[-1], dtype=bool), a.real, 0)


def tridiagonal(sub, diag, sup):
    side = diag.shape[-1]
    dense = np.zeros((*diag.shape, side), np.result_type(sub, diag, sup))
    index = np.arange(side)
    dense[..., index, index] = diag
    dense[..., index[1:], index[:-1]] = sub
    dense[..., index[:-1], index[1:]] = sup
    return dense


def as_bands(a, lower, upper):
    """In the layout of SciPy's `solve_banded`, with NaN in the corners."""
    side = a.shape[-1]
    rows = np.arange(-upper, lower + 1)[:, None] + np.arange(side)
    is_entry = (rows >= 0) & (rows < side)
    return np.where(is_entry, a[..., rows * is_entry, np.arange(side)], np.nan)


class Draw:
    """Draws stacks in double precision, complex if `dtype` is."""

    def __init__(self, batch, rows, columns, dtype, seed=0):
        self.batch, self.rows, self.columns = tuple(batch), rows, columns
        self.is_complex = np.dtype(dtype).kind == "c"
        self.rng = np.random.default_rng(seed)

    def normal(self, *core):
        real, imaginary = self.rng.standard_normal((2, *self.batch, *core))
        return real + 1j * imaginary if self.is_complex else real

    def uniform(self, low, high, *core):
        return self.rng.uniform(low, high, (*self.batch, *core))

    def unitary(self, side):
        q, _ = np.linalg.qr(self.normal(side, side))
        return q * np.sign(self.uniform(-1, 1, 1, side))

    def spaced(self, low, high):
        """Ascending values that stay apart, so that their vectors are well determined."""
        count = min(self.rows, self.columns)
        steps = np.arange(count) + self.uniform(0.3, 0.7, count)
        return low + (high - low) * steps / max(count, 1)

    def with_singular_values(self, values):
        count = min(self.rows, self.columns)
        u, v = self.unitary(self.rows)[..., :count], self.unitary(self.columns)[..., :count]
        return (u * values[..., None, :]) @ adjoint(v)

    def with_eigenvalues(self, values):
        v = self.unitary(self.rows)
        return hermitian_from_lower((v * values[..., None, :]) @ adjoint(v))

    def general(self):
        return self.with_singular_values(self.spaced(0.5, 1.5))

    def hermitian(self):
        return self.with_eigenvalues(self.spaced(-1, 1.5))

    def definite(self):
        return self.with_eigenvalues(self.spaced(0.5, 1.5))

    def lower(self):
        return np.linalg.cholesky(self.definite())

    def near_identity(self):
        """Not Hermitian, with eigenvalues near 1 and well-conditioned triangles."""
        return np.eye(self.rows) + 0.4 * self.general()

    def right_hand_sides(self):
        return self.normal(self.rows, RIGHT_HAND_SIDES)
