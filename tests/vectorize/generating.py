"""Writes random programs of views, writes, mixed dtypes and loops.

A statement is kept only if NumPy runs it on every input and the numbers stay small and whole. So
no rounding occurs, and a traced program must agree with NumPy to the bit.
"""

import random
import re
import warnings

import numpy as np

import distlin as dl

DTYPES = ("float64", "float32", "int64", "uint8", "int8", "complex128", "bool")

# X and Y are variables, I is a traced integer, and D is a dtype.
VALUES = """
    X.T; X[0]; X[-1]; X[::-1]; X[1:]; X[:, 0]; X[:, ::2]; X[..., None]; X[...]; X[0, ...]; X[[1, 0]]
    X[I % len(X)]; X[..., I % X.shape[-1]]; X[I % 2, I % 3]; X[k % len(X)]
    X[I % (len(X) - 1):I % (len(X) - 1) + 2]
    X.reshape(-1); X.ravel(); X.ravel("K"); X.flatten("F"); X.reshape(X.shape[::-1]); X.squeeze()
    X.copy(); np.copy(X); np.array(X); np.asarray(X); np.asarray(X, order="C"); np.atleast_1d(X)
    np.ascontiguousarray(X); np.asfortranarray(X); np.atleast_2d(X); np.flip(X); np.roll(X, 1)
    X.real; X.imag; X.conj(); X.astype(np.result_type(X, "D")); X.astype(X.dtype, copy=False); X
    X + Y; X - Y; X * Y; X * 2; X + 1.0; 1 - X; X * 1j; -X; X.real > Y.real; X == Y; X @ Y
    np.maximum(X.real, Y.real); np.where(X.real > 1, X, Y); X.sum(); X.sum(0); X.real.max(-1)
    np.cumsum(X, -1); np.sort(X.real, 0); np.stack([X, Y]); np.concatenate([X, Y]); np.r_[X, Y]
    np.zeros_like(X); np.ones(X.shape, "D"); np.zeros((3, 3), "D", "F"); np.arange(3); np.eye(3)
    np.array([X, Y]); np.diag(X); np.triu(X); np.einsum("...i->i...", X); np.outer(X, Y)[:3, :3]
    dl.scan(lambda c, x: (c + x.sum(), c), 0, X)[1]; dl.scan(lambda c, x: (x, c - x), Y, X)[1]
    dl.scan(lambda c, x: (c + 1, x.real < c), 254, X)[1]; dl.scan(lambda c, x: (c * x, c), 1j, X)[0]
    dl.scan(lambda c, x: (x.max(), c * 2), 0.5, X.real)[1]; dl.scan(shifted, Y, X)[1]
    dl.iterate(lambda s: ((s[0] + Y, s[1] + 1), s[1] >= I % 3), (X, 0), max_steps=3)[0] + 0 * Y
"""
WRITES = """
    X += Y; X -= 1; X *= 2; X[...] = Y; X[0] = Y; X[-1] = 3; X[1:] += X[:-1]; X[..., 0] = Y.sum()
    X[I % len(X)] = Y; X[I % len(X)] *= 2; X[k % len(X)] = Y; X[I % 2][I % 3] = 1; X.fill(2)
    X[X.real > 1] = 0; X[X.real > 0] *= 2; np.add(X, Y, out=X); np.negative(Y, X); X.real[...] = 1
    np.copyto(X, Y, where=X.real > 0); np.add.at(X, k % len(X), 1); X.imag = Y.real
    X[I % len(X):I % len(X) + 1] -= 1; np.fill_diagonal(X, Y.sum()); X[[0, 0]] += 1
"""
VALUES, WRITES = (re.split(r"; |\n\s+", text.strip()) for text in (VALUES, WRITES))


def shifted(carry, x):
    """A step that changes its arguments in place."""
    before = carry.copy()
    carry += x
    x *= 0
    return carry, before


def random_inputs(seed, count):
    rng = np.random.default_rng(seed)
    shapes = [(3, 3), (3, 3), (3,), (2, 3, 3), ()]
    arrays = []
    for shape, dtype in zip(shapes, rng.choice(DTYPES, len(shapes)), strict=True):
        real, imag = rng.integers(0 if dtype in ("uint8", "bool") else -3, 4, (2, count, *shape))
        arrays.append((real + 1j * imag if dtype == "complex128" else real).astype(dtype))
    return [*arrays, rng.integers(-3, 3, (count, 3))]


def random_source(seed, stacks, length):
    """The source of `program`, which returns all of its variables."""
    choose, names, lines = random.Random(seed), [f"x{i}" for i in range(len(stacks) - 1)], []
    parameters = ", ".join([*names, "k"])

    def source(lines, names):
        body = "".join(f"    {line}\n" for line in lines)
        return f"def program({parameters}):\n{body}    return {', '.join(names)}\n"

    while len(lines) < length:
        is_write = choose.random() < 0.4
        line = choose.choice(WRITES) if is_write else f"x{len(names)} = {choose.choice(VALUES)}"
        x, y = (choose.choice(names[-choose.choice((2, 4, 99)) :]) for _ in "XY")
        parts = {"X": x, "Y": y, "I": f"k[{choose.randrange(3)}]", "D": choose.choice(DTYPES)}
        line = re.sub(r"\b[XYID]\b", lambda found, parts=parts: parts[found[0]], line)
        more = names if is_write else [*names, f"x{len(names)}"]
        # Writing a float to an integer array is left out, as C does not define it for every value.
        guard = [f"assert np.can_cast(np.asarray({y}).dtype, {x}.dtype, 'same_kind')"]
        if _is_exact(as_program(source([*lines, *guard * is_write, line], more)), stacks):
            lines, names = [*lines, line], more
    return source(lines, names)


def as_program(source):
    space = {"np": np, "dl": dl, "shifted": shifted}
    exec(source, space)
    return space["program"]


def _is_exact(program, stacks):
    types = set()
    for arrays in zip(*stacks, strict=True):
        try:
            with warnings.catch_warnings(action="error"):
                results = program(*(array.copy() for array in arrays))
        except Exception:
            return False
        if not all(isinstance(x, np.ndarray | np.generic) and 0 < x.size < 60 for x in results):
            return False
        if any(x.dtype == np.float16 or np.abs(x * 1.0).max() > 500 for x in results):
            return False
        types.add(tuple((x.shape, x.dtype) for x in results))
    return len(types) == 1
