"""`np.einsum`, as products of two operands at a time."""

import math
import string
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from distlin._trace.array import broadcast, rule, stretched, traced
from distlin._trace.rules.axes import as_array

Labels = list[Hashable]
Term = tuple[Any, Labels]  # an array, and a label for each of its axes

# Every product is formed while there are at most this many for each entry of the largest array.
_MOST_PRODUCTS = 16


@rule(np.einsum)
def _einsum(
    *operands: Any,
    out: Any = None,
    dtype: Any = None,
    order: Any = "K",
    casting: Any = "safe",
    optimize: Any = False,
) -> Any:
    subscripts, *given = operands if isinstance(operands[0], str) else _with_subscripts(operands)
    arrays = [as_array(operand) for operand in given]
    samples = [np.zeros((1,) * array.ndim, array.dtype) for array in arrays]
    if dtype is None and out is not None:
        dtype = np.result_type(*samples, out.dtype)
    # NumPy checks the subscripts and the casting.
    dtype = np.einsum(subscripts, *samples, dtype=dtype, casting=casting).dtype
    inputs, arrow, wanted = subscripts.replace(" ", "").partition("->")
    labels = [_labels(text, a.ndim) for text, a in zip(inputs.split(","), arrays, strict=True)]
    counts = Counter(label for own in labels for label in own)
    if not arrow:
        wanted = "..." + "".join(sorted(c for c in inputs if c.isalpha() and counts[c] == 1))
    spread = sum(isinstance(label, int) for label in counts)
    output = _labels(wanted, len(wanted.replace("...", "")) + spread)

    terms = [_without_repeats(a, own) for a, own in zip(arrays, labels, strict=True)]
    if len(terms) == 1 and len(terms[0][1]) == len(output) and out is None:
        return _in_pairs(terms, output)  # This is a view, whatever `dtype` says.
    terms = [(traced(array, dtype), own) for array, own in terms]
    is_any_order = optimize is not False or dtype.kind not in "fc"
    result = (_in_pairs if is_any_order else _as_sum_of_products)(terms, output)
    return traced(result, None if out is None else out.dtype).copy()


def _with_subscripts(operands: Sequence[Any]) -> list[Any]:
    """From `a, [0, 1], b, [1, 2], [0, 2]` to `"AB,BC->AC", a, b`."""
    letters = string.ascii_uppercase + string.ascii_lowercase

    def spelled(axes: Any) -> str:
        return "".join("..." if axis is ... else letters[axis] for axis in axes)

    inputs = ",".join(map(spelled, operands[1::2]))
    return [inputs + (f"->{spelled(operands[-1])}" if len(operands) % 2 else ""), *operands[:-1:2]]


def _in_pairs(terms: list[Term], output: Labels) -> Any:
    """Sums over each label as early as possible, which takes the fewest products."""
    (array, labels), *rest = terms
    while rest:
        # Taking a partner that shares an axis keeps the intermediate results small.
        second = rest.pop(max(range(len(rest)), key=lambda i: len({*labels} & {*rest[i][1]})))
        needed = {*output, *(label for _, own in rest for label in own)}
        first = _summed(array, labels, {*needed, *second[1]})
        array, labels = _contracted(first, _summed(*second, {*needed, *labels}), needed)
    return _aligned(*_summed(array, labels, output), output)


def _as_sum_of_products(terms: list[Term], output: Labels) -> Any:
    """Without `optimize`, NumPy multiplies first: inf·3 + inf·-1 is NaN, and inf·(3 - 1) is not."""
    lengths = {x: n for a, own in terms for x, n in zip(own, a.shape, strict=True) if n != 1}
    for i, (a, own) in enumerate(terms):  # An axis that is broadcast is as good as absent.
        kept = [x for x, n in zip(own, a.shape, strict=True) if n == lengths.get(x, 1)]
        terms[i] = a.reshape([lengths.get(x, 1) for x in kept]), kept
    summed = sorted(str(label) for label in lengths if label not in output)
    holders = [own for _, own in terms if summed and summed[-1] in own]
    if len(terms) == 2 and len(holders) == 1 and holders[0][-1] == summed[-1]:
        # The exception is its innermost loop over two operands, if one of them is constant there.
        terms = [_summed(a, own, set(own) - {summed[-1]}) for a, own in terms]
    largest = max(math.prod(lengths.get(x, 1) for x in own) for _, own in [*terms, (None, output)])
    every = [label for _, own in terms for label in own]
    if len(terms) == 1 or not summed or (len(terms) == 2 and _is_product(terms, output)):
        return _in_pairs(terms, output)
    if math.prod(lengths.values()) <= _MOST_PRODUCTS * largest:
        product = terms[0]
        for term in terms[1:-1]:
            product = _contracted(product, term, set(every))
        return _aligned(*_contracted(product, terms[-1], set(output)), output)

    # An infinite sum stands if all the products that have an infinite factor agree in sign.
    def over_infinite(factor: Any) -> Any:
        whole = [(traced(factor(a), np.float64), own) for a, own in terms]
        finite = [(x * np.isfinite(a), own) for (x, own), (a, _) in zip(whole, terms, strict=True)]
        return _in_pairs(whole, output) - _in_pairs(finite, output)

    result = _in_pairs(terms, output)
    if result.dtype.kind == "c":
        return result
    return np.where(abs(over_infinite(np.sign)) < over_infinite(np.ones_like), np.nan, result)


def _is_product(terms: list[Term], output: Labels) -> bool:
    """Whether two terms share every label that is summed, as in a matrix product."""
    return set(terms[0][1]) ^ set(terms[1][1]) <= set(output)


def _labels(text: str, rank: int) -> Labels:
    """The axes of an ellipsis are numbered from its right."""
    before, dots, after = text.partition("...")
    return [*before, *range(len(before) + len(after) - rank if dots else 0, 0), *after]


def _without_repeats(array: Any, labels: Labels) -> Term:
    distinct = list(dict.fromkeys(labels))
    if len(distinct) == len(labels):
        return array, labels
    numbers = [distinct.index(label) for label in labels]
    return array.moved(lambda p: np.einsum(p, numbers, list(range(len(distinct))))), distinct


def _summed(array: Any, labels: Labels, needed: Any) -> Term:
    axes = tuple(i for i, label in enumerate(labels) if label not in needed)
    kept = [label for label in labels if label in needed]
    return array.sum(axes, array.dtype) if axes else array, kept


def _contracted(first: Term, second: Term, needed: set[Hashable]) -> Term:
    """The product of two terms, summed over the labels that are not needed."""
    (a, left), (b, right) = first, second
    inner = [label for label in dict.fromkeys(left + right) if label not in needed]
    batch = [label for label in left if label in right and label in needed]
    rows = [label for label in left if label not in right and label in needed]
    columns = [label for label in right if label not in left and label in needed]
    order = [*batch, *rows, *columns, *inner]
    a, b = _aligned(a, left, order), _aligned(b, right, order)
    if not inner:
        # NumPy adds each product to +0, which turns a negative zero positive.
        return a * b + 0 if a.dtype.kind in "fc" else a * b, order
    lengths = dict(zip(order, broadcast(a, b)[0].shape, strict=True))

    def grouped(array: Any, *groups: Labels) -> Any:
        own = {label for group in groups for label in group}
        array = stretched(array, tuple(lengths[x] if x in own else 1 for x in order))
        return array.reshape([math.prod(lengths[x] for x in group) for group in groups])

    product = grouped(a, batch, rows, inner) @ grouped(b, batch, columns, inner).mT
    kept = order[: -len(inner)]
    return product.reshape([lengths[label] for label in kept]), kept


def _aligned(array: Any, labels: Labels, order: Sequence[Hashable]) -> Any:
    moved = array.transpose([labels.index(label) for label in order if label in labels])
    return moved.reshape([array.shape[labels.index(x)] if x in labels else 1 for x in order])
