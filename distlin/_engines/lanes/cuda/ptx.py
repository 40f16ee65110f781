"""From a call's arrays to the kernel's PTX and its arguments. Nothing here needs a GPU."""

from dataclasses import dataclass, replace
from typing import Any

from llvmlite import binding

from distlin._core.operation import Arrays
from distlin._engines.batches import merged
from distlin._engines.lanes import compiling
from distlin._engines.lanes.cuda.kernel import write_kernel
from distlin._engines.lanes.kernel import Variant


@dataclass(frozen=True)
class _Gpu:
    """The driver compiles this PTX for any GPU from Turing on, the oldest that CUDA 13 takes."""

    triple: str = "nvptx64-nvidia-cuda"
    name: str = "sm_75"

    def machine(self) -> Any:
        binding.initialize_all_targets()
        binding.initialize_all_asmprinters()
        return binding.Target.from_triple(self.triple).create_target_machine(self.name, opt=3)

    def emit(self, module: Any) -> bytes:
        return str(self.machine().emit_assembly(module)).encode()


def specialise(
    variant: Variant, inputs: Arrays, batch: tuple[int, ...]
) -> tuple[Variant, list[int], list[int]]:
    """The variant with its layouts, the batch in the fewest axes, and the kernel's strides."""
    strided = [array for array in inputs if not array.flags.c_contiguous]
    given = [(n, tuple(a.strides[i] for a in strided)) for i, n in enumerate(batch) if n > 1]
    axes = merged(given) or [(1, (0,) * len(strided))]
    strides = [
        stride
        for k, array in enumerate(strided)
        for stride in (*(steps[k] for _, steps in axes), *array.strides[len(batch) :])
    ]
    layouts = tuple("packed" if array.flags.c_contiguous else "strided" for array in inputs)
    return replace(variant, layouts=layouts), [n for n, _ in axes], strides


def generated_code(variant: Variant, inputs: Arrays) -> str:
    """The PTX that would run on such inputs, which have two batch axes."""
    variant, batch, _ = specialise(variant, inputs, inputs[0].shape[:2])
    return compile_ptx(variant, len(batch)).decode()


def compile_ptx(variant: Variant, batch_rank: int) -> bytes:
    key = f"{variant.key} {batch_rank}"
    return compiling.compiled(key, lambda: write_kernel(variant, batch_rank), _Gpu())
