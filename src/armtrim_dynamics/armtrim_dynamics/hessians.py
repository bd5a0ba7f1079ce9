"""Second derivatives, by a complex step over reverse mode: H v = Im grad f(x + i h v) / h."""

import torch
from torch import Tensor

from armtrim.errors import InputError
from armtrim_dynamics.checks import require_count, require_tensor
from armtrim_dynamics.complex_step.sweep import Loss, sweep

MAX_UNKNOWNS = 10_000
BATCH = 64


def hessian(loss: Loss, x: Tensor, *, batch: int = BATCH) -> Tensor:
    """The Hessian of `loss` at `x`: (m,) -> (m, m), exact to rounding.

    Args:
        loss: An ordinary PyTorch function, from a real tensor like `x` to one number.
        batch: How many perturbations share a pass. Memory grows with it.

    Raises:
        InputError: If the loss uses an operation that would give a wrong answer. It is named.
        ArmtrimError: If the second derivative is not finite at `x`.
    """
    require_point(loss, x)
    if len(x) > MAX_UNKNOWNS:
        cause = f"x has {len(x)} entries, and the limit for a whole Hessian is {MAX_UNKNOWNS}"
        raise InputError(f"{cause}; use hessian_product or newton_cg")
    return hessian_product(loss, x, torch.eye(len(x), dtype=x.dtype), batch=batch).T


def hessian_product(loss: Loss, x: Tensor, v: Tensor, *, batch: int = BATCH) -> Tensor:
    """H v, without forming H. `v` is (m,), or (count, m) for several; so is the result."""
    require_point(loss, x)
    batch = require_count("batch", batch)
    if require_tensor("v", v).ndim not in (1, 2) or v.shape[-1] != len(x):
        raise InputError(f"v has shape {tuple(v.shape)}, not ({len(x)},) or (count, {len(x)})")
    if v.is_complex() or not v.isfinite().all():
        raise InputError("v should hold finite real numbers")
    if not v.numel():
        return v.to(x)
    random, products = torch.get_rng_state(), []
    for directions in torch.atleast_2d(v.to(x)).split(batch):
        torch.set_rng_state(random)  # every pass must see the same dropout
        products.append(sweep(loss, x, directions))
    return torch.cat(products).reshape(v.shape)


def require_point(loss: object, x: object) -> None:
    if not callable(loss):
        raise InputError(f"loss should be a function, not {type(loss).__name__}")
    x = require_tensor("x", x)
    if x.dtype not in (torch.float32, torch.float64):
        raise InputError(f"x is {x.dtype}; it should be torch.float32 or torch.float64")
    if x.ndim != 1:
        raise InputError(f"x has shape {tuple(x.shape)}, not (m,); flatten it")
    if x.device.type != "cpu":
        raise InputError(f"x is on {x.device}; second derivatives run on the CPU")
    if not x.isfinite().all():
        raise InputError("x should be finite")
