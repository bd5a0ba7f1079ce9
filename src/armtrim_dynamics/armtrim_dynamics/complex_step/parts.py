"""Where the imaginary parts are kept."""

from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage
from torch.utils._python_dispatch import _disable_current_modes

from armtrim.errors import InputError


def refusal(operation: object, cause: str) -> InputError:
    return InputError(f"cannot take second derivatives through {operation}: {cause}")


def storage_of(tensor: Tensor) -> UntypedStorage | None:
    """None for sparse tensors, and for the wrappers of `torch.func`."""
    try:
        return tensor.untyped_storage()
    except (NotImplementedError, RuntimeError):
        return None


@contextmanager
def unperturbed() -> Iterator[None]:
    """PyTorch without the complex step: all results are constants."""
    with torch._C.DisableTorchFunction(), _disable_current_modes(), torch.no_grad():
        yield


class ImaginaryParts:
    """Im / h of each perturbed tensor, (count, *shape).

    They mirror a tensor's storage, so views and writes through views need no rules of their own,
    and they are freed with it.
    """

    def __init__(self, count: int) -> None:
        self.count = count
        self._mirrors: WeakKeyDictionary[UntypedStorage, Tensor] = WeakKeyDictionary()

    def has(self, value: object) -> bool:
        storage = storage_of(value) if isinstance(value, Tensor) else None
        return storage is not None and storage in self._mirrors

    def of(self, tensor: Tensor) -> Tensor:
        if not self.has(tensor):
            return tensor.new_zeros(()).expand(self.count, *tensor.shape)
        mirror = self._mirrors[tensor.untyped_storage()]
        strides = (mirror.stride(0), *tensor.stride())
        return mirror.as_strided((self.count, *tensor.shape), strides, tensor.storage_offset())

    def write(self, tensor: Tensor, part: Tensor) -> None:
        storage = tensor.untyped_storage()
        if storage not in self._mirrors:
            length = storage.nbytes() // tensor.element_size()
            if self._can_adopt(tensor, part, length):
                self._mirrors[storage] = part.as_strided((self.count, length), (length, 1))
                return
            make = torch.empty if tensor.numel() == length else torch.zeros
            self._mirrors[storage] = make(self.count, length, dtype=tensor.dtype)
        self.of(tensor).copy_(part)

    def _can_adopt(self, tensor: Tensor, part: Tensor, length: int) -> bool:
        """Whether `part` is already laid out as the mirror, in memory that nothing else mirrors."""
        if part.dtype != tensor.dtype or part.shape != (self.count, *tensor.shape):
            return False
        laid_out = tensor.numel() == length and part.stride() == (length, *tensor.stride())
        return laid_out and part._base is None and not part.storage_offset()
