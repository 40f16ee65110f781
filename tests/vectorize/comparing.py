"""Compares a vectorized function with a Python loop that calls it on each plain matrix."""

import warnings

import dask
import numpy as np

import distlin as dl

ENGINES = ("lapack", "simd")


def on(engine):
    return dask.config.set({"distlin.engine": engine})


def as_tuple(result):
    return tuple(result) if isinstance(result, tuple) else (result,)


def looped(function, *stacks):
    """For each matrix its outputs, or None if it fails; and the statuses."""
    rows, statuses = [], []
    for arrays in zip(*stacks, strict=True):
        try:
            with warnings.catch_warnings(action="ignore"), on("lapack"):
                rows.append([np.array(x) for x in as_tuple(function(*(a.copy() for a in arrays)))])
            statuses.append(dl.Status.OK)
        except dl.MatrixError as error:
            rows.append(None)
            statuses.append(error.status)
    return rows, np.array(statuses, np.uint8)


def signature_of(stacks, outputs):
    sides = [stack.shape[1:] for stack in stacks], [output.shape for output in outputs]
    return "->".join(",".join(f"({','.join(map(str, c))})" for c in cores) for cores in sides)


def check(function, *stacks, engines=ENGINES, ulps=200, names=None):
    """Values, dtypes and statuses are the loop's, on each engine. Returns the statuses."""
    rows, statuses = looped(function, *stacks)
    example = next(row for row in rows if row is not None)
    vectorized = dl.vectorize(function, signature=signature_of(stacks, example))
    before = [stack.copy() for stack in stacks]
    floats = [a.dtype for a in (*stacks, *example) if a.dtype.kind in "fc"]
    for engine in engines:
        with on(engine):
            *outputs, found = vectorized(*stacks, return_status=True)
        np.testing.assert_array_equal(found, statuses, err_msg=engine)
        for i, output in enumerate(outputs):
            label = f"{names[i] if names else i} on {engine}"
            blank = np.full_like(example[i], _blank(example[i].dtype))
            expected = np.stack([blank if row is None else row[i] for row in rows])
            assert output.dtype == expected.dtype, label
            if expected.dtype.kind not in "fc":
                np.testing.assert_array_equal(output, expected, err_msg=label)
                continue
            coarsest = [expected.dtype, *(kind for kind in floats if kind != np.float16)]
            tolerance = ulps * max(float(np.finfo(kind).eps) for kind in coarsest)
            scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=1))
            np.testing.assert_allclose(output, expected, 0, tolerance * scale, err_msg=label)
    for stack, copy in zip(stacks, before, strict=True):
        np.testing.assert_array_equal(stack, copy)
    return statuses


def _blank(dtype):
    if dtype.kind in "mM":
        return "NaT"
    if dtype.kind == "u":
        return np.iinfo(dtype).max
    return {"b": False, "i": -1, "f": np.nan, "c": complex(np.nan, np.nan)}[dtype.kind]


def positive_definite(count, side, seed=0):
    samples = np.random.default_rng(seed).normal(size=(count, side, 2 * side))
    return samples @ samples.mT / side + np.eye(side)
