"""Mistakes that the language must refuse, and memory that it must share out correctly."""

import itertools

import numpy as np
import pytest

from distlin._engines.lanes.language.complexes import Complex
from distlin._engines.lanes.language.control import Loop, loop, when
from distlin._engines.lanes.language.tile import Tile, filled
from distlin._engines.lanes.language.writer import current
from distlin._engines.lanes.lowering.sorting import network
from tests.simd.kernels import run_on_lanes

ROWS = np.random.default_rng(0).normal(size=(19, 200))


def plus(tile, number):
    return filled(tile.rows, 1, lambda i, j: tile[i] + number)


@pytest.mark.parametrize(
    "condition", [lambda i, x: i == 0, lambda i, x: i != 0, lambda i, x: i, lambda i, x: x > 0]
)
def test_python_cannot_branch_on_what_only_the_kernel_knows(condition):
    def algorithm(x):
        for i in loop(0, x.rows):
            if condition(i, x[i]):
                x[i] = 0
        return x

    with pytest.raises(TypeError, match="use where or when"):
        run_on_lanes(algorithm, [ROWS], (200,))


@pytest.mark.parametrize("n", [3, 200])
def test_a_position_compares_alike_whether_or_not_its_loop_is_written_out(n):
    def algorithm(x):
        for i in loop(0, n):
            with when(i == 1):
                x[i] = 0
        return x

    found = run_on_lanes(algorithm, [ROWS[:, :n]], (n,))
    np.testing.assert_array_equal(found, np.where(np.arange(n) == 1, 0, ROWS[:, :n]))


def test_scratch_does_not_grow_with_the_number_of_steps():
    sizes = []

    def algorithm(x):
        for _ in range(10):
            x = plus(x, 1)
            sizes.append(current().scratch.finish())
        return x

    np.testing.assert_allclose(run_on_lanes(algorithm, [ROWS], (200,)), ROWS + 10)
    assert sizes[1] == sizes[-1] > 0


def test_a_view_keeps_its_memory_while_it_is_used():
    def algorithm(x):
        pairs = filled(100, 1, lambda i, j: Complex(x[2 * i], x[2 * i + 1]), np.dtype(complex))
        view = Tile.over(pairs.buffer.parts(), 200, 1)
        del pairs
        twice = plus(plus(x, 1), 1)
        return filled(200, 1, lambda i, j: view[i] * twice[i])

    np.testing.assert_allclose(run_on_lanes(algorithm, [ROWS], (200,)), ROWS * (ROWS + 2))


def test_what_a_loop_reads_lasts_until_the_loop_ends():
    def algorithm(x):
        ones = filled(x.rows, 1, lambda i, j: 1)
        for _ in Loop(0, 3):
            for i in loop(0, x.rows):
                x[i] += ones[i]
            doubled = filled(x.rows, 1, lambda i, j: 2 * x[i])
            for i in loop(0, x.rows):
                x[i] = doubled[i]
        return x

    np.testing.assert_allclose(run_on_lanes(algorithm, [ROWS], (200,)), 8 * ROWS + 14)


@pytest.mark.parametrize("n", [*range(1, 14), 60, 257])
def test_the_network_sorts(n):
    """A network that sorts every row of zeros and ones sorts every row."""
    if n < 14:
        rows = np.array(list(itertools.product([0, 1], repeat=n)))
    else:
        rows = np.random.default_rng(n).normal(size=(300, n))
    columns = rows.T.copy()
    for i, j in network(n):
        columns[[i, j]] = np.sort(columns[[i, j]], axis=0)
    np.testing.assert_array_equal(columns.T, np.sort(rows))
    assert len(network(n)) <= n * np.log2(2 * n) ** 2 / 4
