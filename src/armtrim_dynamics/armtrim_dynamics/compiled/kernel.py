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
from armtrim_dynamics.compiled.machine import COMPILING, Function, vector_bits
from armtrim_dynamics.diagnostics import has_values
from armtrim_dynamics.tree import Tree

Tensors = Sequence[Tensor | None]
_ORDINARY = (Tensor, torch.nn.Parameter)
_SCALARS = {torch.float32: "float", torch.float64: "double"}
_OPERATIONS_PER_THREAD = 4_000_000  # less work than this does not repay waking a thread
_ALGORITHMS: dict[str, Callable[..., Symbols]] = {
    "poses": kinematics.poses,
    "jacobians": kinematics.jacobians,
    "inverse": algorithms.inverse,
    "forward": algorithms.forward,
    "mass_matrix": algorithms.mass_matrix,
    "regressor": algorithms.regressor,
}


class Compiled:
    """The first call of each kind sets the shapes of a row, so its caller must check them."""

    def __init__(self, tree: Tree, twin: object) -> None:
        self._tree, self._twin = tree, twin
        self._programs: dict[tuple, _Program] = {}

    def __reduce__(self) -> tuple:
        return Compiled, (self._tree, self._twin)  # machine code stays in its process

    def run(self, name: str, tensors: Any, options: dict[str, Any]) -> Tensor:
        count = tensors[0].shape[0]
        shared = [None if x is None else x.shape[0] != count for x in tensors]
        key = (name, tensors[0].dtype, *shared, *options.values())
        if (program := self._programs.get(key)) is None:
            algorithm = functools.partial(_ALGORITHMS[name], self._tree, **options)
            twin = functools.partial(getattr(self._twin, name), **options)
            with COMPILING:
                if key not in self._programs:
                    self._programs[key] = _Program(algorithm, twin, tensors)
            program = self._programs[key]
        if torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors):
            return _Differentiable.apply(program, *tensors)
        return program.value(tensors)[0]


class _Kernel:
    def __init__(self, inputs: list[Layout], outputs: list[Symbols], dtype: torch.dtype) -> None:
        module = emit(inputs, outputs, _SCALARS[dtype], vector_bits() // (8 * dtype.itemsize))
        self._function = Function(module, len(inputs) + len(outputs))
        self._layouts, self._dtype = inputs, dtype
        self._shapes = [output.shape for output in outputs]
        self.operations = len(needed_for(x for output in outputs for x in output.flat))

    def __call__(self, tensors: Tensors) -> list[Tensor]:
        inputs = [x.resolve_neg().contiguous() for x in tensors if x is not None]
        count, call = inputs[0].shape[0], self._function.call
        self._require_readable(inputs, count)
        outputs = [inputs[0].new_empty((count, *shape)) for shape in self._shapes]
        addresses = [x.data_ptr() for x in inputs + outputs]
        threads = min(torch.get_num_threads(), count * self.operations // _OPERATIONS_PER_THREAD)
        if threads < 2:
            call(0, count, *addresses)
            return outputs

        def work(part: int, alive: object = (inputs, outputs)) -> None:
            """Holds the tensors, which an interrupted caller would free under it."""
            call(count * part // threads, count * (part + 1) // threads, *addresses)

        others = [_pool(os.getpid()).submit(work, part) for part in range(1, threads)]
        work(0)
        wait(others)
        return outputs

    def _require_readable(self, inputs: list[Tensor], count: int) -> None:
        """Tensors can change after the public checks, as saved ones do when `.data` is set."""
        for x, layout in zip(inputs, self._layouts, strict=True):
            size = layout.size if layout.shared else layout.size * count
            if x.dtype != self._dtype or x.numel() != size or not x.is_cpu:
                raise InputError(
                    f"a tensor became {x.dtype}, of shape {tuple(x.shape)}, on {x.device}; "
                    "its type, shape and device must stay the same until the backward pass"
                )


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, because threads do not survive a fork."""
    return ThreadPoolExecutor(os.cpu_count(), "armtrim_dynamics")


class _Program:
    """One algorithm for one pattern of arguments, and its adjoints as they come to be needed."""

    def __init__(self, algorithm: Callable, twin: Callable, tensors: Any) -> None:
        self.twin, self._dtype, self._graph = twin, tensors[0].dtype, Graph()
        self._layouts: list[Layout] = []
        self._inputs: list[Any] = [None] * len(tensors)
        for index, x in enumerate(tensors):
            if x is not None:
                self._inputs[index] = symbols = self._graph.input(len(self._layouts), x.shape[1:])
                self._layouts.append(Layout(symbols.size, shared=len(x) != len(tensors[0])))
        with np.errstate(all="ignore"):  # a massless link divides by zero, and is reported later
            self._output = algorithm(*self._inputs)
        self.value = _Kernel(self._layouts, [self._output], self._dtype)
        self._adjoints: dict[tuple[int, ...], _Kernel] = {}

    def adjoint(self, wanted: tuple[int, ...]) -> _Kernel:
        """Takes the inputs and then the output's gradient. It repeats the forward work, which
        costs less than storing that would."""
        if wanted not in self._adjoints:
            with COMPILING:  # the adjoints all record in one graph
                if wanted not in self._adjoints:
                    self._adjoints[wanted] = self._differentiate(wanted)
        return self._adjoints[wanted]

    def _differentiate(self, wanted: tuple[int, ...]) -> _Kernel:
        weights = self._graph.input(len(self._layouts), self._output.shape)
        gradients = adjoint(self._output, weights, [self._inputs[index] for index in wanted])
        return _Kernel([*self._layouts, Layout(weights.size)], gradients, self._dtype)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, program: _Program, *tensors: Tensor | None) -> Tensor:
        context.program = program
        context.save_for_backward(*tensors)
        return program.value(tensors)[0]

    @staticmethod
    def backward(context: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
        tensors, program = context.saved_tensors, context.program
        wanted = tuple(i for i, needed in enumerate(context.needs_input_grad[1:]) if needed)
        if torch.is_grad_enabled() or not can_run([*tensors, weights]):
            gradients = _through_twin(program.twin, tensors, wanted, weights)
        else:
            # Autograd itself sums the rows of an input that the samples share.
            rows = zip(wanted, program.adjoint(wanted)([*tensors, weights]), strict=True)
            gradients = [x.view(len(x), *tensors[index].shape[1:]) for index, x in rows]
        return None, *map(dict(zip(wanted, gradients, strict=True)).get, range(len(tensors)))


def _through_twin(twin: Callable, tensors: Any, wanted: tuple[int, ...], weights: Tensor) -> Any:
    """For a gradient that is to be differentiated again, or that is batched by vmap."""
    again = torch.is_grad_enabled()
    with torch.enable_grad():
        # Fresh views keep the arguments apart when one was computed from another.
        views: Any = [None if x is None else x.view_as(x) for x in tensors]
        output, inputs = twin(*views), [views[index] for index in wanted]
    return torch.autograd.grad(output, inputs, weights, create_graph=again, allow_unused=True)


def can_run(tensors: Tensors) -> bool:
    """Whether a kernel may read these, with no tracer or transform that would miss its work."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    if torch._C._len_torch_dispatch_stack():  # as under make_fx
        return False
    if torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0:
        return False
    return all(x is None or (type(x) in _ORDINARY and x.is_cpu and has_values(x)) for x in tensors)
