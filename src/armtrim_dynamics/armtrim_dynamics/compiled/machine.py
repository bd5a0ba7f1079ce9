"""Compiles LLVM IR into a function for this processor, by way of a cache on disk."""

import contextlib
import ctypes
import functools
import os
import threading
from typing import NamedTuple

from llvmlite import binding as llvm

from armtrim.files import cached

COMPILE_LOCK = threading.Lock()
# A child would inherit the lock, and LLVM's state, from a thread that it does not have.
os.register_at_fork(
    before=COMPILE_LOCK.acquire,
    after_in_parent=COMPILE_LOCK.release,
    after_in_child=COMPILE_LOCK.release,
)


class _Processor(NamedTuple):
    """This computer's processor, as LLVM describes it."""

    triple: str
    name: str
    features: str


@functools.cache
def _processor() -> _Processor:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = ""
    with contextlib.suppress(RuntimeError):  # LLVM cannot list them on every system.
        features = llvm.get_host_cpu_features().flatten()
    return _Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def processor_name() -> str:
    """Return LLVM's name for this processor."""
    return _processor().name


def vector_bits() -> int:
    """Return the width of this processor's vector registers."""
    features = _processor().features.split(",")
    if "+avx512f" in features:
        return 512
    if "+avx" in features:
        return 256
    return 128


class NativeFunction:
    """The machine code of an LLVM module's kernel. Hold `COMPILE_LOCK` to make one.

    `call(first, stop, *addresses)` runs it on `array_count` arrays, without the interpreter's lock.
    """

    def __init__(self, module: str, array_count: int) -> None:
        processor = _processor()
        target = llvm.Target.from_triple(processor.triple)
        machine = target.create_target_machine(processor.name, processor.features, opt=2, jit=True)
        code = object_code(module, machine)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        pointers = [ctypes.c_void_p] * array_count
        signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, *pointers)
        self.call = signature(self._engine.get_function_address("kernel"))


def object_code(module: str, machine: llvm.TargetMachine) -> bytes:
    """Return a module's object code from the cache, compiling it if it is not there."""

    def compile_module() -> bytes:
        parsed = llvm.parse_assembly(module)
        parsed.triple = machine.triple
        parsed.data_layout = str(machine.target_data)
        return machine.emit_object(parsed)

    key = repr((llvm.llvm_version_info, tuple(_processor()), module))
    return cached("kernel", key.encode(), compile_module)
