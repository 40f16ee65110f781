"""The passes between tracing and lowering: what each removes, and that none changes a result."""

import pickle
import re
from functools import partial

import numpy as np
import pytest

import distlin as dl
from distlin._engines.computing import generated_code
from distlin._engines.interpreter import Interpreter
from distlin._ops.vectorize import spec
from distlin._trace import passes
from distlin._trace import program as p
from distlin._trace.tracing import trace
from distlin._trace.user_code import call_traced
from tests.vectorize.comparing import on
from tests.vectorize.expressions import inputs
from tests.vectorize.test_operation import A, B, call_of
from tests.vectorize.test_random_programs import random_program


def validate(program):
    """Each value is made once, before its uses, and a loop's operands fit its body."""
    made = set(program.inputs)
    assert len(made) == len(program.inputs)
    for step in program.all_steps:
        assert made.issuperset(step.operands)
        assert made.isdisjoint(step.results)
        made.update(step.results)
        if isinstance(loop := step.primitive, p.Scan | p.Iterate):
            validate(loop.body)
            own = p.own_inputs(loop)
            assert loop.body.inputs[own:] == step.operands[own:]
            carried = (step.operands, loop.body.inputs, loop.body.outputs, step.results)
            assert len({tuple((v.shape, v.dtype) for v in c[: loop.carried]) for c in carried}) == 1
    assert made.issuperset(program.outputs)


def interpreted(program, arrays):
    count = len(arrays[0])
    outputs = [np.zeros((1, count, *value.shape), value.dtype) for value in program.outputs]
    status = np.zeros((1, count), np.uint8)
    Interpreter(program, "lapack")([array[None] for array in arrays], outputs, status)
    return [status, *(output[status == 0] for output in outputs)]


def with_loops(a, b, v, g, k):
    def row(carry, x):
        total, unused, last = carry
        inner = dl.scan(lambda t, y: (t + y * np.exp(v[0]) * x[0], t), last, b[0])[0]
        return (total + np.stack([inner, v[1]])[1] * inner, unused + 1, x[k[0]]), x * 2

    def halve(state):
        dl.require(state[0] != 0.25)
        return (state[0] / 2, state[1] * a), state[0] < 0.1

    return dl.scan(row, (0.0, v, v[0]), a)[0][0], dl.iterate(halve, (v[0], a), max_steps=4)[0]


@pytest.mark.slow
@pytest.mark.parametrize("function", [with_loops, *(random_program(seed, 8) for seed in range(6))])
def test_each_pass_keeps_the_program_sound_and_every_bit(function):
    arrays = inputs("float64", count=9)
    program, captured = trace(
        partial(call_traced, function), [(a.shape[1:], a.dtype) for a in arrays]
    )
    arrays = [*arrays, *(np.broadcast_to(pack, (9, *pack.shape)) for pack in captured)]
    expected = interpreted(program, arrays)
    shared = tuple(range(5, len(arrays)))
    for improve in (*passes.PASSES, lambda program: passes.with_prologue(program, shared)):
        validate(program := improve(program))
        for found, wanted in zip(interpreted(program, arrays), expected, strict=True):
            np.testing.assert_array_equal(found, wanted, err_msg=improve.__name__)


def program_of(function, signature, *arrays):
    return call_of(dl.vectorize(function, signature=signature), *arrays).op.form.runnable.program


def names(steps):
    primitives = [step.primitive for step in steps]
    return [getattr(one, "ufunc", type(one)).__name__ for one in primitives]


def test_equal_steps_run_once_and_constants_are_folded():
    def function(b):
        return np.exp(b * 0.5) + np.exp(b * 0.5) * (np.ones_like(b) * 2 + 1)

    program = program_of(function, "(n)->(n)", B)
    assert names(program.steps) == ["multiply", "exp", "multiply", "add"]
    assert set(names(program.prologue)) == {"Constant"}


def test_a_product_with_zero_is_not_taken_for_zero():
    function = dl.vectorize(lambda x: x * 0, signature="()->()")
    found = function(np.array([np.inf, -1]))
    assert np.isnan(found[0])
    assert np.signbit(found[1])


def test_a_scan_neither_carries_nor_stacks_what_is_not_used():
    def function(b):
        def step(carry, pair):
            return (carry[0] + pair[0] * np.cos(b[0]), np.sin(carry[1])), np.exp(pair[1])

        return dl.scan(step, (b[0], b[1]), (b, -b))[0][0]

    program = program_of(function, "(n)->()", B)
    loop = program.steps[-1].primitive
    assert (loop.carried, loop.scanned, len(loop.body.outputs)) == (1, 1, 1)
    assert names(loop.body.steps) == ["multiply", "add"]
    assert "negative" not in names(program.steps)


def test_what_the_batch_shares_is_in_the_prologue():
    program = program_of(lambda a, b: np.exp(a) @ b, "(n,n),(n)->(n)", A[0], B)
    assert "exp" in names(program.prologue)
    assert "exp" not in names(program.steps)


def test_a_large_transpose_needs_no_table():
    program = program_of(lambda a: a.T[::-2] + a[1], "(n,n)->(m,n)", np.zeros((2, 500, 500)))
    assert len(pickle.dumps(program)) < 2000


def test_no_pass_changes_what_job_it_is(monkeypatch):
    function = dl.vectorize(lambda a, b: np.exp(a) @ b + np.exp(a)[0], signature="(n,n),(n)->(n)")
    call = call_of(function, A, B)
    monkeypatch.setattr(passes, "PASSES", ())
    spec.after_passes.cache_clear()
    unimproved = call_of(dl.vectorize(function.pyfunc, signature=function.signature), A, B)
    spec.after_passes.cache_clear()
    assert unimproved.options == call.options
    steps = [len(one.op.form.runnable.program.all_steps) for one in (call, unimproved)]
    assert steps[0] < steps[1]


def test_the_kernel_holds_each_shared_number_once():
    design = np.random.default_rng(0).normal(size=(100, 30))
    function = dl.vectorize(lambda y: np.tanh(design) @ y, signature="(n)->(m)")
    with on("simd"):
        y = design[:20]
        code = generated_code(call_of(function, y))
        np.testing.assert_allclose(function(y), y @ np.tanh(design).T, atol=1e-13)
    scratch = int(re.search(r"@scratch_bytes = .* i64 (\d+)", code)[1])
    assert design.nbytes < scratch < 3 * design.nbytes
