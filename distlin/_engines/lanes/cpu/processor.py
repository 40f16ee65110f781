"""The processor that kernels are compiled for."""

import os
from dataclasses import dataclass
from functools import cache
from typing import Any

from llvmlite import binding


@dataclass(frozen=True)
class Processor:
    """As LLVM names it. `features` is a list such as "+avx,-sse4a"."""

    triple: str
    name: str
    features: str

    @property
    def vector_bytes(self) -> int:
        features = self.features.split(",")
        return 64 if "+avx512f" in features else 32 if "+avx" in features else 16

    def machine(self) -> Any:
        target = binding.Target.from_triple(self.triple)
        return target.create_target_machine(self.name, self.features, opt=3, jit=True)

    def emit(self, module: Any) -> bytes:
        return bytes(self.machine().emit_object(module))

    def load(self, code: bytes) -> Any:
        """An LLVM engine that holds the code, which stays in memory as long as the engine does."""
        engine = binding.create_mcjit_compiler(binding.parse_assembly(""), self.machine())
        engine.add_object_file(binding.ObjectFileRef.from_data(code))
        engine.finalize_object()
        return engine


@cache
def host() -> Processor:
    """This processor, unless the environment names another, as tests and benchmarks do."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    name = os.environ.get("DISTLIN_CPU_NAME") or binding.get_host_cpu_name()
    usual = "" if name == "generic" else binding.get_host_cpu_features().flatten()
    return Processor(
        binding.get_process_triple(), name, os.environ.get("DISTLIN_CPU_FEATURES", usual)
    )
