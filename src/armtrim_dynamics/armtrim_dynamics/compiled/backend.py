"""Compiles an algorithm for the tensors that it is given, runs it, and joins it to autograd."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy as np
import torch
from torch import Tensor

from armtrim.errors import InputError
from armtrim_dynamics.compiled import algorithms, kinematics
from armtrim_dynamics.compiled.emit import Layout, emit
from armtrim_dynamics.compiled.graph import Graph, Symbols, adjoint, needed_for
from armtrim_dynamics.compiled.machine import COMPILE_LOCK, NativeFunction, vector_bits
from armtrim_dynamics.diagnostics import has_values
from armtrim_dynamics.torch_backend import TorchBackend
from armtrim_dynamics.tree import Tree

Tensors = Sequence[Tensor | None]
OPERATIONS_PER_THREAD = 4_000_000  # Less work than this does not repay waking a thread.
_PLAIN_TENSOR_TYPES = (Tensor, torch.nn.Parameter)
_LLVM_TYPES = {torch.float32: "float", torch.float64: "double"}
_ALGORITHMS: dict[str, Callable[..., Symbols]] = {
    "poses": kinematics.poses,
    "jacobians": kinematics.jacobians,
    "inverse": algorithms.inverse,
    "forward": algorithms.forward,
    "mass_matrix": algorithms.mass_matrix,
    "regressor": algorithms.regressor,
}


def can_run(tensors: Tensors) -> bool:
    """Return whether a kernel may read these, with no tracer or transform to miss its work."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    # A dispatch mode is active under make_fx, for example.
    if torch._C._len_torch_dispatch_stack():  # noqa: SLF001
        return False
    if torch._C._are_functorch_transforms_active():  # noqa: SLF001
        return False
    if torch.autograd.forward_ad._current_level >= 0:  # noqa: SLF001
        return False
    return all(
        type(tensor) in _PLAIN_TENSOR_TYPES and tensor.is_cpu and has_values(tensor)
        for tensor in tensors
        if tensor is not None
    )


class CompiledBackend:
    """Runs the algorithms of `TorchBackend` as kernels, each compiled at its first use.

    That first call fixes the shape of a sample, so the caller must check the shapes. `fallback`
    takes the derivatives that the kernels cannot.
    """

    def __init__(self, tree: Tree, fallback: TorchBackend) -> None:
        self._tree = tree
        self._fallback = fallback
        self._programs: dict[tuple, _Program] = {}

    def __reduce__(self) -> tuple:
        return CompiledBackend, (self._tree, self._fallback)  # Machine code stays in its process.

    def run(self, name: str, tensors: Sequence[Any], options: dict[str, Any]) -> Tensor:
        """Run the algorithm `name` on `tensors`, of which the first is q and others may be None."""
        q = tensors[0]
        count = q.shape[0]
        shared = [None if tensor is None else tensor.shape[0] != count for tensor in tensors]
        key = (name, q.dtype, *shared, *options.values())
        program = self._programs.get(key)
        if program is None:
            algorithm = functools.partial(_ALGORITHMS[name], self._tree, **options)
            fallback = functools.partial(getattr(self._fallback, name), **options)
            with COMPILE_LOCK:
                if key not in self._programs:
                    self._programs[key] = _Program(algorithm, fallback, tensors)
            program = self._programs[key]
        if torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors):
            return _ProgramFunction.apply(program, *tensors)
        return program.kernel(tensors)[0]


class Kernel:
    """The machine code for some outputs of a graph. Hold `COMPILE_LOCK` to make one."""

    def __init__(self, inputs: list[Layout], outputs: list[Symbols], dtype: torch.dtype) -> None:
        lanes = vector_bits() // (8 * dtype.itemsize)
        module = emit(inputs, outputs, _LLVM_TYPES[dtype], lanes)
        self._function = NativeFunction(module, len(inputs) + len(outputs))
        self._layouts = inputs
        self._dtype = dtype
        self._shapes = [output.shape for output in outputs]
        self._operations = len(needed_for(value for output in outputs for value in output.flat))

    def __call__(self, tensors: Tensors) -> list[Tensor]:
        """Return the outputs for a batch. A large batch is divided among threads."""
        inputs = [tensor.resolve_neg().contiguous() for tensor in tensors if tensor is not None]
        count = inputs[0].shape[0]
        self._require_readable(inputs, count)
        outputs = [inputs[0].new_empty((count, *shape)) for shape in self._shapes]
        arrays = inputs + outputs
        threads = min(torch.get_num_threads(), count * self._operations // OPERATIONS_PER_THREAD)
        if threads < 2:
            self._run_rows(0, count, arrays)
            return outputs

        bounds = [count * part // threads for part in range(threads + 1)]
        pool = _thread_pool(os.getpid())
        futures = [
            pool.submit(self._run_rows, bounds[part], bounds[part + 1], arrays)
            for part in range(1, threads)
        ]
        self._run_rows(0, bounds[1], arrays)
        wait(futures)
        return outputs

    def _run_rows(self, first: int, stop: int, arrays: list[Tensor]) -> None:
        # Each thread holds the tensors, or an interrupted caller would free them while it runs.
        addresses = [array.data_ptr() for array in arrays]
        self._function.call(first, stop, *addresses)

    def _require_readable(self, inputs: list[Tensor], count: int) -> None:
        """Refuse a tensor that changed after the public checks, as when its `.data` is set."""
        for tensor, layout in zip(inputs, self._layouts, strict=True):
            size = layout.size if layout.shared else layout.size * count
            if tensor.dtype != self._dtype or tensor.numel() != size or not tensor.is_cpu:
                raise InputError(
                    f"a tensor became {tensor.dtype}, of shape {tuple(tensor.shape)}, on "
                    f"{tensor.device}; its type, shape and device must stay the same until the "
                    "backward pass"
                )


@functools.cache
def _thread_pool(process_id: int) -> ThreadPoolExecutor:
    """Return this process's pool. Each has its own, because threads do not survive a fork."""
    return ThreadPoolExecutor(os.cpu_count(), "armtrim_dynamics")


class _Program:
    """One algorithm for one pattern of arguments, and its adjoints as they come to be needed."""

    def __init__(self, algorithm: Callable, fallback: Callable, tensors: Sequence[Any]) -> None:
        q = tensors[0]
        self.fallback = fallback
        self._dtype = q.dtype
        self._graph = Graph()
        self._layouts: list[Layout] = []
        self._inputs: list[Any] = [None] * len(tensors)
        for index, tensor in enumerate(tensors):
            if tensor is not None:
                symbols = self._graph.input(len(self._layouts), tensor.shape[1:])
                self._inputs[index] = symbols
                self._layouts.append(Layout(symbols.size, shared=len(tensor) != len(q)))
        with np.errstate(all="ignore"):  # A massless link divides by zero, and is reported later.
            self._output = algorithm(*self._inputs)
        self.kernel = Kernel(self._layouts, [self._output], self._dtype)
        self._adjoints: dict[tuple[int, ...], Kernel] = {}

    def adjoint_kernel(self, wanted: tuple[int, ...]) -> Kernel:
        """Return the kernel for the gradients of the arguments whose indices are `wanted`.

        It takes the arguments and then the output's gradient. It repeats the forward work, which
        costs less than storing that would.
        """
        if wanted not in self._adjoints:
            with COMPILE_LOCK:  # The adjoints all record in one graph.
                if wanted not in self._adjoints:
                    self._adjoints[wanted] = self._differentiate(wanted)
        return self._adjoints[wanted]

    def _differentiate(self, wanted: tuple[int, ...]) -> Kernel:
        weights = self._graph.input(len(self._layouts), self._output.shape)
        gradients = adjoint(self._output, weights, [self._inputs[index] for index in wanted])
        return Kernel([*self._layouts, Layout(weights.size)], gradients, self._dtype)


class _ProgramFunction(torch.autograd.Function):
    """A program as one operation of autograd."""

    @staticmethod
    def forward(context: Any, program: _Program, *tensors: Tensor | None) -> Tensor:
        context.program = program
        context.save_for_backward(*tensors)
        return program.kernel(tensors)[0]

    @staticmethod
    def backward(context: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
        program = context.program
        tensors = context.saved_tensors
        wanted = tuple(i for i, needed in enumerate(context.needs_input_grad[1:]) if needed)
        if torch.is_grad_enabled() or not can_run([*tensors, weights]):
            return None, *_fallback_gradients(program.fallback, tensors, wanted, weights)
        gradients: list[Tensor | None] = [None] * len(tensors)
        results = program.adjoint_kernel(wanted)([*tensors, weights])
        for index, rows in zip(wanted, results, strict=True):
            # Autograd itself sums the rows of an input that the samples share.
            gradients[index] = rows.view(len(rows), *tensors[index].shape[1:])
        return None, *gradients


def _fallback_gradients(
    fallback: Callable, tensors: Tensors, wanted: tuple[int, ...], weights: Tensor
) -> list[Tensor | None]:
    """Take the gradients in PyTorch, so that they can be differentiated again or vmapped."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Fresh views keep the arguments apart when one was computed from another.
        views: list[Any] = [None if x is None else x.view_as(x) for x in tensors]
        output = fallback(*views)
    inputs = [views[index] for index in wanted]
    found = torch.autograd.grad(
        output, inputs, weights, create_graph=create_graph, allow_unused=True
    )
    by_index = dict(zip(wanted, found, strict=True))
    return [by_index.get(index) for index in range(len(tensors))]
