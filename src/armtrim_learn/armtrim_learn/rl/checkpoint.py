"""Saves a learner's networks, optimisers and progress as plain arrays.

The replay buffer is not saved, since it soon refills.
"""

import io
from pathlib import Path
from typing import Any

import numpy as np
import torch

from armtrim.arrays import Array
from armtrim.errors import InputError, error_at
from armtrim.files import MEGABYTE, read_bytes, unpack_arrays, write_atomically
from armtrim_learn.rl.ddpg import Learner, Scales

FORMAT = 1
MAX_BYTES = 32 * MEGABYTE


class Checkpoint:
    """A .npz file from which an interrupted run goes on."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def save(self, learner: Learner, curve: Array) -> None:
        """Write the learner, and the learning curve so far."""
        arrays: dict[str, Any] = {name: value.numpy() for name, value in _tensors(learner).items()}
        arrays.update(learner.scales._asdict(), format=FORMAT, updates=learner.updates, curve=curve)
        content = io.BytesIO()
        np.savez(content, **arrays)
        write_atomically(self.path, content.getvalue())

    def restore(self, learner: Learner, curve_columns: int) -> Array:
        """Load the file into a learner like the one that was saved, and return the curve."""
        saved = self._read()
        if "format" not in saved or saved["format"].tolist() != FORMAT:
            raise self._refusal(f"is not a checkpoint of format {FORMAT}")
        tensors = _tensors(learner)
        for name, expected in {**tensors, **learner.scales._asdict()}.items():
            self._require_array(saved, name, tuple(expected.shape))
        self._require_array(saved, "updates", ())
        curve_rows = saved["curve"].size // curve_columns if "curve" in saved else 0
        self._require_array(saved, "curve", (max(curve_rows, 1), curve_columns))

        for name, tensor in tensors.items():
            tensor.copy_(torch.tensor(saved[name].astype(float)))
        learner.resume(Scales(saved["mean"], saved["spread"], saved["unit"]), int(saved["updates"]))
        return saved["curve"]

    def _read(self) -> dict[str, np.ndarray]:
        content = read_bytes(self.path, MAX_BYTES)
        try:
            return unpack_arrays(content, MAX_BYTES)
        except InputError as error:
            raise self._refusal(str(error)) from None

    def _require_array(
        self, saved: dict[str, np.ndarray], name: str, shape: tuple[int, ...]
    ) -> None:
        array = saved.get(name)
        if array is None or array.shape != shape or array.dtype.kind not in "fi":
            raise self._refusal(f"has no '{name}' of the shape {shape}")
        if not np.isfinite(array).all():
            raise self._refusal(f"has a '{name}' that is not finite")

    def _refusal(self, cause: str) -> InputError:
        return error_at(self.path, None, f"{cause}; --no-resume starts afresh")


def _tensors(learner: Learner) -> dict[str, torch.Tensor]:
    """Return the tensors to save, by name. They share their memory with the learner."""
    tensors = {
        **learner.networks.state_dict(prefix="networks."),
        **learner.targets.state_dict(prefix="targets."),
    }
    for name, optimiser in learner.optimisers.items():
        for index, parameter in enumerate(optimiser.param_groups[0]["params"]):
            state = optimiser.state[parameter]
            if not state:  # Adam makes these only at its first step.
                state["step"] = torch.zeros(())
                state["exp_avg"] = torch.zeros_like(parameter)
                state["exp_avg_sq"] = torch.zeros_like(parameter)
            for key, value in state.items():
                tensors[f"adam.{name}.{index}.{key}"] = value
    return tensors
