"""Each other library's fastest batched form of the main operations."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
import torch

from common.problems import PROBLEMS

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", "cpu")


@dataclass(frozen=True)
class Library:
    """`convert` makes the library's own array from NumPy's, and is not timed."""

    version: str
    functions: dict[str, Callable]
    convert: Callable = np.asarray


def _unchecked(function, **options):
    return lambda *inputs: function(*inputs, check_finite=False, **options)


def _banded(sub, diag, sup, b):
    """One long system, which the zero padding splits, takes one call of LAPACK."""
    gtsv = scipy.linalg.get_lapack_funcs("gtsv", [diag])
    return gtsv(sub.ravel()[1:], diag.ravel(), sup.ravel()[:-1], b.ravel())[3].reshape(b.shape)


def _jitted(functions):
    def waiting(compiled):
        return lambda *inputs: jax.block_until_ready(compiled(*inputs))

    return {name: waiting(jax.jit(function)) for name, function in functions.items()}


def _jax_fit(a, b):
    q, r = jnp.linalg.qr(a)
    return jax.scipy.linalg.solve_triangular(r, q.mT.conj() @ b)


_SHARED_NAMES = ("cholesky", "det", "inv", "solve", "qr", "eigh", "svd")

PEERS = {
    "NumPy": Library(np.__version__, {name: p.numpy for name, p in PROBLEMS.items() if p.numpy}),
    "SciPy": Library(
        scipy.__version__,
        {
            **{name: _unchecked(getattr(scipy.linalg, name)) for name in _SHARED_NAMES},
            "cholesky": _unchecked(scipy.linalg.cholesky, lower=True),
            "eigh": _unchecked(scipy.linalg.eigh, driver="evd"),
            "inv": _unchecked(scipy.linalg.inv, assume_a="general"),
            "solve": _unchecked(scipy.linalg.solve, assume_a="general"),
            "solve_triangular": _unchecked(scipy.linalg.solve, assume_a="lower triangular"),
            "lstsq": lambda a, b: _unchecked(scipy.linalg.lstsq, lapack_driver="gelsy")(a, b)[0],
            "lu": _unchecked(scipy.linalg.lu_factor),
            "solve_tridiagonal": _banded,
        },
    ),
    "PyTorch": Library(
        torch.__version__,
        {
            **{name: getattr(torch.linalg, name) for name in _SHARED_NAMES},
            "solve_triangular": lambda a, b: torch.linalg.solve_triangular(a, b, upper=False),
            "lstsq": lambda a, b: torch.linalg.lstsq(a, b, driver="gels").solution,
            "lu": torch.linalg.lu_factor,
        },
        torch.from_numpy,
    ),
    "JAX": Library(
        jax.__version__,
        _jitted(
            {
                **{name: getattr(jnp.linalg, name) for name in _SHARED_NAMES},
                "cholesky": lambda a: jnp.linalg.cholesky(a, symmetrize_input=False),
                "eigh": lambda a: jnp.linalg.eigh(a, symmetrize_input=False),
                "solve_triangular": lambda a, b: jax.scipy.linalg.solve_triangular(
                    a, b, lower=True
                ),
                "lstsq": _jax_fit,
                "lu": lambda a: jax.lax.linalg.lu(a)[:2],
                "solve_tridiagonal": jax.lax.linalg.tridiagonal_solve,
            }
        ),
        lambda array: jax.block_until_ready(jnp.asarray(array)),
    ),
}
