"""Stores the imaginary parts of the tensors that a complex step perturbs."""

from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage
from torch.utils._python_dispatch import _disable_current_modes

from armtrim.errors import InputError


def unsupported(operation: str, cause: str) -> InputError:
    """Return the error for an operation through which a complex step would give a wrong answer."""
    return InputError(f"cannot take second derivatives through {operation}: {cause}")


def storage_of(tensor: Tensor) -> UntypedStorage | None:
    """Return a tensor's storage. Sparse tensors and the wrappers of `torch.func` have none."""
    try:
        return tensor.untyped_storage()
    except (NotImplementedError, RuntimeError):
        return None


@contextmanager
def unperturbed() -> Iterator[None]:
    """Run PyTorch without the complex step, so that all results are constants."""
    with torch._C.DisableTorchFunction(), _disable_current_modes(), torch.no_grad():  # noqa: SLF001
        yield


class ImaginaryParts:
    """Im / h of each perturbed tensor, for `count` perturbations: (count, *shape).

    The parts mirror a tensor's storage, so views and writes through views need no rules of their
    own, and the parts are freed with the storage.
    """

    def __init__(self, count: int) -> None:
        self.count = count
        self._mirrors: WeakKeyDictionary[UntypedStorage, Tensor] = WeakKeyDictionary()

    def has(self, value: object) -> bool:
        """Return whether `value` is a perturbed tensor."""
        if not isinstance(value, Tensor):
            return False
        storage = storage_of(value)
        return storage is not None and storage in self._mirrors

    def of(self, tensor: Tensor) -> Tensor:
        """Return a view of a tensor's imaginary part, which is zero if it is not perturbed."""
        if not self.has(tensor):
            return tensor.new_zeros(()).expand(self.count, *tensor.shape)
        mirror = self._mirrors[tensor.untyped_storage()]
        strides = (mirror.stride(0), *tensor.stride())
        return mirror.as_strided((self.count, *tensor.shape), strides, tensor.storage_offset())

    def write(self, tensor: Tensor, part: Tensor) -> None:
        """Set a tensor's imaginary part. This may take over the memory of `part`."""
        storage = tensor.untyped_storage()
        if storage not in self._mirrors:
            length = storage.nbytes() // tensor.element_size()
            if self._can_adopt(tensor, part, length):
                self._mirrors[storage] = part.as_strided((self.count, length), (length, 1))
                return
            allocate = torch.empty if tensor.numel() == length else torch.zeros
            self._mirrors[storage] = allocate(self.count, length, dtype=tensor.dtype)
        self.of(tensor).copy_(part)

    def _can_adopt(self, tensor: Tensor, part: Tensor, length: int) -> bool:
        """Return whether `part` has the mirror's layout, in memory that nothing else mirrors."""
        if part.dtype != tensor.dtype or part.shape != (self.count, *tensor.shape):
            return False
        if tensor.numel() != length or part.stride() != (length, *tensor.stride()):
            return False
        return part._base is None and part.storage_offset() == 0  # noqa: SLF001
