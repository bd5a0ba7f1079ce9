"""The readable back end: plain PyTorch, for any device, any transform and any order of derivative.

Only the chain of poses is a loop. With every joint's axis known in the base's frame, sums along
the tree are products with the matrix of ancestors. Axes: B samples, k bodies, m rows of inertia.
Arguments and results have the batch first; everything between has it last.
"""

import numpy as np
import torch
from torch import Tensor

from armtrim_dynamics import spatial
from armtrim_dynamics.spatial import apply, cross, product
from armtrim_dynamics.tree import Tree, skew

Pose = tuple[Tensor, Tensor]  # a rotation, (3, 3, ...), and an origin, (3, ...)


class Plain:
    """An absent `v` or `a` is zero, absent `inertias` are the description's, and an absent `rotor`
    has no inertia. Every tensor has a batch axis, which for those last two may be of length 1."""

    def __init__(self, tree: Tree) -> None:
        bodies = tree.bodies
        self._nv, self._base_nq, self._base_nv = tree.nv, tree.base_nq, tree.base_nv
        self._parents, self._rows = [body.parent for body in bodies], len(tree.rows)
        ancestors = np.zeros((len(bodies) + 1, len(bodies)))
        for index in range(len(bodies)):
            ancestors[index, tree.ancestry(index)] = 1.0
        self._ancestors = torch.tensor(ancestors)
        spread = [body.ratio * np.eye(len(tree.joints))[body.driver] for body in bodies]
        self._spread = torch.tensor(np.array(spread))
        self._offset = _per_body([body.offset for body in bodies])
        self._slide = _per_body([body.axis * body.prismatic for body in bodies])
        self._hinge = _per_body([body.axis * (not body.prismatic) for body in bodies])
        self._generator = _per_body([skew(body.axis) * (not body.prismatic) for body in bodies])
        self._placement = _per_body([body.placement for body in bodies])
        self._inertias, self._gravity = _per_body(list(tree.inertias)), torch.tensor(tree.gravity)
        self._links = {k: (x.body, torch.tensor(x.placement)) for k, x in tree.links.items()}

    def poses(self, q: Tensor, *, links: tuple[str, ...]) -> Tensor:
        in_base = self._link_poses(self._body_poses(q), links)
        turn, origin = _compose(self._base_pose(q), in_base)
        upper = torch.cat([turn, origin[:, None]], 1).permute(3, 2, 0, 1)
        return torch.cat([upper, _eye(4, q)[3:].expand(len(q), len(links), 1, 4)], 2)

    def jacobians(self, q: Tensor, *, links: tuple[str, ...]) -> Tensor:
        poses, carriers = self._body_poses(q), [self._links[name][0] for name in links]
        linear, angular = self._base_jacobians(self._joint_axes(poses))[:, :, carriers].split(3)
        linear = linear - cross(self._link_poses(poses, links)[1], angular)
        turn = self._base_pose(q)[0]
        return torch.cat([product(turn, linear), product(turn, angular)]).permute(3, 2, 0, 1)

    def inverse(
        self, q: Tensor, v: Tensor | None, a: Tensor | None, inertias: Tensor | None,
        rotor: Tensor | None,
    ) -> Tensor:  # fmt: skip
        v, a = (q.new_zeros(len(q), self._nv) if x is None else x for x in (v, a))
        poses = self._body_poses(q)
        axes, frames = self._joint_axes(poses), self._massive(poses)
        twist, rate = (spatial.twist_into(*frames, x) for x in self._motions(q, v, a, axes))
        wrenches = spatial.wrench(self._inertia(q, inertias), twist, rate)
        wrenches = spatial.wrench_out_of(*frames, wrenches)
        carried = self._ancestors[: self._rows].to(q).T @ wrenches
        torque = (axes * carried).sum(0).T @ self._spread.to(q)
        if rotor is not None:
            torque = torque + rotor * a[:, self._base_nv :]
        return torch.cat([wrenches[: self._base_nv].sum(1).T, torque], 1)

    def forward(
        self, q: Tensor, v: Tensor, tau: Tensor, inertias: Tensor | None, rotor: Tensor | None
    ) -> Tensor:
        surplus = tau - self.inverse(q, v, None, inertias, None)
        return torch.linalg.solve_ex(self.mass_matrix(q, inertias, rotor), surplus)[0]

    def mass_matrix(self, q: Tensor, inertias: Tensor | None, rotor: Tensor | None) -> Tensor:
        """The sum of J^T I J over the bodies."""
        jacobians = self._body_jacobians(self._body_poses(q))
        momenta = spatial.momentum(self._inertia(q, inertias)[:, None], jacobians)
        mass = torch.einsum("simb,sjmb->bij", jacobians, momenta)
        if rotor is None:
            return mass
        return mass + torch.diag_embed(torch.nn.functional.pad(rotor, (self._base_nv, 0)))

    def regressor(self, q: Tensor, v: Tensor, a: Tensor) -> Tensor:
        poses = self._body_poses(q)
        motions = self._motions(q, v, a, self._joint_axes(poses))
        twist, rate = (spatial.twist_into(*self._massive(poses), x)[:, None] for x in motions)
        wrenches = spatial.wrench(_eye(10, q)[..., None, None], twist, rate)
        return torch.einsum("simb,spmb->bimp", self._body_jacobians(poses), wrenches).flatten(2)

    def _base_pose(self, q: Tensor) -> Pose:
        """In the world, with axes (1, B)."""
        if self._base_nq:
            return spatial.rotation(q.T[3:7, None]), q.T[:3, None]
        return _eye(3, q)[..., None, None], q.new_zeros(3, 1, 1)

    def _body_poses(self, q: Tensor) -> Pose:
        """In the base's frame, with axes (k + 1, B). The last is the base's own."""
        position = self._spread.to(q) @ q[:, self._base_nq :].T + self._offset.to(q)
        generator, placement, eye = self._generator.to(q), self._placement.to(q), _eye(3, q)
        turn = generator * position.sin() + product(generator, generator) * (1 - position.cos())
        moved = (eye[..., None, None] + turn, self._slide.to(q) * position)
        turn, origin = _compose((placement[:3, :3], placement[:3, 3]), moved)
        base = (eye[..., None].expand(3, 3, len(q)), q.new_zeros(3, len(q)))
        poses = [base] * (len(self._parents) + 1)
        for index, local in enumerate(zip(turn.unbind(2), origin.unbind(1), strict=True)):
            poses[index] = _compose(poses[self._parents[index]], local)
        return torch.stack([x[0] for x in poses], 2), torch.stack([x[1] for x in poses], 1)

    def _link_poses(self, poses: Pose, links: tuple[str, ...]) -> Pose:
        carriers = [self._links[name][0] for name in links]
        places = torch.stack([self._links[name][1] for name in links], 2)[..., None].to(poses[0])
        carrying = (poses[0][:, :, carriers], poses[1][:, carriers])
        return _compose(carrying, (places[:3, :3], places[:3, 3]))

    def _massive(self, poses: Pose) -> Pose:
        """Those that have a row of inertia: a fixed base has none."""
        return poses[0][:, :, : self._rows], poses[1][:, : self._rows]

    def _joint_axes(self, poses: Pose) -> Tensor:
        """(6, k, B): each joint's twist at unit speed, in the base's frame."""
        turn, origin = poses[0][:, :, :-1], poses[1][:, :-1]
        angular = apply(turn, self._hinge.to(turn))
        return torch.cat([apply(turn, self._slide.to(turn)) + cross(origin, angular), angular])

    def _base_jacobians(self, axes: Tensor) -> Tensor:
        """(6, nv, k + 1, B): each body's twist in the base's frame, for each entry of v."""
        reach = self._spread.to(axes).T[:, None] * self._ancestors.to(axes)
        joints = torch.einsum("jmk,skb->sjmb", reach, axes)
        base = _eye(6, axes)[:, : self._base_nv, None, None]
        return torch.cat([base.expand(-1, -1, *joints.shape[2:]), joints], 1)

    def _body_jacobians(self, poses: Pose) -> Tensor:
        """(6, nv, m, B): the same in each body's own frame."""
        in_base = self._base_jacobians(self._joint_axes(poses))[:, :, : self._rows]
        turn, origin = self._massive(poses)
        return spatial.twist_into(turn[:, :, None], origin, in_base)

    def _motions(self, q: Tensor, v: Tensor, a: Tensor, axes: Tensor) -> tuple[Tensor, Tensor]:
        """Twists and their rates, (6, m, B). Gravity enters as an upward acceleration."""
        ancestors, spread = self._ancestors[: self._rows].to(q), self._spread.to(q)
        relative, relative_rate = (axes * (spread @ x[:, self._base_nv :].T) for x in (v, a))
        lift = apply(self._base_pose(q)[0].transpose(0, 1), -self._gravity.to(q))
        twist, rate = ancestors @ relative, torch.cat([lift, torch.zeros_like(lift)])
        if self._base_nv:
            twist, rate = twist + v.T[:6, None], rate + a.T[:6, None]
        swept = spatial.cross_motion(twist[:, : len(self._parents)], relative)
        return twist, rate + ancestors @ (relative_rate + swept)

    def _inertia(self, q: Tensor, inertias: Tensor | None) -> Tensor:
        return self._inertias.to(q) if inertias is None else inertias.permute(2, 1, 0)


def _compose(outer: Pose, inner: Pose) -> Pose:
    return product(outer[0], inner[0]), outer[1] + apply(outer[0], inner[1])


def _per_body(values: list) -> Tensor:
    """(..., bodies, 1)."""
    return torch.tensor(np.stack(values, -1)[..., None], dtype=torch.float64)


def _eye(size: int, like: Tensor) -> Tensor:
    return torch.eye(size, dtype=like.dtype, device=like.device)
