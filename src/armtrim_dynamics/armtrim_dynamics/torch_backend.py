"""The readable back end: plain PyTorch, for any device, any transform and any order of derivative.

Only the chain of poses is a loop. With every joint's axis known in the base's frame, sums along
the tree are products with the matrix of ancestors.

In shapes, B counts the samples, k the moving bodies and m the rows of inertia. Arguments and
results have the batch first, and everything in between has it last.
"""

import numpy as np
import torch
from torch import Tensor

from armtrim_dynamics import spatial
from armtrim_dynamics.spatial import Pose, apply, compose, cross, product
from armtrim_dynamics.tree import Tree, motion_subspace, skew


class TorchBackend:
    """The algorithms behind `Dynamics`, on arguments that have already been checked.

    A `v` or `a` of None is zero, `inertias` of None are the URDF's, and a `rotor` of None has no
    inertia. Every tensor has a batch axis, which for `inertias` and `rotor` may be of length 1.
    """

    def __init__(self, tree: Tree) -> None:
        bodies = tree.bodies
        self._nv = tree.nv
        self._base_nq = tree.base_nq
        self._base_nv = tree.base_nv
        self._parents = [body.parent for body in bodies]
        self._inertia_rows = len(tree.inertia_links)

        # Row i marks the joints that move body i. The last row is the base's, and is zero.
        ancestors = np.zeros((len(bodies) + 1, len(bodies)))
        for index in range(len(bodies)):
            ancestors[index, tree.ancestry(index)] = 1.0
        self._ancestors = torch.tensor(ancestors)
        # This maps the joints to the bodies, which outnumber them if there are mimic joints.
        coupling = [body.ratio * np.eye(len(tree.joints))[body.driver] for body in bodies]
        self._coupling = torch.tensor(np.array(coupling))
        self._offset = _per_body([body.offset for body in bodies])

        subspaces = [motion_subspace(body) for body in bodies]
        self._linear_axis = _per_body([subspace[:3] for subspace in subspaces])
        self._angular_axis = _per_body([subspace[3:] for subspace in subspaces])
        self._axis_skew = _per_body([skew(subspace[3:]) for subspace in subspaces])
        self._placement = _per_body([body.placement for body in bodies])
        self._inertias = _per_body(list(tree.inertias))
        self._gravity = torch.tensor(tree.gravity)
        self._link_body = {name: link.body for name, link in tree.links.items()}
        self._link_placement = {
            name: torch.tensor(link.placement) for name, link in tree.links.items()
        }

    def poses(self, q: Tensor, *, links: tuple[str, ...]) -> Tensor:
        """Return the links' poses in the world, (B, links, 4, 4)."""
        in_base = self._link_poses(self._body_poses(q), links)
        rotation, origin = compose(self._base_pose(q), in_base)
        upper_rows = torch.cat([rotation, origin[:, None]], 1).permute(3, 2, 0, 1)
        last_row = _eye(4, q)[3:].expand(len(q), len(links), 1, 4)
        return torch.cat([upper_rows, last_row], 2)

    def jacobians(self, q: Tensor, *, links: tuple[str, ...]) -> Tensor:
        """Return the links' Jacobians in the world's axes, (B, links, 6, nv)."""
        poses = self._body_poses(q)
        bodies = [self._link_body[name] for name in links]
        linear, angular = self._base_jacobians(self._joint_axes(poses))[:, :, bodies].split(3)
        _, origins = self._link_poses(poses, links)
        linear = linear - cross(origins, angular)
        to_world, _ = self._base_pose(q)
        jacobians = torch.cat([product(to_world, linear), product(to_world, angular)])
        return jacobians.permute(3, 2, 0, 1)

    def inverse(
        self,
        q: Tensor,
        v: Tensor | None,
        a: Tensor | None,
        inertias: Tensor | None,
        rotor: Tensor | None,
    ) -> Tensor:
        """Return the torque, by summing each body's Newton-Euler wrench toward the base."""
        if v is None:
            v = q.new_zeros(len(q), self._nv)
        if a is None:
            a = q.new_zeros(len(q), self._nv)
        poses = self._body_poses(q)
        axes = self._joint_axes(poses)
        frames = self._inertial_frames(poses)
        twist, acceleration = self._motions(q, v, a, axes)
        twist = spatial.twist_into(frames, twist)
        acceleration = spatial.twist_into(frames, acceleration)
        wrenches = spatial.newton_euler(self._inertia(q, inertias), twist, acceleration)
        wrenches = spatial.wrench_out_of(frames, wrenches)
        joint_wrenches = self._ancestors[: self._inertia_rows].to(q).T @ wrenches
        torque = (axes * joint_wrenches).sum(0).T @ self._coupling.to(q)
        if rotor is not None:
            torque = torque + rotor * a[:, self._base_nv :]
        base_wrench = wrenches[: self._base_nv].sum(1).T
        return torch.cat([base_wrench, torque], 1)

    def forward(
        self, q: Tensor, v: Tensor, tau: Tensor, inertias: Tensor | None, rotor: Tensor | None
    ) -> Tensor:
        """Return the acceleration, by solving with the mass matrix."""
        net_torque = tau - self.inverse(q, v, None, inertias, None)
        acceleration, _ = torch.linalg.solve_ex(self.mass_matrix(q, inertias, rotor), net_torque)
        return acceleration

    def mass_matrix(self, q: Tensor, inertias: Tensor | None, rotor: Tensor | None) -> Tensor:
        """Return the sum of J^T I J over the bodies, with the rotors on its diagonal."""
        jacobians = self._body_jacobians(self._body_poses(q))
        momenta = spatial.momentum(self._inertia(q, inertias)[:, None], jacobians)
        mass = torch.einsum("simb,sjmb->bij", jacobians, momenta)
        if rotor is None:
            return mass
        return mass + torch.diag_embed(torch.nn.functional.pad(rotor, (self._base_nv, 0)))

    def regressor(self, q: Tensor, v: Tensor, a: Tensor) -> Tensor:
        """Return the torque for a unit value of each inertial parameter, (B, nv, 10 m)."""
        poses = self._body_poses(q)
        twist, acceleration = self._motions(q, v, a, self._joint_axes(poses))
        twist = spatial.twist_into(self._inertial_frames(poses), twist)[:, None]
        acceleration = spatial.twist_into(self._inertial_frames(poses), acceleration)[:, None]
        wrenches = spatial.newton_euler(_eye(10, q)[..., None, None], twist, acceleration)
        return torch.einsum("simb,spmb->bimp", self._body_jacobians(poses), wrenches).flatten(2)

    def _base_pose(self, q: Tensor) -> Pose:
        """Return the base's pose in the world, with trailing axes (1, B)."""
        if self._base_nq:
            return spatial.quaternion_to_matrix(q.T[3:7, None]), q.T[:3, None]
        return _eye(3, q)[..., None, None], q.new_zeros(3, 1, 1)

    def _body_poses(self, q: Tensor) -> Pose:
        """Return the poses in the base's frame, with trailing axes (k + 1, B). The base is last."""
        position = self._coupling.to(q) @ q[:, self._base_nq :].T + self._offset.to(q)
        axis_skew = self._axis_skew.to(q)
        placement = self._placement.to(q)
        identity = _eye(3, q)
        # This is Rodrigues' formula.
        sine_term = axis_skew * position.sin()
        cosine_term = product(axis_skew, axis_skew) * (1 - position.cos())
        joint_rotation = identity[..., None, None] + (sine_term + cosine_term)
        joint_pose = (joint_rotation, self._linear_axis.to(q) * position)
        rotation, origin = compose((placement[:3, :3], placement[:3, 3]), joint_pose)

        base = (identity[..., None].expand(3, 3, len(q)), q.new_zeros(3, len(q)))
        poses = [base] * (len(self._parents) + 1)
        for index, in_parent in enumerate(zip(rotation.unbind(2), origin.unbind(1), strict=True)):
            poses[index] = compose(poses[self._parents[index]], in_parent)
        rotations = torch.stack([pose[0] for pose in poses], 2)
        origins = torch.stack([pose[1] for pose in poses], 1)
        return rotations, origins

    def _link_poses(self, poses: Pose, links: tuple[str, ...]) -> Pose:
        """Return the links' poses in the base's frame, with trailing axes (links, B)."""
        rotations, origins = poses
        bodies = [self._link_body[name] for name in links]
        placements = torch.stack([self._link_placement[name] for name in links], 2)
        placements = placements[..., None].to(rotations)
        body_poses = (rotations[:, :, bodies], origins[:, bodies])
        return compose(body_poses, (placements[:3, :3], placements[:3, 3]))

    def _inertial_frames(self, poses: Pose) -> Pose:
        """Return the poses of the bodies that have a row of inertia. A fixed base has none."""
        rotations, origins = poses
        return rotations[:, :, : self._inertia_rows], origins[:, : self._inertia_rows]

    def _joint_axes(self, poses: Pose) -> Tensor:
        """Return each joint's twist at unit speed, in the base's frame, (6, k, B)."""
        rotations = poses[0][:, :, :-1]
        origins = poses[1][:, :-1]
        angular = apply(rotations, self._angular_axis.to(rotations))
        linear = apply(rotations, self._linear_axis.to(rotations)) + cross(origins, angular)
        return torch.cat([linear, angular])

    def _base_jacobians(self, axes: Tensor) -> Tensor:
        """Return each body's twist for each entry of v, in the base's frame, (6, nv, k + 1, B)."""
        influence = self._coupling.to(axes).T[:, None] * self._ancestors.to(axes)
        joints = torch.einsum("jmk,skb->sjmb", influence, axes)
        base = _eye(6, axes)[:, : self._base_nv, None, None]
        return torch.cat([base.expand(-1, -1, *joints.shape[2:]), joints], 1)

    def _body_jacobians(self, poses: Pose) -> Tensor:
        """Return each body's twist for each entry of v, in its own frame, (6, nv, m, B)."""
        in_base = self._base_jacobians(self._joint_axes(poses))[:, :, : self._inertia_rows]
        rotations, origins = self._inertial_frames(poses)
        return spatial.twist_into((rotations[:, :, None], origins), in_base)

    def _motions(self, q: Tensor, v: Tensor, a: Tensor, axes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the twists and the spatial accelerations in the base's frame, (6, m, B) each.

        Gravity enters as an upward acceleration of the base.
        """
        ancestors = self._ancestors[: self._inertia_rows].to(q)
        coupling = self._coupling.to(q)
        joint_twist = axes * (coupling @ v[:, self._base_nv :].T)
        joint_acceleration = axes * (coupling @ a[:, self._base_nv :].T)
        to_world, _ = self._base_pose(q)
        upward = apply(to_world.transpose(0, 1), -self._gravity.to(q))
        twist = ancestors @ joint_twist
        base_acceleration = torch.cat([upward, torch.zeros_like(upward)])
        if self._base_nv:
            twist = twist + v.T[:6, None]
            base_acceleration = base_acceleration + a.T[:6, None]
        velocity_product = spatial.cross_motion(twist[:, : len(self._parents)], joint_twist)
        return twist, base_acceleration + ancestors @ (joint_acceleration + velocity_product)

    def _inertia(self, q: Tensor, inertias: Tensor | None) -> Tensor:
        """Return the inertial parameters with the batch last, (10, m, B)."""
        return self._inertias.to(q) if inertias is None else inertias.permute(2, 1, 0)


def _per_body(values: list) -> Tensor:
    """Stack one value for each body into a tensor of shape (..., bodies, 1)."""
    return torch.tensor(np.stack(values, -1)[..., None], dtype=torch.float64)


def _eye(size: int, like: Tensor) -> Tensor:
    return torch.eye(size, dtype=like.dtype, device=like.device)
