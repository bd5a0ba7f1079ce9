"""The pairs of calls that `armtrim bench dynamics` times."""

import contextlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pinocchio as pin
import torch

from armtrim.errors import ArmtrimError
from armtrim.robot.load import load_robot
from armtrim_dynamics import Dynamics

Calls = dict[str, Callable[[], object]]  # By library: armtrim first, and then its baseline.


class DynamicsCalls:
    """Prepares calls of armtrim and of a baseline, on one batch of random states of one robot.

    Each method raises an `ArmtrimError` if the results of its two calls differ. Pinocchio reads
    the URDF with its own parser, and is given its own memory layout.

    Attributes:
        model: Pinocchio's model of the robot.
    """

    def __init__(self, urdf: Path, batch: int, floating: bool = False) -> None:
        self._urdf = urdf
        self._robot = load_robot(urdf)
        self._dynamics = Dynamics(self._robot, floating=floating)
        if floating:
            self.model = pin.buildModelFromUrdf(str(urdf), pin.JointModelFreeFlyer())
        else:
            self.model = pin.buildModelFromUrdf(str(urdf))

        random = np.random.default_rng(0)
        q = random.uniform(-2, 2, (batch, self.model.nq))
        v = random.uniform(-2, 2, (batch, self.model.nv))
        a = random.uniform(-2, 2, (batch, self.model.nv))
        if floating:
            q[:, 3:7] /= np.linalg.norm(q[:, 3:7], axis=1, keepdims=True)
        self._arrays = (q, v, a)
        self._tensors = (torch.from_numpy(q), torch.from_numpy(v), torch.from_numpy(a))

    def inverse(self, threads: int = 1) -> Calls:
        """Pair the inverse dynamics with Pinocchio's, which uses so many threads."""
        return self._pair("inverse", self._dynamics.inverse, pin.rneaInParallel, threads)

    def forward(self) -> Calls:
        """Pair the forward dynamics with Pinocchio's. The accelerations serve as torques."""
        return self._pair("forward", self._dynamics.forward, pin.abaInParallel, threads=1)

    def inverse_with_parameters(self) -> Calls:
        """Pair the inverse dynamics with Pinocchio's, with both reading inertias at run time."""
        q, v, a = self._tensors
        parameters = self._dynamics.parameters()
        inverse = self._dynamics.inverse
        _require_same("parameters", inverse(q, v, a, parameters), inverse(q, v, a))
        calls = self.inverse()
        calls["armtrim"] = lambda: inverse(q, v, a, parameters)
        return calls

    def inverse_in_torch(self, compiled: bool) -> Calls:
        """Pair the plain PyTorch backend, with or without `torch.compile`, with Pinocchio."""
        q, v, a = self._tensors
        inverse: Callable = Dynamics(self._robot, backend="torch").inverse
        if compiled:
            inverse = torch.compile(inverse, fullgraph=True, dynamic=False)
        _require_same("plain PyTorch", inverse(q, v, a), self._dynamics.inverse(q, v, a))
        calls = self.inverse()
        calls["armtrim"] = lambda: inverse(q, v, a)
        return calls

    def gradient(self) -> Calls:
        """Pair the gradient of a weighted sum of torques with Pinocchio's Jacobians."""
        model = self.model
        data = model.createData()
        samples = list(zip(*self._arrays, strict=True))
        inputs = [tensor.clone().requires_grad_() for tensor in self._tensors]
        weights = self._tensors[1]  # Any numbers of the torques' shape will do.

        def ours() -> tuple[torch.Tensor, ...]:
            q, v, a = inputs
            return torch.autograd.grad(self._dynamics.inverse(q, v, a), inputs, weights)

        def baseline() -> None:
            for q, v, a in samples:
                pin.computeRNEADerivatives(model, data, q, v, a)

        # Pinocchio differentiates a floating base's pose along its twist, so only the joints'
        # entries can be compared.
        joints = len(self._robot.joints)
        q, v, a = samples[-1]
        jacobians = pin.computeRNEADerivatives(model, data, q, v, a)
        for gradient, jacobian in zip(ours(), jacobians, strict=True):
            expected = weights[-1].numpy() @ jacobian
            _require_same("gradient", gradient[-1, -joints:], expected[-joints:])
        return {"armtrim": ours, "pinocchio": baseline}

    def inverse_against_adam(self) -> Calls:
        """Pair the inverse dynamics with adam's bias force, which leaves out the acceleration."""
        with contextlib.redirect_stdout(sys.stderr):  # Its printing must stay out of the JSON.
            from adam.pytorch import KinDynComputations

            adam = KinDynComputations(
                str(self._urdf),
                list(self._robot.joints),
                dtype=torch.float64,
                gravity=torch.tensor([0, 0, -9.81, 0, 0, 0], dtype=torch.float64),
                device=torch.device("cpu"),
            )
        q, v, a = self._tensors
        base_pose = torch.eye(4, dtype=q.dtype).repeat(len(q), 1, 1)
        base_velocity = q.new_zeros(len(q), 6)
        our_bias = self._dynamics.inverse(q, v, torch.zeros_like(a))
        _require_same("adam", our_bias, adam.bias_force(base_pose, q, base_velocity, v)[:, 6:])
        return {
            "armtrim": lambda: self._dynamics.inverse(q, v, a),
            "adam": lambda: adam.bias_force(base_pose, q, base_velocity, v),
        }

    def _pair(self, name: str, ours: Callable, in_parallel: Callable, threads: int) -> Calls:
        """Pair one of our functions with one of Pinocchio's, which takes samples as columns."""
        q, v, a = self._tensors
        q_columns, v_columns, a_columns = (array.T for array in self._arrays)
        pool = pin.ModelPool(self.model, threads)
        result = np.zeros_like(v_columns)
        calls: Calls = {
            "armtrim": lambda: ours(q, v, a),
            "pinocchio": lambda: in_parallel(
                threads, pool, q_columns, v_columns, a_columns, result
            ),
        }
        calls["pinocchio"]()
        _require_same(name, calls["armtrim"](), result.T)
        return calls


def _require_same(name: str, ours: Any, theirs: Any) -> None:
    """Raise unless two arrays or tensors agree to a millionth of the largest entry."""
    expected = np.asarray(theirs)
    difference = np.abs(np.asarray(ours) - expected).max()
    if not difference < 1e-6 * np.abs(expected).max():  # A NaN fails this too.
        raise ArmtrimError(f"{name}: the results differ, so their times cannot be compared")
