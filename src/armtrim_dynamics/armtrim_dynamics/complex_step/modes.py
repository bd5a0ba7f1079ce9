"""The two PyTorch modes that carry a complex step through a program.

`DispatchMode` works below autograd, and gives each operation's results their imaginary parts.
`FunctionMode` works above autograd. It keeps constant what autograd takes for a constant, and lets
no perturbed value leave PyTorch. `linear_map` is the one way through code outside PyTorch.
"""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor, UntypedStorage
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode
from torch.utils._pytree import tree_map_only

from armtrim_dynamics.complex_step.parts import ImaginaryParts, storage_of, unperturbed, unsupported
from armtrim_dynamics.complex_step.rewrites import REWRITES
from armtrim_dynamics.complex_step.rules import Call
from armtrim_dynamics.complex_step.table import ARITHMETIC, CONSTANT, DECOMPOSED, RULES, name_of

Operator = Callable[[np.ndarray], np.ndarray]

# These methods take a tensor's values out of PyTorch.
_EXPORTS = {
    "numpy",
    "tolist",
    "__array__",
    "__dlpack__",
    "data_ptr",
    "__reduce_ex__",
    "__deepcopy__",
}
_PRINTING = {"__repr__", "__format__"}
_NOT_A_TENSOR = (
    "a Python number or a NumPy array carries no derivative; keep it a tensor, or detach() it "
    "first if it is meant as a constant"
)
_UNSEEN_WRITE = "it changes a differentiated tensor in place, out of autograd's sight"
_NOT_REAL_AND_DENSE = "the loss itself must stay real and dense"


class DispatchMode(TorchDispatchMode):
    """Sees each operation as PyTorch runs it, and computes the imaginary parts of its results.

    Attributes:
        parts: The imaginary parts.
        paused: Whether results are constants, as under `no_grad`.
        in_backward: Whether the loss is complete, and its gradient is being taken.
        detached: Copies that stand in for detached views, and so must not be written to.
        first_anomaly: With `detect_anomaly`, the first operation whose result is not finite.
    """

    def __init__(self, parts: ImaginaryParts, detect_anomaly: bool) -> None:
        super().__init__()
        self.parts = parts
        self.paused = False
        self.in_backward = False
        self.detached: WeakSet[UntypedStorage] = WeakSet()
        self.first_anomaly: str | None = None
        self._detect_anomaly = detect_anomaly
        self._included_keys = torch._C._dispatch_tls_local_include_set()  # noqa: SLF001
        self._excluded_keys = torch._C._dispatch_tls_local_exclude_set()  # noqa: SLF001

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Skipping it would import it, which takes seconds.

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        with torch._C.DisableTorchFunction():  # noqa: SLF001
            return self._run(func, args, kwargs or {})

    def _run(self, func: Any, args: tuple, kwargs: dict) -> Any:
        name, in_place, plain_view = _traits(func)
        if plain_view:
            return func(*args, **kwargs)
        if in_place and any(storage_of(x) in self.detached for x in _tensors(args[:1])):
            raise unsupported(name_of(func), _UNSEEN_WRITE)
        if not any(self.parts.has(x) for x in _tensors([*args, *kwargs.values()])):
            return func(*args, **kwargs)
        if self.paused:
            if in_place and self.parts.has(args[0]):
                raise unsupported(name_of(func), _UNSEEN_WRITE)
            return func(*args, **kwargs)
        if any(x.layout != torch.strided for x in _tensors(args)):
            raise unsupported(name_of(func), _NOT_REAL_AND_DENSE)
        if in_place:
            return self._run_in_place(func, args, kwargs)
        if name in DECOMPOSED:
            from torch._decomp import decomposition_table

            with self:
                return decomposition_table[func](*args, **kwargs)
        result = func(*args, **kwargs)
        self._propagate(name, Call(func, args, kwargs, result, self.parts))
        return result

    def _run_in_place(self, func: Any, args: tuple, kwargs: dict) -> Any:
        """Run an operation in place, with the imaginary part of its out-of-place form."""
        out_of_place = _out_of_place(func)
        if out_of_place is None:
            raise unsupported(name_of(func), "it has no rule in place")
        copy = self._run(out_of_place, args, kwargs)
        result = func(*args, **kwargs)
        if args[0].is_floating_point():
            with self._full_dispatch():
                self.parts.write(args[0], self.parts.of(copy))
        return result

    def _propagate(self, name: str, call: Call) -> None:
        """Store the imaginary parts of the results of an operation on perturbed arguments."""
        if isinstance(call.result, float):
            raise unsupported("'item' or float()", _NOT_A_TENSOR)
        results = list(_tensors([call.result]))
        if any(x.is_complex() or x.layout != torch.strided for x in results):
            raise unsupported(name_of(call.operation), _NOT_REAL_AND_DENSE)
        if results and self.parts.has(results[0]):  # It is a view, so it has its parts already.
            if results[0].dtype != call.args[0].dtype:
                cause = "it reads a number's bits as another type"
                raise unsupported(name_of(call.operation), cause)
            return
        real_results = [x for x in results if x.is_floating_point()]
        if name in CONSTANT or not real_results:
            return
        with contextlib.nullcontext() if name in ARITHMETIC else self._full_dispatch():
            for result, part in zip(real_results, self._apply_rule(name, call), strict=True):
                self.parts.write(result, part)

    def _apply_rule(self, name: str, call: Call) -> list[Tensor]:
        operation = call.operation
        if name not in RULES or operation.namespace != "aten":
            raise unsupported(name_of(operation), "it has no rule for a complex step")
        try:
            parts = RULES[name](call)
        except NotImplementedError:
            raise unsupported(name_of(operation), "this form of it has no derivative") from None
        except RuntimeError as error:  # The operation itself ran, so PyTorch lacks its derivative.
            cause = f"PyTorch cannot differentiate this form of it twice ({error})"
            raise unsupported(name_of(operation), cause) from None
        searching = self._detect_anomaly and self.first_anomaly is None
        if searching and not any(part.isfinite().all() for part in parts):
            self.first_anomaly = name_of(operation)
        return parts

    @contextlib.contextmanager
    def _full_dispatch(self) -> Iterator[None]:
        """Bring back autograd, vmap and the rest, which PyTorch switches off within a mode."""
        guard = torch._C._ForceDispatchKeyGuard  # noqa: SLF001
        with guard(self._included_keys, self._excluded_keys), torch.no_grad():
            yield


class FunctionMode(TorchFunctionMode):
    """Sees each call that the program makes to PyTorch, before autograd does.

    It replaces the functions in `REWRITES`, pauses the `DispatchMode` under `no_grad`, and strips
    the imaginary part from a result that autograd does not follow.
    """

    def __init__(self, dispatch: DispatchMode) -> None:
        super().__init__()
        self._dispatch = dispatch

    def __torch_function__(
        self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        dispatch = self._dispatch
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        # Autograd's own work runs with gradients off, yet its results are not constants.
        in_autograd = dispatch.in_backward or _in_autograd_function()
        no_grad = not in_autograd and not torch.is_grad_enabled()
        if name in _EXPORTS and not no_grad and args and dispatch.parts.has(args[0]):
            raise unsupported(f"'{name.strip('_')}'", _NOT_A_TENSOR)
        if func in REWRITES and not no_grad and self._needs_rewrite(args, kwargs):
            func = REWRITES[func]

        was_paused = dispatch.paused
        dispatch.paused = no_grad or name in _PRINTING
        try:
            result = func(*args, **kwargs)
            if in_autograd or not isinstance(result, Tensor | tuple | list):
                return result
            dispatch.paused = True
            if isinstance(result, Tensor):
                return self._strip_if_constant(result, args, no_grad)
            return tree_map_only(
                Tensor, lambda tensor: self._strip_if_constant(tensor, args, no_grad), result
            )
        finally:
            dispatch.paused = was_paused

    def _needs_rewrite(self, args: tuple, kwargs: dict) -> bool:
        """Return whether an argument is perturbed, or may be so within `torch.func`'s wrapper."""
        if "out" in kwargs:
            return False
        tensors = [x for x in (*args, *kwargs.values()) if isinstance(x, Tensor)]
        return any(self._dispatch.parts.has(x) or storage_of(x) is None for x in tensors)

    def _strip_if_constant(self, result: Tensor, args: tuple, no_grad: bool) -> Tensor:
        """Replace a result that autograd takes for a constant by a copy with no imaginary part."""
        if not self._dispatch.parts.has(result):
            return result
        if result.requires_grad and (not no_grad or any(result is x for x in args)):
            return result
        constant = result.detach().clone()
        if any(isinstance(x, Tensor) and storage_of(x) is storage_of(result) for x in args):
            self._dispatch.detached.add(constant.untyped_storage())
        return constant


def in_complex_step() -> bool:
    """Return whether the caller is running under a complex step."""
    return isinstance(_get_current_dispatch_mode(), DispatchMode)


def linear_map(x: Tensor, apply: Operator, transpose: Operator) -> Tensor:
    """Apply a constant linear operator from outside PyTorch, with every order of derivative.

    The operator may be a sparse factorisation, for example. Both functions take a vector, or a
    matrix of columns.
    """
    return _LinearMap.apply(x, apply, transpose)


class _LinearMap(torch.autograd.Function):
    """The operation behind `linear_map`. It maps the imaginary parts as it does the real one."""

    @staticmethod
    def forward(context: Any, x: Tensor, apply: Operator, transpose: Operator) -> Tensor:
        context.operators = (apply, transpose)
        mode = _get_current_dispatch_mode()
        if not isinstance(mode, DispatchMode):
            return torch.from_numpy(apply(x.detach().numpy()))
        with unperturbed():
            result = torch.from_numpy(apply(x.detach().numpy()))
            if mode.parts.has(x):
                columns = mode.parts.of(x).numpy().T
                mode.parts.write(result, torch.from_numpy(apply(columns).T))
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        apply, transpose = context.operators
        return linear_map(gradient, transpose, apply), None, None


class _Traits(NamedTuple):
    """What the dispatch needs to know about an operation.

    Attributes:
        name: Its name in the tables.
        in_place: Whether it writes to an argument.
        plain_view: Whether it only gives the same numbers another shape.
    """

    name: str
    in_place: bool
    plain_view: bool


@functools.cache
def _traits(operation: Any) -> _Traits:
    name = operation.overloadpacket.__name__
    schema = operation._schema  # noqa: SLF001
    is_view = operation.is_view or torch.Tag.inplace_view in operation.tags
    reinterprets = name.startswith(("resize", "set", "view_as")) or schema.overload_name == "dtype"
    return _Traits(name, schema.is_mutable, is_view and not reinterprets)


@functools.cache
def _out_of_place(operation: Any) -> Any:
    """Return the out-of-place form of an operation, or None.

    It is found by its arguments' types, because the names of the two overloads may differ.
    """
    packet = getattr(torch.ops.aten, _traits(operation).name.removesuffix("_"), None)
    if packet is None:
        return None
    for name in packet.overloads():
        overload = getattr(packet, name)
        if not _traits(overload).in_place and _signature(overload) == _signature(operation):
            return overload
    return None


def _signature(operation: Any) -> list[str]:
    return [str(argument.type) for argument in operation._schema.arguments]  # noqa: SLF001


def _in_autograd_function() -> bool:
    """Return whether the forward pass of an `autograd.Function` is running.

    Only such a pass and inference mode switch forward-mode gradients off.
    """
    forward_mode_enabled = torch._C._is_fwd_grad_enabled()  # noqa: SLF001
    return not forward_mode_enabled and not torch.is_inference_mode_enabled()


def _tensors(values: Iterable) -> Iterator[Tensor]:
    """Yield the tensors among `values`, and those in nested lists and tuples."""
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)
