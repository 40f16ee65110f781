"""From LLVM IR to a target's code, by way of the disk cache."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from llvmlite import binding

from distlin._engines import cache

# These compile in a fifth of the time of LLVM's whole pipeline, and give code up to a tenth slower.
_QUICK_PASSES = "sroa aggressive_dce instruction_combine sroa simplify_cfg loop_rotate"


class Target(Protocol):
    """What code is compiled for. Its `repr` tells it from any other."""

    @property
    def triple(self) -> str: ...

    def machine(self) -> Any: ...

    def emit(self, module: Any) -> bytes: ...


def compiled(key: str, write_ir: Callable[[], str], target: Target, quickly: bool = False) -> bytes:
    """Compiles `write_ir()`. That IR must depend only on `key` and on distlin's source.

    The code is kept under a digest of the IR. The key leads to that digest, which saves writing
    the IR again, and an edit to the source that leaves the IR alone costs no compile.
    """
    toolchain = f"{target} {binding.llvm_version_info} {_QUICK_PASSES if quickly else 'O3'}"
    key = f"{key} {toolchain} {_source_digest()}"
    if (digest := cache.load(key)) and (code := cache.load(digest.decode())):
        return code
    text = write_ir()
    digest = hashlib.sha256(f"{toolchain} {text}".encode()).hexdigest().encode()
    if not (code := cache.load(digest.decode())):
        code = target.emit(optimised(text, target, quickly))
        cache.save(digest.decode(), code)
    cache.save(key, digest)
    return code


def optimised(text: str, target: Target, quickly: bool = False) -> Any:
    machine = target.machine()
    module = binding.parse_assembly(text, binding.create_context())
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    tuning = binding.create_pipeline_tuning_options(speed_level=3)
    # The IR is vector code already, and its loops are written out as far as pays.
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False
    passes = binding.create_pass_builder(machine, tuning)
    manager = binding.create_new_module_pass_manager() if quickly else passes.getModulePassManager()
    for name in _QUICK_PASSES.split() if quickly else ():
        getattr(manager, f"add_{name}_pass")()
    manager.run(module, passes)
    return module


def _source_digest() -> str:
    package = Path(__file__).parents[2]
    parts = "_core", "_engines/lanes", "_ops"  # A traced program brings its own digest.
    return " ".join(cache.source_digest(package / part) for part in parts)
