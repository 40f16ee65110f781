"""Runs an algorithm of a test's own on the `simd` engine."""

import uuid
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from distlin._core.kernel import LanesSpec
from distlin._engines.lanes.cpu.launch import launch


@dataclass(frozen=True)
class Unnamed:
    """The cache finds its code by the IR alone, so an edited test never meets a stale kernel."""

    function: Any
    digest: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __call__(self, *tiles):
        return self.function(*tiles)


def run_on_lanes(algorithm, inputs, core=()):
    """One output for each row of the inputs. NaN and inf pass through."""
    spec = LanesSpec(Unnamed(algorithm), reads=("none",) * len(inputs), unchecked=(0,))
    count = len(inputs[0])
    output, status = np.empty((1, count, *core), inputs[0].dtype), np.zeros((1, count), np.uint8)
    launch(spec, (), [np.ascontiguousarray(array)[None] for array in inputs], [output], status)
    return output[0]
