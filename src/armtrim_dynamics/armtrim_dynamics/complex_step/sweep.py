"""One forward and one backward pass, for a batch of perturbations."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.graph import disable_saved_tensors_hooks, saved_tensors_hooks
from torch.utils._python_dispatch import _get_current_dispatch_mode

from armtrim.errors import ArmtrimError, InputError
from armtrim_dynamics.complex_step.calls import Calls
from armtrim_dynamics.complex_step.kernels import Kernels
from armtrim_dynamics.complex_step.parts import ImaginaryParts, refusal, unperturbed

Loss = Callable[[Tensor], Tensor]
Operator = Callable[[np.ndarray], np.ndarray]
_HOOKS = "checkpointing and saved-tensor hooks would hide tensors from the complex step"


def is_stepping() -> bool:
    return isinstance(_get_current_dispatch_mode(), Kernels)


def scalar_of(value: object) -> Tensor:
    if not (isinstance(value, Tensor) and value.is_floating_point() and value.numel() == 1):
        found = f"{value.dtype} of shape {tuple(value.shape)}" if isinstance(value, Tensor) else ""
        raise InputError(
            f"the loss should give one real number as a tensor, not {found or type(value).__name__}"
        )
    return value.reshape(())


def sweep(loss: Loss, x: Tensor, directions: Tensor) -> Tensor:
    """Im grad loss(x + i h v) / h for each v in `directions`, (count, m)."""
    if is_stepping():
        raise refusal("another hessian", "complex steps do not nest")
    products, _ = _sweep(loss, x, directions, watching=False)
    if products.isfinite().all():
        return products
    culprit = _sweep(loss, x, directions, watching=True)[1]
    where = f"; the first operation without a finite one is {culprit}" * bool(culprit)
    raise ArmtrimError(f"the loss has no finite second derivative at this point{where}")


def _sweep(loss: Loss, x: Tensor, directions: Tensor, watching: bool) -> tuple[Tensor, str]:
    with torch.inference_mode(False), torch.enable_grad(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There is a performance drop")
        parts, point = ImaginaryParts(len(directions)), x.detach().clone().requires_grad_()
        parts.write(point, directions.detach().clone())
        kernels = Kernels(parts, watching)
        with kernels, Calls(kernels):
            value = _forward(loss, point)
            kernels.backward = True
            gradient = _backward(value, point) if value.requires_grad else None
        if not value.isfinite():
            raise ArmtrimError(f"the loss is {value.item()} at this point")
        products = torch.zeros_like(directions) if gradient is None else parts.of(gradient)
        return products.clone(), kernels.first_bad


def _forward(loss: Loss, point: Tensor) -> Tensor:
    try:
        with disable_saved_tensors_hooks(_HOOKS):
            return scalar_of(loss(point.clone()))
    except RuntimeError as error:
        if _HOOKS in str(error):
            raise refusal("'checkpoint'", _HOOKS) from None
        raise


def _backward(value: Tensor, point: Tensor) -> Tensor | None:
    """`create_graph` only selects the adjoints that use no kernel's private workspace: the hooks
    throw away all that a second graph would keep. The engine is called directly, because
    `autograd.grad` would switch `Calls` off."""
    with saved_tensors_hooks(lambda _: None, _nested):
        return torch.autograd.Variable._execution_engine.run_backward(
            (value,), (torch.ones_like(value),), False, True, (point,), True, accumulate_grad=False
        )[0]


def _nested(_: object) -> Tensor:
    raise refusal("an autograd.Function", "its backward pass runs autograd itself")


class _LinearMap(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, apply: Operator, transpose: Operator) -> Tensor:
        context.operators = (transpose, apply)
        kernels = _get_current_dispatch_mode()
        if not isinstance(kernels, Kernels):
            return torch.from_numpy(apply(x.detach().numpy()))
        with unperturbed():
            result = torch.from_numpy(apply(x.detach().numpy()))
            if kernels.parts.has(x):
                kernels.parts.write(
                    result, torch.from_numpy(apply(kernels.parts.of(x).numpy().T).T)
                )
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return linear_map(gradient, *context.operators), None, None


def linear_map(x: Tensor, apply: Operator, transpose: Operator) -> Tensor:
    """A constant linear operator from outside PyTorch, such as a sparse factorisation, with every
    order of derivative. Both functions take a vector, or a matrix of columns."""
    return _LinearMap.apply(x, apply, transpose)
