"""One row for each function: how to make good input, and what the answer must be."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import scipy.linalg

from tests.ops import references as ref
from tests.ops.matrices import FEW_RECTANGLES, FEW_SQUARES, RECTANGLES, SQUARES, TALL, WIDE, adjoint

VECTOR = {"vector": True}


@dataclass(frozen=True)
class Row:
    """What the tests need to know of one function.

    Attributes:
        make: Good inputs from a `Draw` and the options. Any mix of such inputs is good too.
        reference: The answer for one matrix.
        variants: The options to try. The first is tried on the most shapes.
        reads: From the options, the part of each input that is read, if not all of it.
        degrees: Scaling the `matrix` inputs by s scales each output by s to this power.
        matrix: The positions of the inputs that make up the matrix.
    """

    make: Callable
    reference: Callable
    variants: list = field(default_factory=lambda: [{}])
    shapes: list = field(default_factory=lambda: SQUARES)
    reads: Callable = lambda **_: ()
    degrees: tuple = ()
    matrix: tuple = (0,)


def _one(kind):
    return lambda draw, **_: [getattr(draw, kind)()]


def _system(kind):
    return lambda draw, **_: [getattr(draw, kind)(), draw.right_hand_sides()]


def _tridiagonal_system(draw, **_):
    sub, sup = (np.tanh(draw.normal(max(draw.rows - 1, 0)) / 4) for _ in range(2))
    return [sub, draw.uniform(3, 4, draw.rows), sup, draw.right_hand_sides()]


def _banded_system(draw, l_and_u, **_):
    bands = np.tanh(draw.normal(sum(l_and_u) + 1, draw.rows) / 4)
    bands[..., l_and_u[1], :] += 3
    return [bands, draw.right_hand_sides()]


def _diagonalisable(draw):
    """Its eigenvalues have real parts that stay apart. A real one has some conjugate pairs."""
    n, unitary = draw.rows, draw.unitary(draw.rows)
    blocks = draw.spaced(-1, 1.5)[..., None] * np.eye(n) + np.triu(draw.normal(n, n), 1) / (
        4 * n + 1
    )
    for k in range(0, n - 1, 3):
        if draw.is_complex:
            blocks[..., k, k] += 1j
        else:
            blocks[..., k : k + 2, k : k + 2] += [[0, 1], [-1, 0]]
    return [unitary @ blocks @ adjoint(unitary)]


def _series(draw, missing="error", **_):
    design, y = draw.general(), draw.normal(draw.rows)
    if missing == "error":
        return [design, y]
    gaps = np.arange(draw.rows) == np.floor(draw.uniform(0, 2 * draw.rows, 1))
    return [design, np.where(gaps, np.nan, y), draw.uniform(0.5, 2, draw.rows)]


def _hermitian_lower(**_):
    return ("hermitian lower",)


# Drops the smallest singular value of `Draw.general` in some matrices and not in others.
_RCOND = {"rcond": 0.55}
# test_robust.py has the other losses, whose last digits depend on when the iteration stops.
_FULL_FIT = {"missing": "omit", "loss": "squared", "extras": ("pvalue",)}
_SUBSET = {"subset_by_index": (1, 2)}

ROWS = {
    "cholesky": Row(
        _one("definite"),
        np.linalg.cholesky,
        [{}, {"upper": True}],
        reads=lambda upper=False: ("hermitian upper" if upper else "hermitian lower",),
        degrees=(0.5,),
    ),
    "cholesky_grad": Row(
        lambda draw: [draw.lower(), draw.general()],
        ref.cholesky_grad,
        reads=lambda: ("lower", "lower"),
        degrees=(-1,),
    ),
    "cholesky_solve": Row(
        _system("lower"),
        lambda l, b, **_: np.linalg.solve(l @ adjoint(l), b),
        [{}, VECTOR],
        FEW_SQUARES,
        reads=lambda **_: ("lower",),
    ),
    "det": Row(_one("general"), np.linalg.det, shapes=FEW_SQUARES),
    "slogdet": Row(_one("general"), np.linalg.slogdet),
    "inv": Row(
        _one("general"),
        lambda a, **options: ref.solve(a, np.eye(len(a)), **options),
        [{}, {"adjoint": True}],
        degrees=(-1,),
    ),
    "lu": Row(_one("general"), ref.lu),
    "solve": Row(_system("general"), ref.solve, [{}, {"adjoint": True}, VECTOR], degrees=(-1,)),
    "solve_triangular": Row(
        _system("near_identity"),
        ref.solve_triangular,
        [{}, {"lower": False}, {"adjoint": True}, {"lower": False, "adjoint": True, **VECTOR}],
        reads=lambda lower=True, **_: ("lower" if lower else "upper",),
        degrees=(-1,),
    ),
    "solve_tridiagonal": Row(
        _tridiagonal_system,
        ref.solve_tridiagonal,
        [{}, {"pivot": False, **VECTOR}],
        degrees=(-1,),
        matrix=(0, 1, 2),
    ),
    "solve_banded": Row(
        _banded_system,
        lambda ab, b, l_and_u, **_: scipy.linalg.solve_banded(l_and_u, ab, b),
        [{"l_and_u": (2, 1)}, {"l_and_u": (2, 1), **VECTOR}],
        reads=lambda **_: ("band",),
        degrees=(-1,),
    ),
    "lstsq": Row(
        _system("general"),
        ref.lstsq,
        [{}, {"l2": 0.25}, _RCOND, {"fast": True}, {"fast": True, "l2": 0.25}, VECTOR],
        RECTANGLES,
        degrees=(-1, 0, 0),
    ),
    "regress": Row(
        _series,
        ref.regress,
        [{}, {"missing": "omit", "min_obs": 3}, _FULL_FIT],
        TALL,
        degrees=(-1, -1, 0, 0, 0),
    ),
    "nnls": Row(
        lambda draw, **_: [draw.general(), draw.normal(draw.rows)],
        ref.nnls,
        [{"sum_to": None}],  # test_nnls.py has a sum, which does not scale with the data.
        shapes=TALL[:3],
        degrees=(-1, 0),
    ),
    "polar": Row(
        _one("general"),
        ref.polar,
        [{"proper": False}],  # test_polar.py has the other value, for real squares only.
        [SQUARES[0], TALL[0], WIDE[1]],
        degrees=(0, 1),
    ),
    "expm": Row(_one("general"), scipy.linalg.expm, shapes=SQUARES[:3]),
    "qr": Row(
        _one("general"), np.linalg.qr, [{}, {"mode": "complete"}], RECTANGLES, degrees=(0, 1)
    ),
    "eig": Row(_diagonalisable, ref.eig, degrees=(1, 0)),
    "eigvals": Row(_diagonalisable, lambda a: ref.eig(a)[0], shapes=SQUARES[:4], degrees=(1,)),
    "eigh": Row(_one("hermitian"), ref.eigh, [{}, _SUBSET], reads=_hermitian_lower, degrees=(1, 0)),
    "eigvalsh": Row(
        _one("hermitian"),
        scipy.linalg.eigvalsh,
        [{}, _SUBSET],
        reads=_hermitian_lower,
        degrees=(1,),
    ),
    "svd": Row(
        _one("general"), ref.svd, [{}, {"full_matrices": True}], RECTANGLES, degrees=(0, 1, 0)
    ),
    "svdvals": Row(_one("general"), np.linalg.svdvals, shapes=RECTANGLES, degrees=(1,)),
    "pinv": Row(_one("general"), np.linalg.pinv, [{}, _RCOND], FEW_RECTANGLES, degrees=(-1,)),
    "matrix_rank": Row(
        _one("general"),
        lambda a, rcond=None: np.linalg.matrix_rank(a, rtol=rcond),
        [{}, _RCOND],
        FEW_RECTANGLES,
        degrees=(0,),
    ),
    "cond": Row(_one("general"), np.linalg.cond, shapes=FEW_RECTANGLES, degrees=(0,)),
    "sqrtm": Row(
        lambda draw, hermitian=False: [draw.definite() if hermitian else draw.near_identity()],
        ref.sqrtm,
        [{"hermitian": True}, {}],
        reads=lambda hermitian=False: ("hermitian lower",) if hermitian else (),
        degrees=(0.5,),
    ),
    "powm_hermitian": Row(
        _one("definite"),
        ref.powm_hermitian,
        [{"p": -0.5}, {"p": -0.5, **_RCOND}],
        FEW_SQUARES,
        reads=_hermitian_lower,
        degrees=(-0.5,),
    ),
    "logm_hermitian": Row(
        _one("definite"),
        lambda a, **_: ref.of_eigenvalues(np.log, a),
        [{}, {"rcond": 0.01}],
        FEW_SQUARES,
        reads=_hermitian_lower,
    ),
    "expm_hermitian": Row(
        _one("hermitian"), scipy.linalg.expm, shapes=FEW_SQUARES, reads=_hermitian_lower
    ),
    "matmul": Row(
        lambda draw: [draw.general(), draw.normal(draw.columns, 2)], np.matmul, shapes=RECTANGLES
    ),
    "trace": Row(_one("general"), np.trace, shapes=FEW_RECTANGLES),
    "matrix_transpose": Row(_one("general"), np.transpose, shapes=FEW_RECTANGLES),
    "matrix_diag": Row(lambda draw: [draw.normal(draw.rows)], np.diag),
    "matrix_diag_part": Row(_one("general"), np.diagonal, shapes=FEW_RECTANGLES),
    "pack_symmetric": Row(
        _one("general"), ref.pack_symmetric, [{"order": "lower"}, {"order": "upper"}]
    ),
    "unpack_symmetric": Row(
        lambda draw, **_: [draw.normal(draw.rows * (draw.rows + 1) // 2)],
        ref.unpack_symmetric,
        [{"order": "lower"}, {"order": "upper"}],
    ),
}
