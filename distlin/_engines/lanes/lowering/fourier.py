"""Fourier transforms by Stockham's method, which takes one pass for each factor of the length."""

import numpy as np

from distlin._core.dtypes import DType
from distlin._engines.lanes.language.complexes import Complex, from_vectors, snapshot, vectors_of
from distlin._engines.lanes.language.control import Position, loop
from distlin._engines.lanes.language.numbers import Lanes
from distlin._engines.lanes.language.tile import sums
from distlin._engines.lanes.language.writer import part_dtype, using
from distlin._engines.lanes.lowering.entries import Entries, constant
from distlin._trace.program import Fourier


def radices(n: int) -> list[int]:
    """Factors whose product is n: fours, and then primes."""
    if n == 1:
        return []
    radix = next(r for r in (4, *range(2, n + 1)) if n % r == 0)
    return [radix, *radices(n // radix)]


def transform_row(row: Entries, fourier: Fourier) -> Entries:
    name, n, dtype = fourier.name, fourier.length, np.result_type(row.dtype, 1j)
    k = np.arange(n // 2 + 1)
    with using(dtype=part_dtype(dtype), longest=n, most_unrolled=4 if n <= 16 else 1):
        if name == "rfft":
            row = Entries.new((n,), dtype).fill(lambda x: (x, x.type(None)), row)
        if name == "irfft":
            half, row = row, Entries.new((n,), dtype)
            row.at(n - k[1:]).fill(
                lambda z: vectors_of(from_vectors(z).conj()), half.at(half.places[1:])
            )
            row.at(k).assign(half)
            _make_real(row, n)
        done = 1
        for radix in radices(n):
            row, done = _one_pass(row.reshape(radix, -1, done)).reshape(n), done * radix
        if name == "rfft":
            _make_real(row, n)
            row = row.at(k)
        if name.startswith("i"):  # The inverse is the forward transform at index -k.
            row = row.at(row.places[-np.arange(n)])
        if name == "irfft":
            row = Entries.new((n,), part_dtype(dtype)).fill(lambda z: z[0], row)
    return row


def _make_real(terms: Entries, n: int) -> None:
    """In the transform of a real row, term 0 and any term n / 2 have no imaginary part."""
    for k in range(0, n, n if n % 2 else n // 2):
        terms[k] = vectors_of(Complex(from_vectors(terms[k]).real, 0))


def _one_pass(x: Entries) -> Entries:
    """Transforms along the first axis, and applies the twiddle factors for the later passes."""
    radix, rest, done = x.shape
    y = Entries.new((rest, radix, done), x.dtype)
    roots = _roots(radix * rest, x.dtype)
    for p in loop(0, rest):
        for q in loop(0, done):

            def put(j: Position, term: Lanes) -> None:
                y[p, j, q] = vectors_of(term * from_vectors(roots[p * j]) if rest > 1 else term)

            if radix in (2, 4):
                first, *others = _butterfly([from_vectors(x[k, p, q]) for k in range(radix)])
                for i, term in enumerate(others, 1):
                    put(i, term)
            else:
                start = [from_vectors(x[0, p, q])]
                (first,) = sums(1, radix, lambda k: [from_vectors(x[k, p, q])], start)
                for j in range(1, radix) if radix <= 5 else loop(1, radix):

                    def product(k: Position) -> list[Lanes]:
                        root = roots[divmod(j * k, radix)[1] * rest]
                        return [from_vectors(x[k, p, q]) * from_vectors(root)]

                    put(j, *sums(1, radix, product, start))
            # Its twiddle factor is 1, and multiplying by that would turn an infinity into NaN.
            y[p, 0, q] = vectors_of(first)
    return y


def _butterfly(terms: list[Lanes]) -> list[Lanes]:
    """A transform of two or four terms needs no product."""
    if len(terms) == 2:
        return [snapshot(terms[0] + terms[1]), snapshot(terms[0] - terms[1])]
    (a, b), (c, d) = _butterfly(terms[::2]), _butterfly(terms[1::2])
    turned = Complex(d.imag, -d.real)
    return [a + c, b + turned, a - c, b - turned]


def _roots(n: int, dtype: DType) -> Entries:
    """exp(-2πi k / n) for each k. NumPy's transform of [0, 1, 0, ...] gives them accurately."""
    return constant(np.fft.fft(np.eye(1, n, 1, np.longdouble)[0]).astype(dtype))
