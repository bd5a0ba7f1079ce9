"""Every argument passes through here first: the kernels are compiled for its shape."""

import math
from numbers import Integral, Real

import torch
from torch import Tensor

from armtrim.errors import InputError


def require_batch(name: str, value: object, width: int) -> Tensor:
    """The first argument, which sets the batch size, the type and the device for the others."""
    tensor = require_tensor(name, value)
    if tensor.dtype not in (torch.float32, torch.float64):
        raise InputError(f"{name} is {tensor.dtype}; it should be torch.float32 or torch.float64")
    if tensor.ndim != 2 or tensor.shape[1] != width:
        hint = f"; for one sample, pass {name}[None]" if tensor.shape == (width,) else ""
        raise InputError(f"{name} has shape {tuple(tensor.shape)}, not (batch, {width}){hint}")
    return tensor


def require_like(name: str, value: object, q: Tensor, *shape: int) -> Tensor:
    tensor = _same_kind(name, value, q)
    if tensor.shape != (q.shape[0], *shape):
        raise InputError(f"{name} has shape {tuple(tensor.shape)}, not {(q.shape[0], *shape)}")
    return tensor


def shared_or_batched(name: str, value: object, q: Tensor, *shape: int) -> Tensor:
    """A parameter, in q's type and on its device, with a batch axis of length 1 or q's."""
    tensor = require_tensor(name, value)
    if not tensor.is_floating_point():
        raise InputError(f"{name} is {tensor.dtype}; it should be a floating-point tensor")
    if tensor.shape == shape:
        return tensor.to(q)[None]
    if tensor.shape[1:] != shape or tensor.shape[0] not in (1, q.shape[0]):
        expected = f"{shape} or {(q.shape[0], *shape)}"
        raise InputError(f"{name} has shape {tuple(tensor.shape)}, not {expected}")
    return tensor.to(q)


def require_tensor(name: str, value: object) -> Tensor:
    if not isinstance(value, Tensor):
        raise InputError(f"{name} should be a torch tensor, not {type(value).__name__}")
    if value.layout != torch.strided or value.is_nested:
        raise InputError(f"{name} should be a dense tensor")
    return value


def require_positive(name: str, value: object, *, or_zero: bool = False) -> None:
    """A tensor's values are not examined: they are there to be learned."""
    if isinstance(value, Tensor) and not value.is_complex():
        return
    if not (isinstance(value, Real) and 0 <= float(value) < math.inf and (value or or_zero)):
        kind = "zero or a positive number" if or_zero else "a positive number"
        raise InputError(f"{name} should be {kind}, not {value!r}")


def require_count(name: str, value: object, least: int = 1, most: float = math.inf) -> int:
    if isinstance(value, bool) or not (isinstance(value, Integral) and least <= int(value) <= most):
        span = f"of {least} or more" if math.isinf(most) else f"from {least} to {most}"
        raise InputError(f"{name} should be a whole number {span}, not {value!r}")
    return int(value)


def _same_kind(name: str, value: object, q: Tensor) -> Tensor:
    tensor = require_tensor(name, value)
    if tensor.dtype != q.dtype:
        raise InputError(f"{name} is {tensor.dtype}, but q is {q.dtype}")
    if tensor.device != q.device:
        raise InputError(f"{name} is on {tensor.device}, but q is on {q.device}")
    return tensor
