"""What `distlin run curve_fit` has beyond other operations: a model, a start and bounds."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from distlin._cli.errors import UsageError
from distlin._cli.functions import plain_function, spec_of
from distlin._core.operation import OperationSpec
from distlin._io.coordinates import Coordinate
from distlin._ops.fitting.operation import fit_function
from distlin._ops.fitting.series import parameter_names


def add_fit_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the model")
    group.add_argument(
        "--model", required=True, metavar="FILE.py:NAME", help="a function model(x, *params)"
    )
    group.add_argument(
        "--p0",
        required=True,
        metavar="START",
        help="numbers such as 1000,60,0; FILE.py:NAME for a function guess(x, y); or a store",
    )
    for side, default in (("lower", -np.inf), ("upper", np.inf)):
        group.add_argument(
            f"--{side}",
            type=numbers,
            default=default,
            metavar="NUMBERS",
            help=f"one bound for all parameters, or one for each, as in --{side}={default},0,1",
        )
    group.add_argument(
        "--predictor",
        action="append",
        default=[],
        metavar="STORE",
        help="a further predictor, after x. May be repeated",
    )


def numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def fit_of(
    arguments: argparse.Namespace, options: dict[str, Any]
) -> tuple[OperationSpec, list[str], Callable[[Any], Any]]:
    """The operation for this model, its inputs' paths, and a function that labels the results."""
    model, guess = plain_function("--model", arguments.model), _guess(arguments.p0)
    (x, y, *weights), more = arguments.paths, arguments.predictor
    bounds, predictors = (arguments.lower, arguments.upper), len(more) + 1 if more else 0
    function = fit_function(model, guess, bounds, options, predictors, bool(weights))

    def named(results: Any) -> Any:
        names = np.array(parameter_names(model, results.arrays["params"].shape[-1]), "T")
        dims = results.dims["cov"][-2:] if "cov" in results.dims else results.dims["params"][-1:]
        labels = {dim: Coordinate((dim,), names, {}) for dim in dims}
        return replace(results, coordinates={**results.coordinates, **labels})

    return spec_of(function), [x, *more, y, *weights, *[arguments.p0] * (guess is None)], named


def _guess(given: str) -> Callable[..., Any] | None:
    """None for a store."""
    if ".py:" in given:
        return plain_function("--p0", given)
    try:
        start = np.array(numbers(given))
    except ValueError:
        return None
    if not np.isfinite(start).all():
        raise UsageError(f"--p0 is {given}, but needs finite numbers")
    return lambda x, y: start
