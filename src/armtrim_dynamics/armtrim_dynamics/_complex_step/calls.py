"""Above autograd: what it takes for a constant stays one, and nothing slips out to NumPy."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from armtrim_dynamics._complex_step.kernels import NUMBER_ADVICE, Kernels
from armtrim_dynamics._complex_step.parts import refusal

_EXITS = {"numpy", "tolist", "__array__", "__dlpack__", "data_ptr", "__reduce_ex__", "__deepcopy__"}
_TEXT = {"__repr__", "__format__"}


def _absolute(input: Tensor) -> Tensor:
    """Zero belongs to the positive branch. PyTorch gives it a flat one, which hides abs(x)^2."""
    return torch.where(input < 0, -input, input)


def _determinant(input: Tensor) -> Tensor:
    """PyTorch's derivative goes through an SVD, which has none at the identity."""
    size = input.shape[-1]
    if input.ndim < 2 or input.shape[-2] != size or not 0 < size <= 3:
        sign, logarithm = torch.linalg.slogdet(input)
        return sign.detach() * logarithm.exp()
    padded = functional.pad(input, (0, 3 - size, 0, 3 - size))
    padded = padded + torch.diag(torch.arange(3) >= size)
    first, second, third = padded.unbind(-1)
    return (first * torch.linalg.cross(second, third)).sum(-1)


def _log_sigmoid(input: Tensor) -> Tensor:
    return -functional.softplus(-input, threshold=50.0)


_REWRITTEN: dict[Any, Callable[[Tensor], Tensor]] = {
    **dict.fromkeys((torch.abs, torch.absolute, Tensor.abs, Tensor.absolute), _absolute),
    **dict.fromkeys((torch.det, torch.linalg.det, Tensor.det), _determinant),
    Tensor.__abs__: _absolute,
    functional.logsigmoid: _log_sigmoid,
}


class Calls(TorchFunctionMode):
    def __init__(self, kernels: Kernels) -> None:
        super().__init__()
        self._kernels = kernels
        self.backward = False

    def __torch_function__(
        self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        kernels, kwargs, name = self._kernels, kwargs or {}, getattr(func, "__name__", "")
        perturbed = bool(args) and kernels.parts.has(args[0])
        # An autograd.Function computes with gradients off, and its results are no constants.
        inside = self.backward or not (
            torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled()
        )
        frozen = not (inside or torch.is_grad_enabled())
        if perturbed and name in _EXITS and not frozen:
            raise refusal(f"'{name.strip('_')}'", NUMBER_ADVICE)
        if perturbed and func in _REWRITTEN and not (kwargs or frozen):
            func = _REWRITTEN[func]
        before, kernels.paused = kernels.paused, frozen or name in _TEXT
        try:
            result = func(*args, **kwargs)
            if inside or not isinstance(result, Tensor | tuple | list):
                return result
            kernels.paused = True
            if isinstance(result, Tensor):
                return self._settled(result, args, frozen)
            return tree_map_only(Tensor, lambda x: self._settled(x, args, frozen), result)
        finally:
            kernels.paused = before

    def _settled(self, result: Tensor, args: tuple, frozen: bool) -> Tensor:
        if not self._kernels.parts.has(result):
            return result
        if result.requires_grad and (not frozen or any(result is x for x in args)):
            return result
        constant = result.detach().clone()
        if any(isinstance(x, Tensor) and torch._C._is_alias_of(x, result) for x in args):
            self._kernels.detached.add(constant.untyped_storage())
        return constant
