"""The options of an operation: their defaults, their checks and their help."""

import numbers
import sys
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

REQUIRED: Any = ...

# Existing stores hashed these options even at their defaults, so they stay. Never add to them.
_NAMED_AT_THEIR_DEFAULTS = set(
    """adjoint compute_uv compute_v digest double fast full_matrices hermitian l2 lower min_obs
    missing mode partial_pivoting pivot proper rcond upper vector""".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Option:
    """One option. Checked values are plain JSON values, so that a job's record can hold them."""

    name: str
    kind: Literal[
        "flag", "choice", "choices", "index_type", "real", "non_negative", "count", "pair"
    ]
    default: Any
    help: str
    choices: tuple[str, ...] = ()

    def check(self, op: str, value: Any) -> Any:
        if value is REQUIRED:
            raise TypeError(f"{op}: {self.name} is required; it must be {self._needed}")
        if value is None and self.default is None:
            return None
        plain: Any = value.item() if _is_numpy_scalar(value) else value
        if self.kind == "index_type" and not isinstance(value, str):
            plain = next((name for name in self.choices if np.dtype(name) == value), value)
        problem = f"{op}: {self.name} must be {self._needed}, not {value!r}"
        if self.kind == "choices":
            items = [plain] if isinstance(plain, str) else plain
            if not isinstance(items, list | tuple | set | frozenset):
                raise TypeError(problem)
            if not all(isinstance(item, str) and item in self.choices for item in items):
                raise ValueError(problem)
            ordered = items if isinstance(items, list | tuple) else sorted(items)
            return list(dict.fromkeys(map(str, ordered)))
        if self.choices:
            if not isinstance(plain, str) or plain not in self.choices:
                raise ValueError(problem)
            return plain
        if self.kind == "pair":
            items = value.tolist() if isinstance(value, np.ndarray) else value
            if not isinstance(items, list | tuple) or len(items) != 2:
                raise TypeError(problem)
            return [self._number(item, problem) for item in items]
        if self.kind == "flag":
            if not isinstance(plain, int) or plain not in (0, 1):
                raise TypeError(problem)
            return bool(plain)
        return self._number(plain, problem)

    def identifies(self, checked: Any) -> bool:
        """Whether a job's identity names this value. A new option at its default must not."""
        is_always = self.name in _NAMED_AT_THEIR_DEFAULTS or self.default is REQUIRED
        return is_always or bool(checked != self.check("", self.default))

    def _number(self, plain: Any, problem: str) -> int | float:
        is_whole = self.kind in ("count", "pair")
        number: Any = numbers.Integral if is_whole else numbers.Real
        if isinstance(plain, bool) or not isinstance(plain, number):
            raise TypeError(problem)
        is_finite = -sys.float_info.max <= plain <= sys.float_info.max  # also for a huge integer
        if not is_finite or (self.kind != "real" and plain < 0):
            raise ValueError(problem)
        return int(plain) if is_whole else float(plain)

    @property
    def _needed(self) -> str:
        if self.kind == "choices":
            return f"any of {', '.join(map(repr, self.choices))}"
        if self.choices:
            return " or ".join(map(repr, self.choices))
        return {
            "flag": "True or False",
            "real": "a finite number",
            "non_negative": "a finite number that is not negative",
            "count": "an integer that is not negative",
            "pair": "two integers that are not negative",
        }[self.kind]


VECTOR = Option("vector", "flag", False, "read b as one vector for each matrix")


def _is_numpy_scalar(value: Any) -> bool:
    return isinstance(value, np.generic | np.ndarray) and value.ndim == 0
