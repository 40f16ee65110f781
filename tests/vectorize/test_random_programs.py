"""Programs that nobody chose: both engines and a loop over plain matrices must agree on them."""

import random

import numpy as np
import pytest

import distlin as dl
from tests.vectorize.comparing import check, on
from tests.vectorize.expressions import LINES, as_function, inputs
from tests.vectorize.generating import as_program, random_inputs, random_source

# Left out are lines whose result jumps with the last bit of an input, or that need exact inputs.
JUMPS = ("//", "%", "round", "floor", "ceil", "fix", "astype", "arg", "rank", "/ 0", "==", "!=")
SMOOTH = [
    line
    for family, lines in LINES.items()
    for line in lines
    if not any(word in line for word in (*JUMPS, "complex", "1j", "<<", "np.log(", "lu(", "outer"))
]


def random_program(seed, length):
    """Each line's result is mixed into the inputs of the next, and some matrices fail."""
    choose = random.Random(seed)
    steps = [as_function(line) for line in choose.sample(SMOOTH, length)]
    failing = choose.randrange(length)

    def stirred(result, like):
        numbers = np.nan_to_num(np.ravel(result * np.ones_like(like, shape=())), posinf=1, neginf=1)
        numbers = np.append(np.tanh(numbers / 9), 0.5)
        return like + 0.3 * numbers[np.arange(like.size) % len(numbers)].reshape(like.shape)

    def program(a, b, v, g, k):
        for position, step in enumerate(steps):
            (result,) = step(a, b, v, g, k)
            a, b, v = stirred(result, a), stirred(result, b), stirred(result, v)
            if position == failing:
                dl.require(k[0] != 0, dl.Status.TOO_FEW_OBSERVATIONS)
                v = dl.cholesky(a * np.where(k[1] == 0, -1, 1)) @ v / 3
        return a, b, v

    return program


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_views_writes_dtypes_and_loops_give_numpys_bits(seed):
    stacks = random_inputs(seed, count=5)
    source = random_source(seed, stacks, length=12)
    print(source)
    assert not check(as_program(source), *stacks, ulps=0).any()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_a_random_program_agrees_with_a_loop(seed):
    arrays = inputs("float64", count=19, seed=seed)
    arrays[-1][:3, :2] = [[1, 1], [0, 0], [1, 0]]
    statuses = check(random_program(seed, 8), *arrays, ulps=1e5)
    assert list(statuses[:3]) == [
        0,
        dl.Status.TOO_FEW_OBSERVATIONS,
        dl.Status.NOT_POSITIVE_DEFINITE,
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "engine"), [(0, "simd"), *((s, "lapack") for s in range(8))])
def test_a_matrix_has_the_same_bits_whatever_its_neighbours(seed, engine):
    arrays = inputs("float64", count=1500, seed=seed)
    function = dl.vectorize(
        random_program(seed, 8), signature="(3,3),(3,4),(3),(3,4),(3)->(3,3),(3,4),(3)"
    )
    with on(engine):
        whole = function(*arrays, return_status=True)
        for part in (slice(5, 6), slice(1400, 1403), slice(None, None, -7)):
            found = function(*(array[part] for array in arrays), return_status=True)
            for some, every in zip(found, whole, strict=True):
                np.testing.assert_array_equal(some, every[part])
