"""A simulated depth camera. It uses MuJoCo's ray casting, so it needs no OpenGL."""

from collections.abc import Sequence
from typing import Any, Protocol

import mujoco
import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError
from armtrim_sim.arm import quaternion_of

WIDTH = 160
HEIGHT = 120
INTRINSICS = np.array([[120.0, 0, 79.5], [0, 120.0, 59.5], [0, 0, 1]])  # 67 degrees across
NEAR_M = 0.1
FAR_M = 6.0
NOISE_M = 0.0015  # at 1 m. As with stereo, it grows with the square of the distance
_MIN_SIZE_M = 1e-4


class Solid(Protocol):
    """A shape that the camera can see."""

    @property
    def kind(self) -> str:
        """The kind of shape: box, cylinder, sphere or mesh."""

    @property
    def size(self) -> Array:
        """A box's sides, a cylinder's height and radius, a sphere's radius, or triangles."""

    @property
    def pose(self) -> Array:
        """The shape's pose in its body, (4, 4)."""


class DepthCamera:
    """A camera that sees the floor at z = 0, and rigid bodies that are each made of solids."""

    def __init__(self, bodies: Sequence[Sequence[Solid]], seed: int = 0) -> None:
        self._model = _build_scene(bodies)
        self._data = mujoco.MjData(self._model)
        self._random = np.random.default_rng(seed)
        rows, columns = np.indices((HEIGHT, WIDTH)).reshape(2, -1)
        pixels = np.column_stack([columns, rows, np.ones(len(rows))])
        rays = pixels @ np.linalg.inv(INTRINSICS).T
        self._rays = rays / np.linalg.norm(rays, axis=1, keepdims=True)

    def render(self, poses: Sequence[Array], camera: Array) -> Array:
        """Return a depth image in metres, (HEIGHT, WIDTH), with 0 where nothing is in range.

        Args:
            poses: Each body's pose in the world, (4, 4).
            camera: The pose of the camera's optical frame in the world.
        """
        for index, pose in enumerate(poses):
            self._data.mocap_pos[index] = pose[:3, 3]
            self._data.mocap_quat[index] = quaternion_of(pose[:3, :3])
        mujoco.mj_kinematics(self._model, self._data)
        depth = self._cast_rays(camera) * self._rays[:, 2]
        noisy = depth + NOISE_M * depth**2 * self._random.standard_normal(len(depth))
        in_range = (depth > NEAR_M) & (depth < FAR_M)
        return np.where(in_range, noisy, 0.0).reshape(HEIGHT, WIDTH)

    def _cast_rays(self, camera: Array) -> Array:
        """Return the distance along each pixel's ray to the first surface."""
        count = len(self._rays)
        distances = np.empty(count)
        # Later MuJoCo releases can give the surfaces' normals too, and need to be told not to.
        no_normals = {"normal": None} if "normal" in mujoco.mj_multiRay.__doc__ else {}
        mujoco.mj_multiRay(
            self._model,
            self._data,
            pnt=camera[:3, 3].copy(),
            vec=(self._rays @ camera[:3, :3].T).ravel(),
            geomgroup=None,
            flg_static=True,
            bodyexclude=-1,
            geomid=np.empty(count, np.int32),
            dist=distances,
            nray=count,
            cutoff=1e3,
            **no_normals,
        )
        return distances


def _build_scene(bodies: Sequence[Sequence[Solid]]) -> mujoco.MjModel:
    spec = mujoco.MjSpec()
    spec.compiler.boundmass = 1e-3
    spec.compiler.boundinertia = 1e-6
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 1))
    for solids in bodies:
        body = spec.worldbody.add_body(mocap=True)
        for solid in solids:
            _add_solid(spec, body, solid)
    try:
        return spec.compile()
    except ValueError as error:
        raise InputError(f"the simulated camera cannot show a shape: {error!s:.200}") from None


def _add_solid(spec: Any, body: Any, solid: Solid) -> None:
    geom = body.add_geom(pos=solid.pose[:3, 3], quat=quaternion_of(solid.pose[:3, :3]))
    geom.type = getattr(mujoco.mjtGeom, f"mjGEOM_{solid.kind.upper()}")
    size = solid.size
    if solid.kind == "mesh":
        vertices, faces = np.unique(size.reshape(-1, 3), axis=0, return_inverse=True)
        geom.meshname = f"mesh{len(spec.meshes)}"
        spec.add_mesh(name=geom.meshname, uservert=vertices.ravel(), userface=faces.ravel())
    elif solid.kind == "cylinder":
        geom.size = np.maximum([size[1], size[0] / 2, 0], _MIN_SIZE_M)
    elif solid.kind == "box":
        geom.size = np.maximum(size / 2, _MIN_SIZE_M)
    else:
        geom.size = np.maximum(size.repeat(3), _MIN_SIZE_M)
