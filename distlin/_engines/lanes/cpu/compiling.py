"""From LLVM IR to machine code in this process, by way of the disk cache."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from llvmlite import binding

from distlin._engines import cache
from distlin._engines.lanes.cpu.processor import Processor


def object_code(key: str, write_ir: Callable[[], str], processor: Processor) -> bytes:
    """The compiled form of `write_ir()`, whose text `key` and distlin's source must settle.

    Object code is kept under a digest of the IR. The key leads to that digest, which saves writing
    the IR again, and an edit to the source that leaves the IR alone costs no compile.
    """
    target = f"{processor} {binding.llvm_version_info}"
    key = f"{key} {target} {_source_digest()}"
    if (digest := cache.load(key)) and (code := cache.load(digest.decode())):
        return code
    text = write_ir()
    digest = hashlib.sha256(f"{target} {text}".encode()).hexdigest().encode()
    if not (code := cache.load(digest.decode())):
        code = processor.machine().emit_object(optimised(text, processor))
        cache.save(digest.decode(), code)
    cache.save(key, digest)
    return code


def optimised(text: str, processor: Processor) -> Any:
    machine = processor.machine()
    module = binding.parse_assembly(text, binding.create_context())
    module.triple, module.data_layout = processor.triple, str(machine.target_data)
    tuning = binding.create_pipeline_tuning_options(speed_level=3)
    # The IR is vector code already, and its loops are written out as far as pays.
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False
    passes = binding.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return module


def load(code: bytes, processor: Processor) -> Any:
    """An LLVM engine that holds the code, which stays in memory for as long as the engine does."""
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), processor.machine())
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


def _source_digest() -> str:
    package = Path(__file__).parents[3]
    return " ".join(cache.source_digest(package / part) for part in ("_core", "_engines/lanes"))
