"""The calls that `armtrim bench dynamics` times, all on the same states."""

import contextlib
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pinocchio as pin
import torch

from armtrim.errors import ArmtrimError
from armtrim.robot.load import load_robot
from armtrim_dynamics import Dynamics

Call = Callable[[], Any]


class Contest:
    """Pinocchio reads the URDF with its own parser, and is given its own memory layout."""

    def __init__(self, urdf: Path, batch: int, floating: bool = False) -> None:
        self._urdf, self._robot = urdf, load_robot(urdf)
        self._ours = Dynamics(self._robot, floating=floating)
        root = [pin.JointModelFreeFlyer()] if floating else []
        self._model = pin.buildModelFromUrdf(str(urdf), *root)
        random = np.random.default_rng(0)
        q, v, a = (
            random.uniform(-2, 2, (batch, n)) for n in (self._model.nq, *[self._model.nv] * 2)
        )
        if floating:
            q[:, 3:7] /= np.linalg.norm(q[:, 3:7], axis=1, keepdims=True)
        self._arrays = (q, v, a)
        self._state = (torch.from_numpy(q), torch.from_numpy(v), torch.from_numpy(a))

    def against_pinocchio(self, name: str, threads: int = 1) -> dict[str, Call]:
        """`name` is "inverse" or "forward"."""
        rival = pin.rneaInParallel if name == "inverse" else pin.abaInParallel
        pool, columns = pin.ModelPool(self._model, threads), [x.T for x in self._arrays]
        result, ours = np.zeros_like(columns[1]), getattr(self._ours, name)
        rival(threads, pool, *columns, result)
        _require_same(name, ours(*self._state), result.T)
        return {
            "armtrim": lambda: ours(*self._state),
            "pinocchio": lambda: rival(threads, pool, *columns, result),
        }

    def with_parameters(self) -> dict[str, Call]:
        """Inertias that are read at run time, as Pinocchio's are, and not compiled in."""
        arguments = (*self._state, self._ours.parameters())
        inverse = self._ours.inverse
        _require_same("parameters", inverse(*arguments), inverse(*self._state))
        return self.against_pinocchio("inverse") | {"armtrim": lambda: inverse(*arguments)}

    def gradient(self) -> dict[str, Call]:
        model, data, rows = (
            self._model,
            self._model.createData(),
            list(zip(*self._arrays, strict=True)),
        )
        state, weights = [x.clone().requires_grad_() for x in self._state], self._state[1]

        def ours() -> tuple[torch.Tensor, ...]:
            q, v, a = state
            return torch.autograd.grad(self._ours.inverse(q, v, a), state, weights)

        def rival() -> None:
            for row in rows:
                pin.computeRNEADerivatives(model, data, *row)

        # Pinocchio differentiates a floating base's pose along its twist: compare the joints.
        joints = len(self._robot.joints)
        slopes = pin.computeRNEADerivatives(model, data, *rows[-1])
        for found, slope in zip(ours(), slopes, strict=True):
            expected = weights[-1].numpy() @ slope
            _require_same("gradient", found[-1, -joints:], expected[-joints:])
        return {"armtrim": ours, "pinocchio": rival}

    def plain(self, compiled: bool) -> dict[str, Call]:
        inverse: Any = Dynamics(self._robot, backend="torch").inverse
        if compiled:
            inverse = torch.compile(inverse, fullgraph=True, dynamic=False)
        _require_same("plain PyTorch", inverse(*self._state), self._ours.inverse(*self._state))
        return self.against_pinocchio("inverse") | {"armtrim": lambda: inverse(*self._state)}

    def against_adam(self) -> dict[str, Call] | None:
        """Its batched call gives the bias force: inverse dynamics without the acceleration."""
        if find_spec("adam") is None:
            return None
        with contextlib.redirect_stdout(sys.stderr):
            from adam.pytorch import KinDynComputations

            gravity = torch.tensor([0, 0, -9.81, 0, 0, 0], dtype=torch.float64)
            rival = KinDynComputations(
                str(self._urdf), list(self._robot.joints), dtype=torch.float64, gravity=gravity,
                device=torch.device("cpu"),
            )  # fmt: skip
        q, v, a = self._state
        base, rest = torch.eye(4, dtype=q.dtype).repeat(len(q), 1, 1), q.new_zeros(len(q), 6)
        _require_same(
            "adam", self._ours.inverse(q, v, 0 * a), rival.bias_force(base, q, rest, v)[:, 6:]
        )
        return {
            "armtrim": lambda: self._ours.inverse(q, v, a),
            "adam": lambda: rival.bias_force(base, q, rest, v),
        }


def _require_same(name: str, ours: Any, theirs: Any) -> None:
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    if not np.abs(ours - theirs).max() < 1e-6 * np.abs(theirs).max():
        raise ArmtrimError(f"{name}: the results differ, so their times cannot be compared")
