"""`jacobian` and `hessian`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from distlin._ops.vectorize.anywhere import traced_or_run
from distlin._trace.array import traced
from distlin._trace.derivatives.forward import with_jacobians
from distlin._trace.trees import leaves_of, rebuilt
from distlin._trace.user_code import call_traced


def jacobian(f: Callable[..., Any], argnum: int = 0) -> Callable[..., Any]:
    """The function that gives the derivatives of `f` by one of its arguments.

    They are exact but for rounding, and cost about what hand-written ones do. Use it inside a
    vectorized function, or on plain values for debugging. Where there is no derivative, as for
    `abs` at 0, those entries are NaN. A jump, as in `floor` or a comparison, counts as flat.

    Args:
        f: Whatever `vectorize` takes. It returns an array, or a tuple or dict of them.
        argnum: The position of the argument, which must be real.

    Returns:
        A function of the same arguments. For each array of `f`, it gives one with that array's
            axes and then the argument's.
    """
    if not callable(f):
        raise TypeError(f"jacobian: f is {f!r}, but needs to be a function")
    if isinstance(argnum, bool) or not isinstance(argnum, int | np.integer):
        raise TypeError(f"jacobian: argnum must be one integer, not {argnum!r}")

    def derivative(*args: Any, **kwargs: Any) -> Any:
        if not -len(args) <= argnum < len(args):
            raise TypeError(
                f"jacobian: argnum is {argnum}, but the call has {len(args)} positional arguments"
            )
        return traced_or_run("jacobian", lambda: _derivative(f, argnum, list(args), kwargs))

    return derivative


def hessian(f: Callable[..., Any], argnum: int = 0) -> Callable[..., Any]:
    """The function that gives the second derivatives of `f`: the `jacobian` of its `jacobian`.

    Args:
        f: Whatever `vectorize` takes.
        argnum: The position of the argument, which must be real.

    Returns:
        A function of the same arguments. Its result has the axes of that of `f`, and then twice
            the argument's.
    """
    return jacobian(jacobian(f, argnum), argnum)


def real_floats(subject: str, given: Any) -> Any:
    """A traced array to differentiate by."""
    x = traced(given)
    if x.dtype.kind == "c":
        raise TypeError(
            f"{subject} has dtype {x.dtype}, but needs to be real. Pass its real and imaginary "
            "parts, and join them in the function"
        )
    return x if x.dtype.kind == "f" else x.astype(np.float64)


def _derivative(f: Callable[..., Any], argnum: int, args: list[Any], kwargs: Any) -> Any:
    x, tree = real_floats(f"jacobian: argument {argnum}", args[argnum]), None

    def leaves(point: Any) -> list[Any]:
        nonlocal tree
        args[argnum] = point
        if (tree := call_traced(f, *args, **kwargs)) is None:
            raise TypeError("jacobian: the function returned None, but needs to return arrays")
        arrays = [traced(leaf) for leaf in leaves_of(tree)]
        return [a if a.dtype.kind in "fc" else a.astype(x.dtype) for a in arrays]

    _, slopes = with_jacobians(leaves, x, is_strict=True)
    return rebuilt(tree, [np.moveaxis(d, 0, -1).reshape(d.shape[1:] + x.shape) for d in slopes])
