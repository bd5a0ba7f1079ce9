"""How each kind of operation carries the imaginary parts. `table` says which is of which kind."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from armtrim_dynamics.complex_step.parts import ImaginaryParts

# These are h where one of PyTorch's complex kernels is used, on whole tensors and elementwise.
STEP = 2.0**-200
ELEMENTWISE_STEP = 2.0**-60

# The derivative of an elementwise operation by each argument, at that argument's index.
Slopes = Sequence[Any] | Mapping[int, Any]


@dataclass(frozen=True, eq=False)
class Call:
    """One call of an operation, whose real result is known."""

    operation: Any
    args: tuple
    kwargs: dict
    result: Any
    parts: ImaginaryParts

    def part(self, index: int) -> Tensor:
        """Return an argument's imaginary part, with axes added to broadcast to the result's."""
        part = self.parts.of(self.args[index])
        for _ in range(self.result.ndim + 1 - part.ndim):
            part = part.unsqueeze(1)
        return part

    def perturbed(self) -> list[int]:
        """Return the indices of the arguments that have an imaginary part."""
        return [index for index, value in enumerate(self.args) if self.parts.has(value)]

    def as_function_of(
        self, is_chosen: Callable[[Any], bool]
    ) -> tuple[list[Tensor], Callable[..., Any]]:
        """Return the chosen tensors among the arguments, and the operation as their function."""
        leaves, structure = tree_flatten((self.args, self.kwargs))
        indices = [index for index, leaf in enumerate(leaves) if is_chosen(leaf)]

        def function(*values: Tensor) -> Any:
            replaced = list(leaves)
            for index, value in zip(indices, values, strict=True):
                replaced[index] = value
            args, kwargs = tree_unflatten(replaced, structure)
            return self.operation(*args, **kwargs)

        return [leaves[index] for index in indices], function


# A rule gives one imaginary part for each floating-point result, in memory of its own.
Rule = Callable[[Call], list[Tensor]]


def linear(call: Call) -> list[Tensor]:
    """Apply f(x + i y) = f(x) + i f(y)."""
    tensors, function = call.as_function_of(_is_real)
    parts = [call.parts.of(tensor) for tensor in tensors]
    return torch.vmap(lambda *values: _real_results(function(*values)))(*parts)


def bilinear(call: Call) -> list[Tensor]:
    """Apply (a + i b)(c + i d) = a c + i (b c + a d), for any kind of product."""
    terms = []
    for index in call.perturbed():
        args = list(call.args)
        args[index] = call.parts.of(args[index])
        batch_axes = tuple(0 if place == index else None for place in range(len(args)))
        terms.append(torch.vmap(call.operation, batch_axes)(*args, **call.kwargs))
    return [sum(terms[1:], terms[0])]


def with_slopes(slopes: Callable[..., Slopes]) -> Rule:
    """Return the rule for an elementwise operation whose slopes are `slopes(*args, **kwargs)`."""

    def rule(call: Call) -> list[Tensor]:
        return _chain_finite(call, slopes(*call.args, **call.kwargs))

    return rule


def analytic_elementwise(call: Call) -> list[Tensor]:
    """Take the slope from one complex evaluation, which serves all the perturbations."""
    return _by_complex_slope(call, torch.tensor(ELEMENTWISE_STEP, dtype=torch.float64))


def analytic_with_branch_point(call: Call) -> list[Tensor]:
    """Do as `analytic_elementwise`, with a step that is small beside the distance to zero."""
    step = (ELEMENTWISE_STEP * call.args[0].double().abs()).clamp(min=1e-307)
    return _by_complex_slope(call, step)


def analytic(call: Call) -> list[Tensor]:
    """Run PyTorch's own complex kernel on each perturbation."""
    kwargs = {key: value for key, value in call.kwargs.items() if key != "dtype"}
    tensors, function = replace(call, kwargs=kwargs).as_function_of(_is_real)
    stepped = [x.double() + 1j * STEP * call.parts.of(x).double() for x in tensors]
    results = tree_leaves(torch.vmap(function)(*stepped))
    return [result.imag / STEP for result in results if result.is_complex()]


def continued_elementwise(call: Call) -> list[Tensor]:
    """Apply f(x + i y) = f(x) + i f'(x) y to each element, on the branch of the real part.

    This is for kernels that are not complex, or not analytic, or that round a small step away.
    """
    args = list(call.args)
    indices = call.perturbed()
    for index in indices:
        args[index] = args[index].detach().expand(call.result.shape).requires_grad_()
    with _recording():
        total = call.operation(*args, **call.kwargs).sum()
    slopes = torch.autograd.grad(total, [args[index] for index in indices], materialize_grads=True)
    return chain_rule(call, dict(zip(indices, slopes, strict=True)))


def continued(call: Call) -> list[Tensor]:
    """Apply f(x + i y) = f(x) + i f'(x) y to whole tensors.

    f'(x) is the transpose of the operation's adjoint, since several of PyTorch's forward-mode
    formulas are wrong. A result that has no derivative, such as a solver's workspace, gets NaN: if
    anything comes to depend on it, that shows.
    """
    tensors, function = call.as_function_of(call.parts.has)
    with _recording():
        inputs = [x.detach().requires_grad_() for x in tensors]
        results = _real_results(function(*inputs))
        differentiable = [x for x in results if x.requires_grad]
        seeds = [torch.ones(x.shape, dtype=x.dtype, requires_grad=True) for x in differentiable]
        adjoints = torch.autograd.grad(
            differentiable, inputs, seeds, create_graph=True, materialize_grads=True
        )
        # The adjoint of an input that is overwritten is a plain zero.
        adjoints = tuple(x if x.requires_grad else x.clone().requires_grad_() for x in adjoints)

    def jacobian_times(*tangents: Tensor) -> tuple[Tensor, ...]:
        return torch.autograd.grad(
            adjoints, seeds, tangents, retain_graph=True, materialize_grads=True
        )

    input_parts = [call.parts.of(x).contiguous() for x in tensors]
    products = iter(_checked_vmap(jacobian_times, input_parts))
    return [next(products).clone() if x.requires_grad else torch.tensor(math.nan) for x in results]


def chain_rule(call: Call, slopes: Slopes) -> list[Tensor]:
    """Sum each argument's imaginary part times its slope, element by element.

    An element that no perturbation moves stays unperturbed, even where its slope is not finite.
    """
    indices = call.perturbed()
    if all(slopes[index].isfinite().all() for index in indices):
        return _chain_finite(call, slopes)
    terms = []
    for index in indices:
        part = call.part(index)
        terms.append(torch.where(part == 0, 0.0, part * slopes[index]))
    return [sum(terms[1:], terms[0])]


def _chain_finite(call: Call, slopes: Slopes) -> list[Tensor]:
    """Do as `chain_rule` for finite slopes, in one buffer."""
    first, *others = call.perturbed()
    total = torch.empty(call.parts.count, *call.result.shape, dtype=call.result.dtype)
    torch.mul(call.part(first).expand(total.shape), slopes[first], out=total)
    for index in others:
        slope = slopes[index]
        if isinstance(slope, Tensor):
            total.addcmul_(call.part(index), slope)
        else:
            total.add_(call.part(index), alpha=slope)
    return [total]


def _by_complex_slope(call: Call, step: Tensor) -> list[Tensor]:
    slope = call.operation(torch.complex(call.args[0].double(), step)).imag / step
    return chain_rule(call, [slope.to(call.result.dtype)])


def _is_real(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _real_results(result: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(result) if _is_real(leaf)]


@contextmanager
def _recording() -> Iterator[None]:
    """Let autograd record as usual, even within the backward pass, whose hooks keep nothing."""
    autograd: Any = torch._C._autograd  # noqa: SLF001
    hooks_allowed = autograd._saved_tensors_hooks_is_enabled()  # noqa: SLF001
    hooks = saved_tensors_hooks(Tensor.detach, lambda x: x) if hooks_allowed else nullcontext()
    with torch.enable_grad(), hooks:
        yield


def _checked_vmap(
    function: Callable[..., tuple[Tensor, ...]], parts: list[Tensor]
) -> Sequence[Tensor]:
    """Apply a linear function to each perturbation, by `vmap` if that is right and else in a loop.

    Some of PyTorch's batching rules are missing, and some are wrong, such as index_fill's. One
    plain call on a weighted sum of the perturbations shows a wrong one.
    """
    weights = torch.arange(len(parts[0])).add(1).sqrt()

    def weighted_sums(tensors: Sequence[Tensor]) -> list[Tensor]:
        return [torch.tensordot(weights.to(tensor), tensor, 1) for tensor in tensors]

    expected = function(*weighted_sums(parts))
    with suppress(RuntimeError):
        batched = torch.vmap(function)(*parts)
        if all(map(_agree, weighted_sums(batched), expected)):
            return batched
    looped = [function(*perturbation) for perturbation in zip(*parts, strict=True)]
    return [torch.stack(results) for results in zip(*looped, strict=True)]


def _agree(found: Tensor, expected: Tensor) -> bool:
    tolerance = torch.finfo(found.dtype).eps ** 0.6 * float(expected.nan_to_num().norm())
    return torch.allclose(found, expected, rtol=0, atol=tolerance, equal_nan=True)
