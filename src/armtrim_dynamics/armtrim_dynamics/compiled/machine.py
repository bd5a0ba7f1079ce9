"""Turns LLVM IR into a function for this processor, by way of a cache on disk."""

import contextlib
import ctypes
import functools
import os
import threading

from llvmlite import binding as llvm

from armtrim.files import cached

COMPILING = threading.Lock()
# A child would inherit the lock, and LLVM's state, from a thread that it does not have.
os.register_at_fork(
    before=COMPILING.acquire, after_in_parent=COMPILING.release, after_in_child=COMPILING.release
)


@functools.cache
def _processor() -> tuple[str, str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = ""
    with contextlib.suppress(RuntimeError):  # LLVM cannot list them on every system
        features = llvm.get_host_cpu_features().flatten()
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), features


def processor_name() -> str:
    return _processor()[1]


def vector_bits() -> int:
    features = _processor()[2].split(",")
    return 512 if "+avx512f" in features else 256 if "+avx" in features else 128


class Function:
    """`call(first, stop, *addresses)` runs the module's kernel, without the interpreter's lock.
    Hold `COMPILING` to make one."""

    def __init__(self, module: str, arrays: int) -> None:
        triple, name, features = _processor()
        target = llvm.Target.from_triple(triple)
        machine = target.create_target_machine(name, features, opt=2, jit=True)
        code = _object_code(module, machine)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        address = self._engine.get_function_address("kernel")
        signature = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 2, *[ctypes.c_void_p] * arrays)
        self.call = signature(address)


def _object_code(module: str, machine: llvm.TargetMachine) -> bytes:
    def compiled() -> bytes:
        parsed = llvm.parse_assembly(module)
        parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
        return machine.emit_object(parsed)

    return cached("kernel", repr((llvm.llvm_version_info, _processor(), module)).encode(), compiled)
