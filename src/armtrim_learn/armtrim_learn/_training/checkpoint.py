"""A learner's networks, optimisers and progress, as plain arrays. The replay buffer refills."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import torch

from armtrim._arrays import Array
from armtrim._errors import InputError, located
from armtrim._files import MEGABYTE, read_bytes, write_atomically
from armtrim._npz import unpack_arrays
from armtrim_learn._training.ddpg import Learner, Scales

FORMAT = 1
MAX_BYTES = 32 * MEGABYTE


class Checkpoint:
    def __init__(self, path: Path) -> None:
        self.path = path

    def save(self, learner: Learner, curve: Array) -> None:
        arrays: dict[str, Any] = {
            name: tensor.numpy() for name, tensor in _tensors(learner).items()
        }
        arrays.update(learner.scales._asdict(), format=FORMAT, updates=learner.updates, curve=curve)
        content = io.BytesIO()
        np.savez(content, **arrays)
        write_atomically(self.path, content.getvalue())

    def restore(self, learner: Learner, columns: int) -> Array:
        """Into a learner like the one that was saved. Returns the curve so far."""
        saved, tensors = self._read(), _tensors(learner)
        if saved.get("format", np.zeros(0)).tolist() != FORMAT:
            raise self._refusal(f"is not a checkpoint of format {FORMAT}")
        curve = saved.get("curve", np.zeros(0))
        needed = {**tensors, **learner.scales._asdict(), "updates": np.zeros(())}
        needed["curve"] = np.zeros((max(curve.size // columns, 1), columns))
        for name, like in needed.items():
            found = saved.get(name)
            if found is None or found.shape != tuple(like.shape) or found.dtype.kind not in "fi":
                raise self._refusal(f"has no '{name}' of the shape {tuple(like.shape)}")
            if not np.isfinite(found).all():
                raise self._refusal(f"has a '{name}' that is not finite")
        for name, tensor in tensors.items():
            tensor.copy_(torch.tensor(saved[name].astype(float)))
        learner.resume(Scales(*(saved[name] for name in Scales._fields)), int(saved["updates"]))
        return curve

    def _read(self) -> dict[str, np.ndarray]:
        content = read_bytes(self.path, MAX_BYTES)
        try:
            return unpack_arrays(content, MAX_BYTES)
        except InputError as error:
            raise self._refusal(str(error)) from None

    def _refusal(self, cause: str) -> InputError:
        return located(self.path, None, f"{cause}; --no-resume starts afresh")


def _tensors(learner: Learner) -> dict[str, torch.Tensor]:
    """They share their memory with the learner."""
    tensors = {
        **learner.networks.state_dict(prefix="networks."),
        **learner.targets.state_dict(prefix="targets."),
    }
    for name, optimiser in learner.optimisers.items():
        for index, parameter in enumerate(optimiser.param_groups[0]["params"]):
            state = optimiser.state[parameter]
            if not state:  # Adam makes these at its first step
                zeros = torch.zeros_like(parameter)
                state.update(step=torch.zeros(()), exp_avg=zeros, exp_avg_sq=zeros.clone())
            tensors.update({f"adam.{name}.{index}.{key}": value for key, value in state.items()})
    return tensors
