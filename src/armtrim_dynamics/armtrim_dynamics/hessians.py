"""Second derivatives, by a complex step over reverse mode: H v = Im grad f(x + i h v) / h."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor
from torch.autograd.graph import disable_saved_tensors_hooks, saved_tensors_hooks

from armtrim.errors import ArmtrimError, InputError
from armtrim_dynamics.checks import require_count, require_float_tensor, require_tensor
from armtrim_dynamics.complex_step.modes import DispatchMode, FunctionMode, in_complex_step
from armtrim_dynamics.complex_step.parts import ImaginaryParts, unsupported

Loss = Callable[[Tensor], Tensor]
MAX_UNKNOWNS = 10_000
DEFAULT_BATCH = 64
_NO_HOOKS = "checkpointing and saved-tensor hooks would hide tensors from the complex step"


def hessian(loss: Loss, x: Tensor, *, batch: int = DEFAULT_BATCH) -> Tensor:
    """Return the Hessian of `loss` at `x`, (m, m), exact to rounding.

    Args:
        loss: An ordinary PyTorch function, from a real tensor like `x` to one number.
        x: The point, (m,).
        batch: How many columns share a pass. Memory grows with it.

    Raises:
        InputError: If the loss uses an operation that would give a wrong answer. It is named.
        ArmtrimError: If the second derivative is not finite at `x`.
    """
    require_point(loss, x)
    if len(x) > MAX_UNKNOWNS:
        cause = f"x has {len(x)} entries, and the limit for a whole Hessian is {MAX_UNKNOWNS}"
        raise InputError(f"{cause}; use hessian_product or newton_cg")
    return hessian_product(loss, x, torch.eye(len(x), dtype=x.dtype), batch=batch).T


def hessian_product(loss: Loss, x: Tensor, v: Tensor, *, batch: int = DEFAULT_BATCH) -> Tensor:
    """Return H v without forming H. `v` and the result are (m,), or (count, m) for several."""
    require_point(loss, x)
    batch = require_count("batch", batch)
    require_tensor("v", v)
    if v.ndim not in (1, 2) or v.shape[-1] != len(x):
        raise InputError(f"v has shape {tuple(v.shape)}, not ({len(x)},) or (count, {len(x)})")
    if v.is_complex() or not v.isfinite().all():
        raise InputError("v should hold finite real numbers")
    if not v.numel():
        return v.to(x)
    rng_state = torch.get_rng_state()
    products = []
    for directions in torch.atleast_2d(v.to(x)).split(batch):
        torch.set_rng_state(rng_state)  # Every pass must see the same dropout.
        products.append(_finite_products(loss, x, directions))
    return torch.cat(products).reshape(v.shape)


def require_point(loss: object, x: object) -> None:
    """Check that `loss` is a function, and that `x` is a finite vector on the CPU."""
    if not callable(loss):
        raise InputError(f"loss should be a function, not {type(loss).__name__}")
    x = require_float_tensor("x", x)
    if x.ndim != 1:
        raise InputError(f"x has shape {tuple(x.shape)}, not (m,); flatten it")
    if x.device.type != "cpu":
        raise InputError(f"x is on {x.device}; second derivatives run on the CPU")
    if not x.isfinite().all():
        raise InputError("x should be finite")


def scalar_loss(value: object) -> Tensor:
    """Check that a loss gave one real number, and return that as a tensor of shape ()."""
    if not isinstance(value, Tensor):
        found = type(value).__name__
    elif value.is_floating_point() and value.numel() == 1:
        return value.reshape(())
    else:
        found = f"{value.dtype} of shape {tuple(value.shape)}"
    raise InputError(f"the loss should give one real number as a tensor, not {found}")


def _finite_products(loss: Loss, x: Tensor, directions: Tensor) -> Tensor:
    """Return H v for each row v of `directions`, or name the operation that makes it infinite."""
    if in_complex_step():
        raise unsupported("another hessian", "complex steps do not nest")
    products, _ = _complex_step(loss, x, directions, detect_anomaly=False)
    if products.isfinite().all():
        return products
    _, operation = _complex_step(loss, x, directions, detect_anomaly=True)
    message = "the loss has no finite second derivative at this point"
    if operation is not None:
        message += f"; the first operation without a finite one is {operation}"
    raise ArmtrimError(message)


def _complex_step(
    loss: Loss, x: Tensor, directions: Tensor, detect_anomaly: bool
) -> tuple[Tensor, str | None]:
    """Run one forward and one backward pass at x + i h v, for each row v of `directions`.

    Returns:
        Im grad loss / h, (count, m), and with `detect_anomaly` the name of the first operation
        whose imaginary part is not finite.
    """
    with torch.inference_mode(False), torch.enable_grad(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There is a performance drop")
        point = x.detach().clone().requires_grad_()
        parts = ImaginaryParts(len(directions))
        parts.write(point, directions.detach().clone())
        mode = DispatchMode(parts, detect_anomaly)
        with mode, FunctionMode(mode):
            value = _forward(loss, point)
            mode.in_backward = True
            gradient = _backward(value, point) if value.requires_grad else None
        if not value.isfinite():
            raise ArmtrimError(f"the loss is {value.item()} at this point")
        products = torch.zeros_like(directions) if gradient is None else parts.of(gradient)
        return products.clone(), mode.first_anomaly


def _forward(loss: Loss, point: Tensor) -> Tensor:
    try:
        with disable_saved_tensors_hooks(_NO_HOOKS):
            return scalar_loss(loss(point.clone()))
    except RuntimeError as error:
        # PyTorch has no exception class for this. It raises the text that it was given above.
        if _NO_HOOKS in str(error):
            raise unsupported("'checkpoint'", _NO_HOOKS) from None
        raise


def _backward(value: Tensor, point: Tensor) -> Tensor | None:
    """Return the gradient of `value`, or None if it does not depend on `point`.

    `create_graph` only selects the adjoints that use no kernel's private workspace: the hooks throw
    away all that a second graph would keep. The engine is called directly, because `autograd.grad`
    would switch the `FunctionMode` off.
    """
    engine = torch.autograd.Variable._execution_engine  # noqa: SLF001
    with saved_tensors_hooks(lambda _: None, _refuse_nested_autograd):
        (gradient,) = engine.run_backward(
            tensors=(value,),
            grad_tensors=(torch.ones_like(value),),
            keep_graph=False,
            create_graph=True,
            inputs=(point,),
            allow_unreachable=True,
            accumulate_grad=False,
        )
    return gradient


def _refuse_nested_autograd(_: object) -> Tensor:
    raise unsupported("an autograd.Function", "its backward pass runs autograd itself")
