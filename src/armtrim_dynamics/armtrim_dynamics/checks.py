"""Checks of the public arguments. The compiled kernels rely on the shapes that they establish."""

import math
from numbers import Integral, Real

import torch
from torch import Tensor

from armtrim.errors import InputError


def require_tensor(name: str, value: object) -> Tensor:
    """Return `value` if it is a dense tensor."""
    if not isinstance(value, Tensor):
        raise InputError(f"{name} should be a torch tensor, not {type(value).__name__}")
    if value.layout != torch.strided or value.is_nested:
        raise InputError(f"{name} should be a dense tensor")
    return value


def require_float_tensor(name: str, value: object) -> Tensor:
    """Return `value` if it is a dense float32 or float64 tensor."""
    tensor = require_tensor(name, value)
    if tensor.dtype not in (torch.float32, torch.float64):
        raise InputError(f"{name} is {tensor.dtype}; it should be torch.float32 or torch.float64")
    return tensor


def require_batch(name: str, value: object, width: int) -> Tensor:
    """Check the first argument, which sets the batch size, type and device for the others."""
    tensor = require_float_tensor(name, value)
    if tensor.ndim != 2 or tensor.shape[1] != width:
        hint = f"; for one sample, pass {name}[None]" if tensor.shape == (width,) else ""
        raise InputError(f"{name} has shape {tuple(tensor.shape)}, not (batch, {width}){hint}")
    return tensor


def require_like(name: str, value: object, q: Tensor, *shape: int) -> Tensor:
    """Return `value` if it has q's type, device and batch size, and each sample has `shape`."""
    tensor = require_tensor(name, value)
    if tensor.dtype != q.dtype:
        raise InputError(f"{name} is {tensor.dtype}, but q is {q.dtype}")
    if tensor.device != q.device:
        raise InputError(f"{name} is on {tensor.device}, but q is on {q.device}")
    if tensor.shape != (q.shape[0], *shape):
        raise InputError(f"{name} has shape {tuple(tensor.shape)}, not {(q.shape[0], *shape)}")
    return tensor


def shared_or_batched(name: str, value: object, q: Tensor, *shape: int) -> Tensor:
    """Convert a parameter to q's type and device, with a batch axis of length 1 or of q's."""
    tensor = require_tensor(name, value)
    if not tensor.is_floating_point():
        raise InputError(f"{name} is {tensor.dtype}; it should be a floating-point tensor")
    if tensor.shape == shape:
        return tensor.to(q)[None]
    if tensor.shape[1:] != shape or tensor.shape[0] not in (1, q.shape[0]):
        expected = f"{shape} or {(q.shape[0], *shape)}"
        raise InputError(f"{name} has shape {tuple(tensor.shape)}, not {expected}")
    return tensor.to(q)


def require_positive(name: str, value: object, *, or_zero: bool = False) -> None:
    """Check that `value` is a finite positive number, or a real tensor.

    A tensor's values are not examined, because they may be in the middle of being learned.
    """
    if isinstance(value, Tensor) and not value.is_complex():
        return
    if isinstance(value, Real) and (0 < float(value) < math.inf or (or_zero and value == 0)):
        return
    expected = "zero or a positive number" if or_zero else "a positive number"
    raise InputError(f"{name} should be {expected}, not {value!r}")


def require_count(name: str, value: object, least: int = 1, most: float = math.inf) -> int:
    """Return `value` as an int if it is a whole number from `least` to `most`."""
    if isinstance(value, Integral) and not isinstance(value, bool) and least <= int(value) <= most:
        return int(value)
    span = f"of {least} or more" if math.isinf(most) else f"from {least} to {most}"
    raise InputError(f"{name} should be a whole number {span}, not {value!r}")
