"""Finds the link or the step behind a singular mass matrix, or a number that is not finite."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from armtrim.errors import ArmtrimError
from armtrim_dynamics.tree import Tree

# Past these, the weakest direction keeps about one digit in float32 and six in float64.
MAX_CONDITION = {torch.float32: 1e6, torch.float64: 1e10}


def conditioning_problem(tree: Tree, mass: Tensor) -> str:
    """Say what is wrong with the worst of these mass matrices, (batch, nv, nv).

    The text is empty if all of them are well conditioned.
    """
    finite = mass.detach()[mass.isfinite().flatten(1).all(1)]
    if not len(finite):
        return ""
    values, vectors = torch.linalg.eigh(finite.cpu().double())
    conditions = torch.where(values[:, 0] > 0, values[:, -1] / values[:, 0], math.inf)
    worst = int(conditions.argmax())
    condition = float(conditions[worst])
    if condition <= MAX_CONDITION[mass.dtype]:
        return ""
    state = "singular" if condition > 1e15 else f"badly conditioned ({condition:.0e})"
    weakest = tree.describe(int(vectors[worst, :, 0].abs().argmax()))
    return (
        f"the mass matrix is {state}: {weakest} moves almost no inertia; "
        "give it mass or rotor inertia, or lock the joint"
    )


def first_non_finite(values: Tensor) -> list[int] | None:
    """Return the index of the first entry that is not finite, or None."""
    if not has_values(values) or math.isfinite(values.detach().sum()):
        return None
    indices = (~values.isfinite()).nonzero().tolist()
    return indices[0] if indices else None  # The sum of finite entries may overflow.


def watch_gradient(tensor: Tensor, describe: Callable[[list[int]], str]) -> None:
    """Make the backward pass raise an error if this tensor's gradient is not finite.

    `describe` turns the index of the entry into words for the message.
    """

    def check(gradient: Tensor | None) -> None:
        if gradient is None:
            return
        index = first_non_finite(gradient)
        if index is not None:
            raise ArmtrimError(f"the gradient is not finite {describe(index)}")

    if tensor.requires_grad and has_values(tensor):
        tensor.register_hook(check)


def has_values(tensor: Tensor) -> bool:
    """Return whether Python may branch on the tensor's values.

    It may not while the tensor is traced or transformed, or if it has only a shape.
    """
    if torch.compiler.is_compiling() or tensor.is_meta:
        return False
    # A dispatch mode is active under make_fx, and under a complex step.
    if torch._C._len_torch_dispatch_stack():  # noqa: SLF001
        return False
    try:
        return tensor.data_ptr() != 0
    except RuntimeError:
        return False
