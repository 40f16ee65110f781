"""Weighted linear regression by QR, on the rows that each series keeps."""

import math
from typing import NamedTuple

import numpy as np

from distlin._core.kernel import EXACT_FIT
from distlin._core.operation import Array, Arrays
from distlin._engines.lapack.bindings import PLAIN, TRANSPOSED
from distlin._engines.lapack.dense import (
    clear,
    copy,
    normalise,
    peak,
    product,
    shifted,
    sum_of_squares,
)
from distlin._engines.lapack.fitting import squared_length
from distlin._engines.lapack.householder import (
    Reflectors,
    apply_q_adjoint,
    factor_qr,
    form_q,
    reflectors_for,
)
from distlin._engines.lapack.launching import (
    NO_SOLUTION,
    NON_FINITE_INPUT,
    OK,
    OVERFLOW,
    SINGULAR,
    TOO_FEW_OBSERVATIONS,
    launch,
)
from distlin._engines.lapack.pointers import (
    Pointer,
    StridedBatch,
    at,
    each_at,
    scratch,
    skip,
    stack,
)
from distlin._engines.lapack.routines import Routine, routine
from distlin._engines.lapack.substitution import BY_COLUMNS, IS_UPPER, invert_transposed, substitute
from distlin._engines.lapack.systems import group_length


class Rules(NamedTuple):
    has_weights: bool
    omit: bool
    min_obs: int
    rcond: float


class Model(NamedTuple):
    """One factored design. Its rows are the kept ones, weighted, and its columns are scaled."""

    m: int
    n: int
    kept: Pointer  # the indices of those rows
    roots: Pointer  # of their weights
    columns: Pointer  # the design by columns, which its QR factors overwrite
    exponents: Pointer  # of the power of two that each column was divided by
    spreads: Pointer  # the lengths of the rows of R⁻¹
    inverse: Pointer
    q: Pointer
    reflectors: Reflectors


class Panel(NamedTuple):
    series: Pointer  # one after another; their residuals overwrite them
    exponents: Pointer
    solutions: Pointer  # n rows, with a column for each series
    noises: Pointer  # the length up to which each residual is only rounding noise


def regress(
    inputs: Arrays, outputs: Arrays, status: Array, omit: bool, min_obs: int, rcond: float
) -> None:
    design, y, *weights = inputs
    (m, n), dtype = design.shape[2:], design.dtype
    group = 1 if omit else group_length(y.shape[1], max(m, n), 1, y.itemsize)
    model = Model(
        m,
        n,
        scratch(m, np.intp),
        scratch(m, dtype),
        scratch(m * n, dtype),
        scratch(n, np.intp),
        scratch(n, np.float64),
        scratch(n * n, dtype),
        scratch(m * n if group > 1 else 0, dtype),
        reflectors_for(design, n, n),
    )
    panel = Panel(
        scratch(m * group, dtype),
        scratch(group, np.intp),
        scratch(n * group, dtype),
        scratch(group, np.float64),
    )
    rules = Rules(bool(weights), bool(omit), int(min_obs), float(rcond))
    given = map(stack, (design, y, weights[0] if weights else y))
    results = tuple(map(stack, outputs)), stack(status)
    launch(_regression_loop, [], design, *given, *results, rules, model, panel, group)


def _regression_loop() -> Routine:
    def regressions(
        design: StridedBatch,
        y: StridedBatch,
        weights: StridedBatch,
        outputs: tuple[StridedBatch, ...],
        status: StridedBatch,
        rules: Rules,
        model: Model,
        panel: Panel,
        group: int,
    ) -> None:
        for outer in range(status.outer):
            code, nobs, weight_exponent, is_gapless = OK, 0, 0, False
            for first in range(0, status.inner, group):
                count = group if first + group < status.inner else status.inner - first
                lead = at(y, outer, first)
                # One model serves all the series that have no gaps.
                was_gapless = is_gapless
                is_gapless = not rules.omit or math.isfinite(peak(lead, model.m))
                if not (was_gapless and is_gapless):
                    given = at(design, outer, 0), lead, at(weights, outer, 0)
                    code, nobs, weight_exponent = _prepare(*given, rules, model)
                    if code == OK and group > 1:
                        form_q(model.columns, nobs, model.n, model.q, model.n, model.reflectors)
                for j in range(count):
                    series, source = skip(panel.series, j * nobs), at(y, outer, first + j)
                    is_finite, panel.exponents[j] = _gather(source, 1, rules, model, nobs, series)
                    at(status, outer, first + j)[0] = code if is_finite else NON_FINITE_INPUT
                if code != OK:
                    continue
                _solve(model, nobs, panel, count, group > 1, rules.rcond)
                for j in range(count):
                    outcome, targets = (
                        at(status, outer, first + j),
                        each_at(outputs, outer, first + j),
                    )
                    if outcome[0] == OK:
                        outcome[0] = _report(
                            model, nobs, weight_exponent, panel, j, count, *targets
                        )

    return regressions


@routine
def _gather(
    source: Pointer, step: int, rules: Rules, model: Model, nobs: int, target: Pointer
) -> tuple[bool, int]:
    """Take the kept rows of one column, weighted and then normalised."""
    if step == 1 and nobs == model.m:
        copy(source, target, nobs)
    else:
        for i in range(nobs):
            target[i] = source[model.kept[i] * step]
    is_finite, exponent = normalise(target, nobs)
    if not is_finite:
        clear(target, nobs)
    elif rules.has_weights:
        for i in range(nobs):
            target[i] *= model.roots[i]
        exponent += normalise(target, nobs)[1]
    return is_finite, exponent


@routine
def _prepare(
    design: Pointer, y: Pointer, weights: Pointer, rules: Rules, model: Model
) -> tuple[int, int, int]:
    """Fill in the model. Returns a status, the rows kept, and the exponent taken out of `roots`."""
    n, nobs, is_negative = model.n, 0, False
    for i in range(model.m):
        model.kept[nobs] = i
        nobs += not ((rules.omit & math.isnan(y[i])) | (rules.has_weights & (weights[i] == 0)))
    is_finite, weight_exponent = True, 0
    if rules.has_weights:
        for i in range(nobs):
            weight = weights[model.kept[i]]
            is_negative |= weight < 0
            model.roots[i] = math.sqrt(abs(weight))
        is_finite, weight_exponent = normalise(model.roots, nobs)
    for j in range(n):
        column = skip(model.columns, j * nobs)
        is_usable, model.exponents[j] = _gather(skip(design, j), n, rules, model, nobs, column)
        is_finite &= is_usable
    if not is_finite:
        code = NON_FINITE_INPUT
    elif is_negative:
        code = NO_SOLUTION
    elif nobs < rules.min_obs:
        code = TOO_FEW_OBSERVATIONS
    else:
        code = OK if nobs >= n and _factor(model, nobs, rules.rcond) else SINGULAR
    return code, nobs, weight_exponent


@routine
def _factor(model: Model, nobs: int, rcond: float) -> bool:
    """False if, with columns of unit length, 1 / ‖R⁻¹‖ <= rcond √n in the Frobenius norm."""
    n, total = model.n, 0.0
    factor_qr(model.columns, nobs, n, model.reflectors)
    invert_transposed(model.columns, n, nobs, model.inverse)
    for j in range(n):
        square = 0.0
        for i in range(j, n):
            square += float(model.inverse[i * n + j]) * model.inverse[i * n + j]
        model.spreads[j] = math.sqrt(square)
        total += square * sum_of_squares(skip(model.columns, j * nobs), j + 1)
    return rcond * math.sqrt(n * total) < 1


@routine
def _solve(model: Model, nobs: int, panel: Panel, width: int, has_q: bool, rcond: float) -> None:
    """Fill in the solutions, and replace each series by a vector with its residual's norm."""
    n, series, x = model.n, panel.series, panel.solutions
    if has_q:
        product(PLAIN, model.q, TRANSPOSED, series, (n, nobs, width), x, 1.0, 0.0)
        product(TRANSPOSED, x, PLAIN, model.q, (width, n, nobs), series, -1.0, 1.0)
    else:
        apply_q_adjoint(model.columns, nobs, n, series, 1, model.reflectors)
        copy(series, x, n)
        clear(series, n)
    for j in range(width):
        fitted = 0.0
        for i in range(n):
            fitted += x[i * width + j] * x[i * width + j]
        panel.noises[j] = EXACT_FIT * rcond * math.sqrt(fitted)
    substitute(model.columns, n, nobs, IS_UPPER | BY_COLUMNS, x, width)


@routine
def _report(
    model: Model,
    nobs: int,
    weight_exponent: int,
    panel: Panel,
    j: int,
    width: int,
    coef: Pointer,
    stderr: Pointer,
    rss: Pointer,
    count: Pointer,
) -> int:
    """Write the results of series j with the scaling undone. Returns a status."""
    freedom, exponent = nobs - model.n, panel.exponents[j]
    square, own = squared_length(skip(panel.series, j * nobs), nobs if freedom else 0)
    rss[0] = shifted(square, 2 * (own + exponent + weight_exponent))
    count[0] = nobs
    deviation = math.sqrt(square / freedom) if freedom else math.nan
    if freedom and shifted(square, 2 * own) <= panel.noises[j] * panel.noises[j]:
        deviation, own = panel.noises[j], 0
    is_finite = True
    for i in range(model.n):
        unit = exponent - model.exponents[i]
        coef[i] = shifted(panel.solutions[i * width + j], unit)
        stderr[i] = shifted(deviation * model.spreads[i], own + unit)
        is_finite &= math.isfinite(coef[i]) & (not math.isinf(stderr[i]))
    return OK if is_finite else OVERFLOW
