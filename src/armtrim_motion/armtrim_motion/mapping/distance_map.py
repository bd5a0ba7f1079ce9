"""A signed distance map of what depth cameras have seen, and of known shapes."""

import math
import os

import numpy as np
from numpy.typing import ArrayLike

from armtrim.arrays import Array
from armtrim.errors import InputError, error_at
from armtrim.files import expand_home, read_bytes
from armtrim.robot.robot import Robot, require_robot
from armtrim_motion.arguments import finite_numbers, numbers, require_number
from armtrim_motion.mapping import esdf, map_file
from armtrim_motion.mapping.blocks import MAX_BYTES, Blocks
from armtrim_motion.mapping.esdf import Field
from armtrim_motion.mapping.grid import make_grid
from armtrim_motion.mapping.kernels.interpolation import interpolate
from armtrim_motion.mapping.kernels.layout import UNSEEN
from armtrim_motion.mapping.robot_mask import RobotMask
from armtrim_motion.mapping.tsdf import MAX_DEPTH_M, DepthChannel, checked_frame
from armtrim_motion.mapping.voxelise import voxelise
from armtrim_motion.planning.scene import Scene, require_scene

MASK_MARGIN_M = 0.03
_FADES_PER_HALF_LIFE = 4


class DistanceMap:
    """The signed distance to what depth cameras have seen, and to known shapes.

    Space that is hidden behind a surface is solid, until it is seen free or the robot has been
    there. Space that no camera has had in view reads as free, and a plan through it says so. A map
    is for one thread at a time.

    Args:
        lower: The workspace's lower corner, (3,). Nothing outside the workspace is mapped.
        upper: The workspace's upper corner, (3,).
        voxel_m: The size of the voxels into which depth is fused.
        field_m: The size of the dense field's cells: 1, 2 or 4 voxels. By default it is the
            finest that fits.
        half_life_s: The half-life of every reading's weight, whether it is seen again or not.
        view_decay: The fraction of its weight that a voxel loses each time it is seen again.
        shadow_m: How far behind a surface the hidden space is solid. With 0, the field is the
            distance to the surfaces alone, which is not safe to plan in.
        robot: It is masked out of each frame. The world is then its root link's frame.
        mask_margin_m: How far the mask reaches around the robot.
    """

    def __init__(
        self,
        lower: ArrayLike,
        upper: ArrayLike,
        voxel_m: float,
        *,
        field_m: float | None = None,
        half_life_s: float = math.inf,
        view_decay: float = 0.0,
        shadow_m: float = math.inf,
        robot: Robot | None = None,
        mask_margin_m: float = MASK_MARGIN_M,
    ) -> None:
        self.grid = make_grid(lower, upper, voxel_m, field_m)
        self._half_life_s = require_number("half-life", half_life_s, 1e-3, math.inf)
        self._view_decay = require_number("view decay", view_decay, 0, 1)
        self.shadow_m = require_number("depth of shadows", shadow_m, 0, math.inf)
        self.mask: RobotMask | None = None
        if robot is not None:
            require_robot(robot)
            self.mask = RobotMask(robot, require_number("mask's margin", mask_margin_m, 0, 1))
        self.geometry_channel: Blocks | None = None
        self._geometry_distances: Array | None = None
        self.clear()

    @property
    def field_m(self) -> float:
        """The size of the field's cells."""
        return self.grid.cell_m

    @property
    def nbytes(self) -> int:
        """The memory that both channels take, without the dense field."""
        geometry_bytes = 0 if self.geometry_channel is None else self.geometry_channel.nbytes
        return self.depth_channel.blocks.nbytes + geometry_bytes

    def clear(self) -> None:
        """Forget every depth image, and keep the known shapes."""
        self.depth_channel = DepthChannel(self.grid, self._view_decay, self.shadow_m)
        self.has_readings = False
        self._faded_at_s: float | None = None
        self._field: Field | None = None

    def add_depth(
        self,
        depth_m: ArrayLike,
        intrinsics: ArrayLike,
        camera_to_world: ArrayLike,
        *,
        time_s: float | None = None,
        position: ArrayLike | None = None,
    ) -> None:
        """Fuse one frame. A frame that is refused changes nothing.

        Args:
            depth_m: The depth along the optical axis, (H, W). Zero is no reading, and infinity is
                nothing within range.
            intrinsics: The camera matrix of the rectified image, (3, 3).
            camera_to_world: (4, 4). The camera looks along z, with x to the right and y down.
            time_s: When the frame was taken. A map with a half-life needs it.
            position: The joints' positions at that time, (n,). A map with a robot needs it.
        """
        frame = checked_frame(depth_m, intrinsics, camera_to_world)
        camera = frame.pose[:3, 3]
        away_m = np.linalg.norm(camera - np.clip(camera, self.grid.lower, self.grid.upper))
        if away_m > MAX_DEPTH_M:
            raise InputError(
                f"the camera is {away_m:.0f} m from the workspace: is its pose in millimetres?"
            )
        if self.mask is not None and position is not None:
            joints = finite_numbers("position", position, len(self.mask.robot.joints))
            spheres = self.mask.spheres(joints)
            frame.mask_out(spheres + np.array([0.0, 0.0, 0.0, self.mask.margin_m]))
        elif self.mask is not None or position is not None:
            raise InputError("masking needs both the map's `robot` and each frame's `position`")
        if self._half_life_s < math.inf:
            if time_s is None or not math.isfinite(time_s):
                raise InputError("a map with a half-life needs each frame's `time_s`")
            self._fade(time_s)
        self._field = None
        self.depth_channel.add(frame)
        if self.mask is not None:
            self.depth_channel.visit(spheres)
        self.has_readings = self.has_readings or bool(frame.depth_m.any())

    def set_geometry(self, scene: Scene) -> None:
        """Replace the known shapes, which never fade, by a scene's. What it holds is masked."""
        require_scene(scene)
        shapes = [shape for parts in scene.objects.values() for shape in parts]
        self.geometry_channel = voxelise(self.grid, shapes) if shapes else None
        self._geometry_distances = None
        self._field = None
        if self.mask is not None:
            self.mask.held = scene.held

    def distance(self, points: ArrayLike) -> Array:
        """Return the distance at `points`, (..., 3), which is negative inside an obstacle.

        The first query after a change computes the field.
        """
        return self._interpolate(points)[..., 0].copy()

    def gradient(self, points: ArrayLike) -> Array:
        """Return the gradient of `distance`, (..., 3), pointing away from the nearest surface."""
        return self._interpolate(points)[..., 1:].copy()

    def distance_field(self) -> Field:
        """Return the dense field of both channels. It is computed again only after a change."""
        if self._field is None:
            depth = self.depth_channel
            values = esdf.from_depth(self.grid, depth.blocks, depth.visibility)
            if self.geometry_channel is not None:
                if self._geometry_distances is None:
                    self._geometry_distances = esdf.from_geometry(self.grid, self.geometry_channel)
                np.minimum(values, self._geometry_distances, out=values)
            unseen = None
            if self.has_readings and depth.visibility is not None:
                unseen = depth.visibility == UNSEEN
            hollow = self.has_readings and self.shadow_m < math.inf
            self._field = Field(self.grid, values, hollow, unseen)
        return self._field

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write both channels and the shadows as a NumPy archive."""
        grid = self.grid
        settings = np.r_[grid.lower, grid.upper, grid.voxel_m, grid.cell_m, self.shadow_m]
        arrays = {"settings": settings}
        arrays |= map_file.blocks_to_arrays("depth", self.depth_channel.blocks)
        if self.geometry_channel is not None:
            arrays |= map_file.blocks_to_arrays("geometry", self.geometry_channel)
        if self.depth_channel.visibility is not None:
            arrays["seen"] = self.depth_channel.visibility
        map_file.write_arrays(expand_home(path), arrays)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "DistanceMap":
        """Read a map as it was saved, but with no decay and no robot."""
        content = read_bytes(expand_home(path), MAX_BYTES)
        try:
            arrays = map_file.parse_arrays(content)
            settings = map_file.require_array(arrays, "settings", float, (9,))
            voxel_m, cell_m, shadow_m = settings[6:]
            world = cls(settings[:3], settings[3:6], voxel_m, field_m=cell_m, shadow_m=shadow_m)
            grid = world.grid
            depth = world.depth_channel
            depth.blocks = map_file.blocks_from_arrays("depth", arrays, grid.blocks)
            if shadow_m:
                visibility = map_file.require_array(arrays, "seen", np.uint8, grid.padded)
                depth.visibility = np.array(visibility)
            if "geometry_places" in arrays:
                world.geometry_channel = map_file.blocks_from_arrays(
                    "geometry", arrays, grid.blocks
                )
        except InputError as error:
            raise error_at(path, None, str(error)) from None
        world.has_readings = bool(len(depth.blocks) or np.any(depth.visibility))
        return world

    def _fade(self, time_s: float) -> None:
        """Apply the half-life. It does so in steps, since each one visits every voxel."""
        if self._faded_at_s is None:
            self._faded_at_s = time_s
            return
        half_lives = (time_s - self._faded_at_s) / self._half_life_s
        if half_lives >= 1 / _FADES_PER_HALF_LIFE:
            self.depth_channel.fade(0.5**half_lives)
            self._faded_at_s = time_s
        elif half_lives <= -1:
            # Cameras' stamps may be a little out of order, but this clock has started again.
            self._faded_at_s = time_s

    def _interpolate(self, points: ArrayLike) -> Array:
        """Return the distance and its gradient, (..., 4)."""
        positions = numbers("points", points)
        if positions.shape[-1:] != (3,):
            raise InputError(f"the points have the shape {positions.shape}; expected (..., 3)")
        if not (np.abs(positions) < 1e100).all():
            raise InputError("the points should be finite")
        grid = self.grid
        cells = np.ascontiguousarray((positions.reshape(-1, 3) - grid.lower) / grid.cell_m)
        result = np.empty((len(cells), 4))
        interpolate(self.distance_field().values, grid.cells - 1.0, grid.cell_m, cells, result)
        return result.reshape(*positions.shape[:-1], 4)
