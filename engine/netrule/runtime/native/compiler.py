"""Turn kernels into machine code, each variant once per process. Nothing is written to disk."""

import threading
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any, NamedTuple

from netrule.runtime.native.code import Code
from netrule.runtime.native.processor import Processor, host

_lock = threading.Lock()


class Kernel(NamedTuple):
    address: int
    fields: tuple[str, ...]


def compiled(write: Callable[..., None], *variant: Hashable) -> Kernel:
    """Return the kernel that `write(code, *variant)` writes."""
    with _lock:
        return _compiled(write, variant, host())


@cache
def _compiled(
    write: Callable[..., None], variant: tuple[Hashable, ...], processor: Processor
) -> Kernel:
    from llvmlite import binding as llvm

    code, name = Code(processor), f"{write.__name__}_{_compiled.cache_info().misses}"
    write(code, *variant)
    machine, engine = _engine()
    module = llvm.parse_assembly(code.text(name))
    module.verify()
    # The kernels are written as they should run, so they need only their variables in registers.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    engine.add_module(module)
    engine.finalize_object()
    return Kernel(engine.get_function_address(name), tuple(code.fields))


@cache
def _engine() -> tuple[Any, Any]:
    from llvmlite import binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(
        llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), opt=1, jit=True
    )
    return machine, llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
