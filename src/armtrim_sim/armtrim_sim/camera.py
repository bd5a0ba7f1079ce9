"""A depth camera, by MuJoCo's ray casting. It needs no OpenGL."""

from collections.abc import Sequence
from typing import Any, Protocol

import mujoco
import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError
from armtrim_sim.arm import quaternion_of

WIDTH, HEIGHT = 160, 120
INTRINSICS = np.array([[120.0, 0, 79.5], [0, 120.0, 59.5], [0, 0, 1]])  # 67 degrees across
NEAR_M, FAR_M = 0.1, 6.0
NOISE_M = 0.0015  # at 1 m. As with stereo, it grows with the square of the distance
_LEAST_M = 1e-4


class Solid(Protocol):
    """`size` is a box's sides, a cylinder's height and radius, a radius, or triangles."""

    @property
    def kind(self) -> str: ...
    @property
    def size(self) -> Array: ...
    @property
    def pose(self) -> Array: ...


class DepthCamera:
    """It looks at `things`, each some solids that move together, and at the floor z = 0."""

    def __init__(self, things: Sequence[Sequence[Solid]], seed: int = 0) -> None:
        spec = mujoco.MjSpec()
        spec.compiler.boundmass, spec.compiler.boundinertia = 1e-3, 1e-6
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 1))
        for solids in things:
            body = spec.worldbody.add_body(mocap=True)
            for solid in solids:
                _add(spec, body, solid)
        try:
            self._model = spec.compile()
        except ValueError as error:
            raise InputError(f"the simulated camera cannot show a shape: {error!s:.200}") from None
        self._data, self._random = mujoco.MjData(self._model), np.random.default_rng(seed)
        v, u = np.indices((HEIGHT, WIDTH)).reshape(2, -1)
        rays = np.c_[u, v, np.ones(len(u))] @ np.linalg.inv(INTRINSICS).T
        self._rays = rays / np.linalg.norm(rays, axis=1, keepdims=True)

    def render(self, poses: Sequence[Array], camera: Array) -> Array:
        """(HEIGHT, WIDTH) in metres, and 0 out of range. Each pose is (4, 4), in the world."""
        model, data, count = self._model, self._data, len(self._rays)
        for row, pose in enumerate(poses):
            data.mocap_pos[row], data.mocap_quat[row] = pose[:3, 3], quaternion_of(pose[:3, :3])
        mujoco.mj_kinematics(model, data)
        rays, lengths = (self._rays @ camera[:3, :3].T).ravel(), np.empty(count)
        found: list = [np.empty(count, np.int32), lengths]
        found += [None] * ("normal" in mujoco.mj_multiRay.__doc__)  # later releases give those too
        origin = camera[:3, 3].copy()
        mujoco.mj_multiRay(model, data, origin, rays, None, True, -1, *found, count, 1e3)
        depth = lengths * self._rays[:, 2]
        noisy = depth + NOISE_M * depth**2 * self._random.standard_normal(count)
        return np.where((depth > NEAR_M) & (depth < FAR_M), noisy, 0.0).reshape(HEIGHT, WIDTH)


def _add(spec: Any, body: Any, solid: Solid) -> None:
    geom = body.add_geom(pos=solid.pose[:3, 3], quat=quaternion_of(solid.pose[:3, :3]))
    geom.type, size = getattr(mujoco.mjtGeom, f"mjGEOM_{solid.kind.upper()}"), solid.size
    if solid.kind == "mesh":
        corners, faces = np.unique(size.reshape(-1, 3), axis=0, return_inverse=True)
        geom.meshname = f"mesh{len(spec.meshes)}"
        spec.add_mesh(name=geom.meshname, uservert=corners.ravel(), userface=faces.ravel())
    elif solid.kind == "cylinder":
        geom.size = np.maximum([size[1], size[0] / 2, 0], _LEAST_M)
    else:
        geom.size = np.maximum(size / 2 if solid.kind == "box" else size.repeat(3), _LEAST_M)
