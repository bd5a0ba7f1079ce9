"""Below autograd: gives every operation's results their imaginary parts."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, UntypedStorage
from torch.utils._python_dispatch import TorchDispatchMode

from armtrim_dynamics.complex_step.parts import ImaginaryParts, refusal, storage_of
from armtrim_dynamics.complex_step.rules import Call
from armtrim_dynamics.complex_step.table import ARITHMETIC, CONSTANT, RULES, SPELLED_OUT, name_of

NUMBER_ADVICE = (
    "a Python number or a NumPy array carries no derivative; keep it a tensor, or detach() it "
    "first if it is meant as a constant"
)
_UNSEEN_WRITE = "it changes a differentiated tensor in place, out of autograd's sight"


class Kernels(TorchDispatchMode):
    """Sees each operation as PyTorch runs it.

    Attributes:
        paused: Results are constants, as under `no_grad`.
        backward: Whether the loss is complete, and its gradient is being taken.
        detached: Copies that stand in for detached views, and so must not be written to.
        watching: Whether to note, in `first_bad`, the first operation whose result is not finite.
    """

    def __init__(self, parts: ImaginaryParts, watching: bool) -> None:
        super().__init__()
        self.parts, self.paused, self.watching, self.first_bad = parts, False, watching, ""
        self.backward = False
        self.detached: WeakSet[UntypedStorage] = WeakSet()
        self._keys = (
            torch._C._dispatch_tls_local_include_set(),
            torch._C._dispatch_tls_local_exclude_set(),
        )

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # importing it takes seconds

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        with torch._C.DisableTorchFunction():
            return self._run(func, args, kwargs or {})

    def _run(self, func: Any, args: tuple, kwargs: dict) -> Any:
        name, writes, plain_view = _traits(func)
        if plain_view:
            return func(*args, **kwargs)
        if writes and any(storage_of(x) in self.detached for x in _tensors(args[:1])):
            raise refusal(name_of(func), _UNSEEN_WRITE)
        if not any(map(self.parts.has, _tensors((*args, *kwargs.values())))):
            return func(*args, **kwargs)
        if self.paused:
            if writes and self.parts.has(args[0]):
                raise refusal(name_of(func), _UNSEEN_WRITE)
            return func(*args, **kwargs)
        if any(x.layout != torch.strided for x in _tensors(args)):
            raise refusal(name_of(func), "the loss itself must stay real and dense")
        if writes:
            return self._in_place(func, args, kwargs)
        if name in SPELLED_OUT:
            from torch._decomp import decomposition_table

            with self:
                return decomposition_table[func](*args, **kwargs)
        result = func(*args, **kwargs)
        if isinstance(result, float):
            raise refusal("'item' or float()", NUMBER_ADVICE)
        results = list(_tensors([result]))
        if any(x.is_complex() or x.layout != torch.strided for x in results):
            raise refusal(name_of(func), "the loss itself must stay real and dense")
        if results and self.parts.has(results[0]):  # a view
            if results[0].dtype != args[0].dtype:
                raise refusal(name_of(func), "it reads a number's bits as another type")
        elif name not in CONSTANT and (reals := [x for x in results if x.is_floating_point()]):
            with contextlib.nullcontext() if name in ARITHMETIC else self.ordinary():
                parts = self._parts(name, Call(func, args, kwargs, result, self.parts))
                for real, part in zip(reals, parts, strict=True):
                    self.parts.write(real, part)
        return result

    def _in_place(self, func: Any, args: tuple, kwargs: dict) -> Any:
        if (pure := _out_of_place(func)) is None:
            raise refusal(name_of(func), "it has no rule in place")
        fresh = self._run(pure, args, kwargs)
        result = func(*args, **kwargs)
        if args[0].is_floating_point():
            with self.ordinary():
                self.parts.write(args[0], self.parts.of(fresh))
        return result

    def _parts(self, name: str, call: Call) -> list[Tensor]:
        if name not in RULES or call.operation.namespace != "aten":
            raise refusal(name_of(call.operation), "it has no rule for a complex step")
        try:
            parts = RULES[name](call)
        except NotImplementedError:
            raise refusal(name_of(call.operation), "this form of it has no derivative") from None
        except RuntimeError as error:  # the operation itself ran, so PyTorch lacks its derivative
            cause = f"PyTorch cannot differentiate this form of it twice ({error})"
            raise refusal(name_of(call.operation), cause) from None
        if self.watching and not self.first_bad and not any(x.isfinite().all() for x in parts):
            self.first_bad = name_of(call.operation)
        return parts

    @contextlib.contextmanager
    def ordinary(self) -> Iterator[None]:
        """PyTorch as it was outside: down here it has switched off autograd, vmap and more."""
        with torch._C._ForceDispatchKeyGuard(*self._keys), torch.no_grad():
            yield


@functools.cache
def _traits(operation: Any) -> tuple[str, bool, bool]:
    """Its name, whether it writes, and whether it only gives the same numbers another shape."""
    name = operation.overloadpacket.__name__
    view = operation.is_view or torch.Tag.inplace_view in operation.tags
    odd = name.startswith(("resize", "set", "view_as")) or operation._overloadname == "dtype"
    return name, operation._schema.is_mutable, view and not odd


@functools.cache
def _out_of_place(operation: Any) -> Any:
    """The twin that takes the same arguments, or None. Their overloads' names may differ."""

    def signature(overload: Any) -> list[str]:
        return [str(argument.type) for argument in overload._schema.arguments]

    packet = getattr(torch.ops.aten, operation.overloadpacket.__name__.removesuffix("_"), None)
    twins = [getattr(packet, name) for name in packet.overloads()] if packet else []
    pure = (twin for twin in twins if not twin._schema.is_mutable)
    return next((twin for twin in pure if signature(twin) == signature(operation)), None)


def _tensors(values: Any) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)
