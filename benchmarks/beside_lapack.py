"""Times large matrices beside a loop of SciPy's bare LAPACK calls, on one core.

The loop checks nothing, asks for the best workspace once, and passes a transpose wherever that
saves a copy. With just --avx2 it rewrites its table in docs/performance.md.
"""

import argparse
from functools import partial

import numpy as np
from common import publishing, timing
from common.problems import PROBLEMS, ours
from common.publishing import figure, publish, table
from scipy.linalg import get_lapack_funcs

SIZES = [128, 512]
DTYPES = ["float64", "complex128", "float32"]
_SECONDS = 0.03


def bare_calls(n, dtype):
    """For each operation, a function of one matrix that returns a tuple."""
    is_complex = np.dtype(dtype).kind == "c"

    def call(name, *arguments, **options):
        return get_lapack_funcs(name, dtype=dtype)(*arguments, **options)

    inverse_work = int(call("getri_lwork", n)[0].real)
    fit_work = int(call("gels_lwork", 2 * n, n, 1)[0].real)
    svd_work = int(call("gesdd_lwork", n, n)[0].real)

    def det(a):
        lu, swaps, _ = call("getrf", a.T)
        return (lu.diagonal().prod() * (-1) ** np.count_nonzero(swaps != np.arange(n)),)

    def inv(a):
        return (call("getri", *call("getrf", a.T)[:2], lwork=inverse_work, overwrite_lu=1)[0].T,)

    def qr(a):
        factors, taus, *_ = call("geqrf", a, lwork=64 * n)
        return call("orgqr", factors, taus, lwork=64 * n)[0], factors

    def eigh(a):
        return call("heevd" if is_complex else "syevd", a if is_complex else a.T, lower=1)[:2]

    def svd(a):
        v, s, ut, _ = call("gesdd", a.T, lwork=svd_work)
        return ut.T, s, v.T

    return {
        "cholesky": lambda a: (call("potrf", a.T)[0].T,),
        "det": det,
        "inv": inv,
        "solve": lambda a, b: call("getrs", *call("getrf", a.T)[:2], b, trans=1)[:1],
        "solve_triangular": lambda a, b: call("trtrs", a.T, b, trans=1)[:1],
        "lstsq": lambda a, b: (call("gels", a, b, lwork=fit_work)[1][:n],),
        "qr": qr,
        "lu": lambda a: call("getrf", a)[:2],
        "eigh": eigh,
        "svd": svd,
    }


def speed_up(name, n, dtype):
    stack, one = PROBLEMS[name].inputs(n, dtype, timing.STACK_BYTES), bare_calls(n, dtype)[name]

    def by_lapack(count):
        return list(map(one, *(array[:count] for array in stack)))

    def time_of(count):
        return timing.best_time(partial(by_lapack, count), budget=0)

    count = timing.count_within(_SECONDS, time_of, len(stack[0]))
    inputs = [array[:count] for array in stack]
    PROBLEMS[name].check(inputs, [np.stack(some) for some in zip(*by_lapack(count), strict=True)])
    PROBLEMS[name].check(inputs, ours(name)(*inputs))
    return timing.ratio(partial(by_lapack, count), partial(ours(name), *inputs), budget=0.5)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", nargs="+", default=list(bare_calls(1, "float64")))
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES)
    parser.add_argument("--dtypes", nargs="+", default=DTYPES)
    arguments = timing.pin_to_one_core(parser)
    publishing.FULL_RUN[:] = ["--avx2"]
    rows = [
        [f"{dtype}, n = {n}", *(figure(speed_up(name, n, dtype)) for name in arguments.ops)]
        for dtype in arguments.dtypes
        for n in arguments.sizes
    ]
    publish("lapack", table(["Speed-up", *(f"`{name}`" for name in arguments.ops)], rows))


if __name__ == "__main__":
    main()
