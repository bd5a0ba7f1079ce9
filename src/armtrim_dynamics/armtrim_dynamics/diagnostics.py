"""Says which link or which step is behind a number that has gone wrong."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from armtrim.errors import ArmtrimError
from armtrim_dynamics.tree import Tree

# Past these, the weakest direction keeps about one digit in float32 and six in float64.
MAX_CONDITION = {torch.float32: 1e6, torch.float64: 1e10}


def conditioning_problem(tree: Tree, mass: Tensor) -> str:
    """What is wrong with the worst of these mass matrices, (B, nv, nv), or nothing."""
    finite = mass.detach()[mass.isfinite().flatten(1).all(1)]
    if not len(finite):
        return ""
    values, vectors = torch.linalg.eigh(finite.cpu().double())
    conditions = torch.where(values[:, 0] > 0, values[:, -1] / values[:, 0], math.inf)
    worst = int(conditions.argmax())
    if (condition := float(conditions[worst])) <= MAX_CONDITION[mass.dtype]:
        return ""
    state = "singular" if condition > 1e15 else f"badly conditioned ({condition:.0e})"
    weakest = tree.describe(int(vectors[worst, :, 0].abs().argmax()))
    return (
        f"the mass matrix is {state}: {weakest} moves almost no inertia; "
        "give it mass or rotor inertia, or lock the joint"
    )


def first_bad(values: Tensor) -> list[int] | None:
    """The index of the first entry that is not finite."""
    if has_values(values) and not math.isfinite(values.detach().sum()):
        return next(iter((~values.isfinite()).nonzero().tolist()), None)
    return None


def watch_gradient(tensor: Tensor, place: Callable[[list[int]], str]) -> None:
    """Stops the backward pass if this tensor's gradient is not finite. `place` words an index."""

    def check(gradient: Tensor | None) -> None:
        if gradient is not None and (index := first_bad(gradient)) is not None:
            raise ArmtrimError(f"the gradient is not finite {place(index)}")

    if tensor.requires_grad and has_values(tensor):
        tensor.register_hook(check)


def has_values(tensor: Tensor) -> bool:
    """Whether Python may branch on it: not while it is traced, transformed or only a shape."""
    if torch.compiler.is_compiling() or tensor.is_meta:
        return False
    if torch._C._len_torch_dispatch_stack():  # as under a complex step
        return False
    try:
        return tensor.data_ptr() != 0
    except RuntimeError:
        return False
