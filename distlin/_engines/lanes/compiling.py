"""From LLVM IR to a target's code, by way of the disk cache."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from llvmlite import binding

from distlin._engines import cache


class Target(Protocol):
    """What code is compiled for. Its `repr` tells it from any other."""

    @property
    def triple(self) -> str: ...

    def machine(self) -> Any: ...

    def emit(self, module: Any) -> bytes: ...


def compiled(key: str, write_ir: Callable[[], str], target: Target, level: int = 3) -> bytes:
    """The compiled form of `write_ir()`, whose text `key` and distlin's source must settle.

    The code is kept under a digest of the IR. The key leads to that digest, which saves writing
    the IR again, and an edit to the source that leaves the IR alone costs no compile.
    """
    toolchain = f"{target} {binding.llvm_version_info} O{level}"
    key = f"{key} {toolchain} {_source_digest()}"
    if (digest := cache.load(key)) and (code := cache.load(digest.decode())):
        return code
    text = write_ir()
    digest = hashlib.sha256(f"{toolchain} {text}".encode()).hexdigest().encode()
    if not (code := cache.load(digest.decode())):
        code = target.emit(optimised(text, target, level))
        cache.save(digest.decode(), code)
    cache.save(key, digest)
    return code


def optimised(text: str, target: Target, level: int = 3) -> Any:
    machine = target.machine()
    module = binding.parse_assembly(text, binding.create_context())
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    tuning = binding.create_pipeline_tuning_options(speed_level=level)
    # The IR is vector code already, and its loops are written out as far as pays.
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False
    passes = binding.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return module


def _source_digest() -> str:
    package = Path(__file__).parents[2]
    parts = "_core", "_engines/lanes", "_ops"  # A traced program brings its own digest.
    return " ".join(cache.source_digest(package / part) for part in parts)
