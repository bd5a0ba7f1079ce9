"""The readable back end: plain PyTorch, for any device, any transform and any order of derivative.

Only the chain of poses is a loop. With every joint's axis known in the base's frame, sums along
the tree are products with the matrix of ancestors. Axes: B samples, m rows of inertia, k bodies.
"""

import numpy as np
import torch
from torch import Tensor

from armtrim_dynamics._tree import Tree, skew, spatial_inertia


class Plain:
    """An absent `v` or `a` is zero, absent `inertias` are the description's, and an absent `rotor`
    has no inertia. Every tensor has a batch axis, which for those last two may be of length 1."""

    def __init__(self, tree: Tree) -> None:
        self._nv, self._base_nq, self._base_nv = tree.nv, tree.base_nq, tree.base_nv
        self._parents, self._rows = [body.parent for body in tree.bodies], len(tree.rows)
        count = len(tree.bodies)
        spread, ancestors = np.zeros((count, len(tree.joints))), np.zeros((count + 1, count))
        axes, generators = np.zeros((count, 6)), np.zeros((count, 4, 4))
        for index, body in enumerate(tree.bodies):
            spread[index, body.driver] = body.ratio
            ancestors[index, tree.ancestry(index)] = 1.0
            if body.prismatic:
                axes[index, :3] = generators[index, :3, 3] = body.axis
            else:
                axes[index, 3:], generators[index, :3, :3] = body.axis, skew(body.axis)
        self._spread, self._ancestors = torch.tensor(spread), torch.tensor(ancestors)
        self._axes, self._generators = torch.tensor(axes), torch.tensor(generators)
        self._offsets = torch.tensor([body.offset for body in tree.bodies], dtype=torch.float64)
        self._placements = torch.tensor(np.array([body.placement for body in tree.bodies]))
        self._gravity, self._inertias = torch.tensor(tree.gravity), torch.tensor(tree.inertias)
        self._basis = torch.tensor(np.array([spatial_inertia(unit) for unit in np.eye(10)]))
        self._links = {k: (x.body, torch.tensor(x.placement)) for k, x in tree.links.items()}

    def poses(self, q: Tensor, *, links: tuple[str, ...]) -> Tensor:
        bodies = self._base_pose(q)[:, None] @ self._body_poses(q)
        places = [self._links[name] for name in links]
        return torch.stack([bodies[:, body] @ place.to(q) for body, place in places], 1)

    def jacobians(self, q: Tensor, *, links: tuple[str, ...]) -> Tensor:
        poses = self._body_poses(q)
        in_base, turn = self._base_jacobians(self._joint_axes(poses)), self._base_pose(q)[:, :3, :3]
        blocks = []
        for body, place in (self._links[name] for name in links):
            origin = (poses[:, body] @ place.to(q))[:, :3, 3]
            linear, angular = in_base[:, body, :3], in_base[:, body, 3:]
            blocks.append(torch.cat([turn @ (linear - _skew(origin) @ angular), turn @ angular], 1))
        return torch.stack(blocks, 1)

    def inverse(
        self, q: Tensor, v: Tensor | None, a: Tensor | None, inertias: Tensor | None,
        rotor: Tensor | None,
    ) -> Tensor:  # fmt: skip
        v, a = (q.new_zeros(len(q), self._nv) if x is None else x for x in (v, a))
        poses = self._body_poses(q)
        axes, to_body = self._joint_axes(poses), self._to_body(poses)
        twist, rate = (_apply(to_body, x) for x in self._motions(q, v, a, axes))
        wrenches = _apply(to_body.mT, _wrench(self._spatial(q, inertias), twist, rate))
        carried = self._ancestors[: self._rows].to(q).T @ wrenches
        torque = (axes * carried).sum(-1) @ self._spread.to(q)
        if rotor is not None:
            torque = torque + rotor * a[:, self._base_nv :]
        return torch.cat([wrenches.sum(1)[:, : self._base_nv], torque], 1)

    def forward(
        self, q: Tensor, v: Tensor, tau: Tensor, inertias: Tensor | None, rotor: Tensor | None
    ) -> Tensor:
        surplus = tau - self.inverse(q, v, None, inertias, None)
        return torch.linalg.solve_ex(self.mass_matrix(q, inertias, rotor), surplus)[0]

    def mass_matrix(self, q: Tensor, inertias: Tensor | None, rotor: Tensor | None) -> Tensor:
        """The sum of J^T I J over the bodies."""
        poses = self._body_poses(q)
        in_base = self._base_jacobians(self._joint_axes(poses))[:, : self._rows]
        jacobians = self._to_body(poses) @ in_base
        mass = jacobians.flatten(1, 2).mT @ (self._spatial(q, inertias) @ jacobians).flatten(1, 2)
        if rotor is None:
            return mass
        return mass + torch.diag_embed(torch.nn.functional.pad(rotor, (self._base_nv, 0)))

    def regressor(self, q: Tensor, v: Tensor, a: Tensor) -> Tensor:
        poses = self._body_poses(q)
        axes, to_body = self._joint_axes(poses), self._to_body(poses)
        twist, rate = (_apply(to_body, x)[:, :, None] for x in self._motions(q, v, a, axes))
        wrenches = _wrench(self._basis.to(q), twist, rate)  # (B, m, 10, 6)
        return (wrenches @ to_body @ self._base_jacobians(axes)[:, : self._rows]).flatten(1, 2).mT

    def _base_pose(self, q: Tensor) -> Tensor:
        eye = torch.eye(4, dtype=q.dtype, device=q.device).expand(len(q), 4, 4)
        if not self._base_nq:
            return eye
        return torch.cat([torch.cat([rotation(q[:, 3:7]), q[:, :3, None]], 2), eye[:, 3:]], 1)

    def _body_poses(self, q: Tensor) -> Tensor:
        """(B, k + 1, 4, 4), in the base's frame. The last is the base's own."""
        position = (q[:, self._base_nq :] @ self._spread.to(q).T + self._offsets.to(q))[..., None]
        generator, slides = self._generators.to(q), self._axes[:, :3].to(q).square().sum(1, True)
        first = (slides * position + (1 - slides) * position.sin())[..., None]
        second = (1 - position.cos())[..., None]
        eye = torch.eye(4, dtype=q.dtype, device=q.device)
        local = self._placements.to(q) @ (
            eye + first * generator + second * (generator @ generator)
        )
        poses = [eye.expand(len(q), 4, 4)] * (len(self._parents) + 1)
        for index, parent in enumerate(self._parents):
            poses[index] = poses[parent] @ local[:, index]
        return torch.stack(poses, 1)

    def _joint_axes(self, poses: Tensor) -> Tensor:
        """(B, k, 6): each joint's twist at unit speed, in the base's frame."""
        turn, origin, axes = poses[:, :-1, :3, :3], poses[:, :-1, :3, 3], self._axes.to(poses)
        linear, angular = _apply(turn, axes[:, :3]), _apply(turn, axes[:, 3:])
        return torch.cat([linear + _cross(origin, angular), angular], -1)

    def _to_body(self, poses: Tensor) -> Tensor:
        """(B, m, 6, 6): takes a twist from the base's frame to each body's."""
        back, origin = poses[:, : self._rows, :3, :3].mT, poses[:, : self._rows, :3, 3]
        upper = torch.cat([back, -back @ _skew(origin)], -1)
        return torch.cat([upper, torch.cat([torch.zeros_like(back), back], -1)], -2)

    def _base_jacobians(self, axes: Tensor) -> Tensor:
        """(B, k + 1, 6, nv): each body's twist in the base's frame, for each entry of v."""
        joints = (self._ancestors.to(axes)[:, None] * axes.mT[:, None]) @ self._spread.to(axes)
        base = torch.eye(6, self._base_nv, dtype=axes.dtype, device=axes.device)
        return torch.cat([base.expand(*joints.shape[:2], -1, -1), joints], -1)

    def _motions(self, q: Tensor, v: Tensor, a: Tensor, axes: Tensor) -> tuple[Tensor, Tensor]:
        """Twists and their rates, (B, m, 6). Gravity enters as an upward acceleration."""
        ancestors, spread = self._ancestors[: self._rows].to(q), self._spread.to(q)
        relative, relative_rate = (
            axes * (x[:, self._base_nv :] @ spread.T)[..., None] for x in (v, a)
        )
        lift = -self._gravity.to(q) @ self._base_pose(q)[:, :3, :3]
        twist, rate = ancestors @ relative, torch.cat([lift, torch.zeros_like(lift)], 1)[:, None]
        if self._base_nv:
            twist, rate = twist + v[:, None, :6], rate + a[:, None, :6]
        swept = _cross_motion(twist[:, : len(self._parents)], relative)
        return twist, rate + ancestors @ (relative_rate + swept)

    def _spatial(self, q: Tensor, inertias: Tensor | None) -> Tensor:
        rows = self._inertias.to(q) if inertias is None else inertias
        return torch.tensordot(rows, self._basis.to(q), dims=1)


def rotation(quaternion: Tensor) -> Tensor:
    """(B, 4) -> (B, 3, 3). The quaternion need not have unit length."""
    vector, scale = _skew(quaternion[:, :3]), 2 / quaternion.square().sum(1)[:, None, None]
    eye = torch.eye(3, dtype=quaternion.dtype, device=quaternion.device)
    return eye + scale * (quaternion[:, 3, None, None] * vector + vector @ vector)


def _wrench(inertia: Tensor, twist: Tensor, rate: Tensor) -> Tensor:
    """Newton and Euler: I rate + twist x* (I twist)."""
    linear, angular = twist.split(3, -1)
    momentum, spin = _apply(inertia, twist).split(3, -1)
    turning = [_cross(angular, momentum), _cross(angular, spin) + _cross(linear, momentum)]
    return _apply(inertia, rate) + torch.cat(turning, -1)


def _cross_motion(twist: Tensor, other: Tensor) -> Tensor:
    (linear, angular), (slide, turn) = twist.split(3, -1), other.split(3, -1)
    return torch.cat([_cross(angular, slide) + _cross(linear, turn), _cross(angular, turn)], -1)


def _apply(matrix: Tensor, vector: Tensor) -> Tensor:
    return (matrix * vector[..., None, :]).sum(-1)


def _cross(left: Tensor, right: Tensor) -> Tensor:
    return torch.linalg.cross(left, right)


def _skew(vector: Tensor) -> Tensor:
    x, y, z = vector.unbind(-1)
    zero = torch.zeros_like(x)
    return torch.stack([zero, -z, y, z, zero, -x, -y, x, zero], -1).unflatten(-1, (3, 3))
