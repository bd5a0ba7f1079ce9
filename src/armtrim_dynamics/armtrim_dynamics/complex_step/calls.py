"""Above autograd: what it takes for a constant stays one, and nothing slips out to NumPy."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from armtrim_dynamics.complex_step.kernels import NUMBER_ADVICE, Kernels
from armtrim_dynamics.complex_step.parts import refusal, storage_of
from armtrim_dynamics.complex_step.rewrites import REWRITES

_EXITS = {"numpy", "tolist", "__array__", "__dlpack__", "data_ptr", "__reduce_ex__", "__deepcopy__"}
_TEXT = {"__repr__", "__format__"}


class Calls(TorchFunctionMode):
    def __init__(self, kernels: Kernels) -> None:
        super().__init__()
        self._kernels = kernels

    def __torch_function__(
        self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        kernels, kwargs, name = self._kernels, kwargs or {}, getattr(func, "__name__", "")
        perturbed = bool(args) and kernels.parts.has(args[0])
        # An autograd.Function computes with gradients off, and its results are no constants.
        inside = kernels.backward or not (
            torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled()
        )
        frozen = not (inside or torch.is_grad_enabled())
        if perturbed and name in _EXITS and not frozen:
            raise refusal(f"'{name.strip('_')}'", NUMBER_ADVICE)
        if func in REWRITES and not (frozen or "out" in kwargs):
            given = [x for x in (*args, *kwargs.values()) if isinstance(x, Tensor)]
            if any(kernels.parts.has(x) or storage_of(x) is None for x in given):
                func = REWRITES[func]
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
        if any(isinstance(x, Tensor) and storage_of(x) is storage_of(result) for x in args):
            self._kernels.detached.add(constant.untyped_storage())
        return constant
