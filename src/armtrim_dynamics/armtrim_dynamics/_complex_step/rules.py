"""How each kind of operation carries the imaginary parts. `table` says which is of which kind."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.autograd.graph import saved_tensors_hooks
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from armtrim_dynamics._complex_step.parts import ImaginaryParts

STEP = 2.0**-200
RELATIVE_STEP = 2.0**-40  # beside a pole or a branch point at zero, such as log's


@dataclass(frozen=True, eq=False)
class Call:
    """One operation, whose real result is known."""

    operation: Any
    args: tuple
    kwargs: dict
    result: Any
    parts: ImaginaryParts

    def part(self, index: int) -> Tensor:
        """An argument's imaginary part, with axes added so that it broadcasts to the result's."""
        part = self.parts.of(self.args[index])
        missing = self.result.ndim + 1 - part.ndim
        return part[(slice(None), *[None] * missing)] if missing else part

    def perturbed(self) -> list[int]:
        return [index for index, value in enumerate(self.args) if self.parts.has(value)]

    def over(self, chosen: Callable[[Any], bool]) -> tuple[list[Tensor], Callable[..., Any]]:
        """The chosen tensors among the arguments, and the operation as a function of those."""
        leaves, layout = tree_flatten((self.args, self.kwargs))
        places = [index for index, leaf in enumerate(leaves) if chosen(leaf)]

        def run(*values: Tensor) -> Any:
            given = dict(zip(places, values, strict=True))
            args, kwargs = tree_unflatten([given.get(*x) for x in enumerate(leaves)], layout)
            return self.operation(*args, **kwargs)

        return [leaves[index] for index in places], run


# A rule gives one imaginary part for each floating-point result, in memory of its own.
Rule = Callable[[Call], list[Tensor]]


def is_real(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def real_results(result: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(result) if is_real(leaf)]


def linear(call: Call) -> list[Tensor]:
    """f(x + i y) = f(x) + i f(y)."""
    tensors, run = call.over(is_real)
    return torch.vmap(lambda *parts: real_results(run(*parts)))(*map(call.parts.of, tensors))


def bilinear(call: Call) -> list[Tensor]:
    """(a + i b)(c + i d) = a c + i (b c + a d), for any kind of product."""
    terms = []
    for index in call.perturbed():
        args = [*call.args[:index], call.parts.of(call.args[index]), *call.args[index + 1 :]]
        axes = tuple(0 if place == index else None for place in range(len(args)))
        terms.append(torch.vmap(call.operation, axes)(*args, **call.kwargs))
    return [sum(terms[1:], terms[0])]


def with_slopes(slopes: Callable[..., tuple]) -> Rule:
    """Element by element, from `slopes(result, *args, **kwargs)`: one for each argument."""
    return lambda call: _combine(call, slopes(call.result, *call.args, **call.kwargs))


def analytic_elements(call: Call) -> list[Tensor]:
    """One complex evaluation serves all the perturbations."""
    x = call.args[0].double()
    step = RELATIVE_STEP * x.abs().clamp(1e-100, 1.0)
    slope = call.operation(torch.complex(x, step)).imag / step
    return _combine(call, [slope.to(call.result.dtype)])


def analytic(call: Call) -> list[Tensor]:
    """PyTorch's own complex kernel."""
    tensors, run = call.over(is_real)
    stepped = [x.double() + 1j * STEP * call.parts.of(x).double() for x in tensors]
    results = tree_leaves(torch.vmap(run)(*stepped))
    return [result.imag / STEP for result in results if result.is_complex()]


def continued_elements(call: Call) -> list[Tensor]:
    """For kernels that are not complex, or not analytic, or that round a small step away:
    f(x + i y) = f(x) + i f'(x) y, on the branch that the real part takes."""
    args, places = list(call.args), call.perturbed()
    for index in places:
        args[index] = args[index].detach().expand(call.result.shape).requires_grad_()
    hooks = torch._C._autograd._saved_tensors_hooks_is_enabled()  # the backward pass keeps nothing
    keeping = saved_tensors_hooks(Tensor.detach, lambda x: x) if hooks else nullcontext()
    with torch.enable_grad(), keeping:
        total = call.operation(*args, **call.kwargs).sum()
    inputs = [args[index] for index in places]
    slopes = torch.autograd.grad(total, inputs, materialize_grads=True)
    return _combine(call, dict(zip(places, slopes, strict=True)))


def continued(call: Call) -> list[Tensor]:
    """The same for whole tensors. A result that has no derivative, such as a solver's workspace,
    gets NaN: if anything comes to depend on it, that shows."""
    tensors, run = call.over(call.parts.has)
    reals = [x.detach().contiguous().clone() for x in tensors]

    def marked(*values: Tensor) -> list[Tensor]:
        results = real_results(run(*values))
        blank = [forward_ad.unpack_dual(result).tangent is None for result in results]
        return [
            x + math.nan * values[0].sum() if bad else x
            for x, bad in zip(results, blank, strict=True)
        ]

    def along(*parts: Tensor) -> list[Tensor]:
        return torch.func.jvp(marked, tuple(reals), parts)[1]

    parts = [call.parts.of(x).contiguous() for x in tensors]
    batched = torch.vmap(along)(*parts)
    # Some of PyTorch's batching rules are wrong, such as index_fill's. One plain call shows it.
    blend = torch.arange(call.parts.count).add(1).sqrt()
    probes = along(*(torch.tensordot(blend.to(part), part, 1) for part in parts))
    if all(
        _agree(torch.tensordot(blend.to(x), x, 1), y) for x, y in zip(batched, probes, strict=True)
    ):
        return batched
    single = [along(*one) for one in zip(*parts, strict=True)]
    return [torch.stack(results) for results in zip(*single, strict=True)]


def _agree(first: Tensor, second: Tensor) -> bool:
    tolerance = torch.finfo(first.dtype).eps ** 0.6 * float(second.nan_to_num().norm())
    return torch.allclose(first, second, rtol=0, atol=tolerance, equal_nan=True)


def selected(call: Call) -> list[Tensor]:
    """`where`: the branch that is not taken may hold anything."""
    first, second = (call.part(i) if is_real(call.args[i]) else 0.0 for i in (1, 2))
    return [torch.where(call.args[0], first, second)]


def copied(call: Call) -> list[Tensor]:
    return [call.part(0).clone()]


def _combine(call: Call, slopes: Any) -> list[Tensor]:
    first, *others = call.perturbed()
    total = torch.empty(call.parts.count, *call.result.shape, dtype=call.result.dtype)
    torch.mul(call.part(first).expand(total.shape), slopes[first], out=total)
    for index in others:
        if isinstance(slope := slopes[index], Tensor):
            total.addcmul_(call.part(index), slope)
        else:
            total.add_(call.part(index), alpha=slope)
    return [total]
