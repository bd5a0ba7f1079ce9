"""How each kind of operation carries the imaginary parts. `table` says which is of which kind."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from armtrim_dynamics.complex_step.parts import ImaginaryParts

STEP = 2.0**-200
ELEMENT_STEP = 2.0**-60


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
    return _complex_slope(call, torch.tensor(ELEMENT_STEP, dtype=torch.float64))


def branched_elements(call: Call) -> list[Tensor]:
    """The same, with a step that is small beside the distance to a branch point at zero."""
    return _complex_slope(call, (ELEMENT_STEP * call.args[0].double().abs()).clamp(min=1e-307))


def _complex_slope(call: Call, step: Tensor) -> list[Tensor]:
    slope = call.operation(torch.complex(call.args[0].double(), step)).imag / step
    return steep(call, {0: slope.to(call.result.dtype)})


def analytic(call: Call) -> list[Tensor]:
    """PyTorch's own complex kernel."""
    untyped = {key: value for key, value in call.kwargs.items() if key != "dtype"}
    tensors, run = replace(call, kwargs=untyped).over(is_real)
    stepped = [x.double() + 1j * STEP * call.parts.of(x).double() for x in tensors]
    results = tree_leaves(torch.vmap(run)(*stepped))
    return [result.imag / STEP for result in results if result.is_complex()]


def continued_elements(call: Call) -> list[Tensor]:
    """For kernels that are not complex, or not analytic, or that round a small step away:
    f(x + i y) = f(x) + i f'(x) y, on the branch that the real part takes."""
    args, places = list(call.args), call.perturbed()
    for index in places:
        args[index] = args[index].detach().expand(call.result.shape).requires_grad_()
    with _recording():
        total = call.operation(*args, **call.kwargs).sum()
    slopes = torch.autograd.grad(total, [args[index] for index in places], materialize_grads=True)
    return steep(call, dict(zip(places, slopes, strict=True)))


def continued(call: Call) -> list[Tensor]:
    """The same for whole tensors. f'(x) is the transpose of the operation's adjoint, since several
    of PyTorch's forward-mode formulas are wrong. A result that has no derivative, such as a
    solver's workspace, gets NaN: if anything comes to depend on it, that shows."""
    tensors, run = call.over(call.parts.has)
    with _recording():
        inputs = [x.detach().requires_grad_() for x in tensors]
        results = real_results(run(*inputs))
        smooth = [x for x in results if x.requires_grad]
        seeds = [torch.ones(x.shape, dtype=x.dtype, requires_grad=True) for x in smooth]
        adjoints = torch.autograd.grad(
            smooth, inputs, seeds, create_graph=True, materialize_grads=True
        )
        # The adjoint of an input that is overwritten is a plain zero.
        adjoints = tuple(x if x.requires_grad else x.clone().requires_grad_() for x in adjoints)

    def along(*parts: Tensor) -> tuple[Tensor, ...]:
        return torch.autograd.grad(
            adjoints, seeds, parts, retain_graph=True, materialize_grads=True
        )

    found = iter(_batched(along, [call.parts.of(x).contiguous() for x in tensors]))
    return [next(found).clone() if x.requires_grad else torch.tensor(math.nan) for x in results]


@contextmanager
def _recording() -> Iterator[None]:
    """Autograd as usual, even within the backward pass, whose hooks keep nothing."""
    hooks = torch._C._autograd._saved_tensors_hooks_is_enabled()  # type: ignore[attr-defined]
    keeping = saved_tensors_hooks(Tensor.detach, lambda x: x) if hooks else nullcontext()
    with torch.enable_grad(), keeping:
        yield


def _batched(linear: Callable[..., tuple[Tensor, ...]], parts: list[Tensor]) -> Sequence[Tensor]:
    """Some of PyTorch's batching rules are wrong, such as index_fill's. One plain call shows it."""
    blend = torch.arange(len(parts[0])).add(1).sqrt()
    probes = linear(*(torch.tensordot(blend.to(part), part, 1) for part in parts))
    with suppress(RuntimeError):  # and some are missing
        batched = torch.vmap(linear)(*parts)
        if all(map(_agree, (torch.tensordot(blend.to(x), x, 1) for x in batched), probes)):
            return batched
    single = [linear(*one) for one in zip(*parts, strict=True)]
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


def steep(call: Call, slopes: Any) -> list[Tensor]:
    """Where a slope is not finite, an element that no perturbation moves still stays put."""
    places = call.perturbed()
    if all(slopes[index].isfinite().all() for index in places):
        return _combine(call, slopes)
    terms = [torch.where(call.part(i) == 0, 0.0, call.part(i) * slopes[i]) for i in places]
    return [sum(terms[1:], terms[0])]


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
