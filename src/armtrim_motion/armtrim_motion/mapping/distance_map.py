"""The map's interface."""

import io
import math
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from armtrim.arrays import Array
from armtrim.errors import InputError, error_at
from armtrim.files import MEGABYTE, expand_home, read_bytes, unpack_arrays, write_atomically
from armtrim_motion.arguments import finite_numbers, numbers, require_number
from armtrim_motion.mapping import esdf
from armtrim_motion.mapping.esdf import Field
from armtrim_motion.mapping.grid import MAX_BYTES, Blocks, grid_of
from armtrim_motion.mapping.kernels.esdf import sample
from armtrim_motion.mapping.kernels.tsdf import BLOCK, SOLID
from armtrim_motion.mapping.tsdf import MAX_DEPTH_M, DepthChannel, checked, mask_out

if TYPE_CHECKING:
    from armtrim.robot.robot import Robot
    from armtrim_motion.mapping.body import Body
    from armtrim_motion.planning.scene import Scene

MASK_MARGIN_M = 0.03
_FADES_A_HALF_LIFE = 4


class DistanceMap:
    """The signed distance to what depth cameras have seen, and to known shapes.

    Space that no camera has seen reads as free. Without `shadow_m` that includes the space behind
    a wall, from 4 voxels on: set it on a map to plan in. A map is for one thread at a time.

    Args:
        lower, upper: The workspace's corners, (3,). Nothing outside it is mapped.
        voxel_m: The size of the voxels into which depth is fused.
        field_m: The size of the dense field's cells: 1, 2 or 4 voxels. None: the finest that fits.
        half_life_s: Of every reading's weight, seen again or not.
        view_decay: The share of its weight that a voxel loses each time it is seen anew.
        shadow_m: So far behind a surface, space that was not seen free is solid.
        robot: Its body is masked out of each frame. The world is then its root link's frame.
        mask_margin_m: How far around that body.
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
        shadow_m: float = 0.0,
        robot: "Robot | None" = None,
        mask_margin_m: float = MASK_MARGIN_M,
    ) -> None:
        self.grid = grid_of(lower, upper, voxel_m, field_m)
        self._half_life_s = require_number("half-life", half_life_s, 1e-3, math.inf)
        self._view_decay = require_number("view decay", view_decay, 0, 1)
        self.shadow_m = require_number("depth of shadows", shadow_m, 0, math.inf)
        self.body: Body | None = None
        if robot is not None:
            from armtrim.robot.robot import require_robot
            from armtrim_motion.mapping import body

            require_robot(robot)
            self.body = body.Body(robot, require_number("mask's margin", mask_margin_m, 0, 1))
        self.geometry_channel: Blocks | None = None
        self._to_geometry: Array | None = None
        self.clear()

    @property
    def field_m(self) -> float:
        """The size of the field's cells."""
        return self.grid.cell_m

    @property
    def nbytes(self) -> int:
        """The memory that both channels hold, without the dense field."""
        return self.depth_channel.blocks.nbytes + (
            0 if self.geometry_channel is None else self.geometry_channel.nbytes
        )

    def clear(self) -> None:
        """Forgets every depth image."""
        self.depth_channel = DepthChannel(self.grid, self._view_decay, self.shadow_m)
        self._faded_s, self.has_readings = math.inf, False
        self._latest: Field | None = None

    def add_depth(
        self,
        depth_m: ArrayLike,
        intrinsics: ArrayLike,
        camera_to_world: ArrayLike,
        *,
        time_s: float | None = None,
        position: ArrayLike | None = None,
    ) -> None:
        """Fuses one frame. One that is refused changes nothing.

        Args:
            depth_m: (H, W), along the optical axis. 0: no reading; infinity: nothing within range.
            intrinsics: (3, 3), of the rectified image.
            camera_to_world: (4, 4). The camera looks along z, with x to the right and y down.
            time_s: When it was taken. A map with a half-life needs it.
            position: The joints' positions then, (n,). A map with a robot needs it.
        """
        frame, grid = checked(depth_m, intrinsics, camera_to_world), self.grid
        place = frame.pose[:3, 3]
        if (away_m := np.linalg.norm(place - np.clip(place, grid.lower, grid.upper))) > MAX_DEPTH_M:
            raise InputError(
                f"the camera is {away_m:.0f} m from the workspace: is its pose in millimetres?"
            )
        if (position is None) != (self.body is None):
            raise InputError("masking needs both the map's `robot` and each frame's `position`")
        if self.body is not None and position is not None:
            joints = finite_numbers("position", position, len(self.body.robot.joints))
            mask_out(frame, self.body.spheres(joints))
        if self._half_life_s < math.inf:
            if time_s is None or not math.isfinite(time_s):
                raise InputError("a map with a half-life needs each frame's `time_s`")
            self._fade(time_s)
        self._latest = None
        self.depth_channel.add(frame)
        self.has_readings = self.has_readings or bool(frame.depth_m.any())

    def set_geometry(self, scene: "Scene") -> None:
        """The scene's shapes replace those before, and never fade. What it holds is masked."""
        from armtrim_motion.mapping.tsdf import stamped
        from armtrim_motion.planning.scene import require_scene

        require_scene(scene)
        shapes = [shape for parts in scene.objects.values() for shape in parts]
        self.geometry_channel = stamped(self.grid, shapes) if shapes else None
        self._to_geometry = self._latest = None
        if self.body:
            self.body.held = scene.held

    def distance(self, points: ArrayLike) -> Array:
        """(..., 3) -> (...), negative inside. The first query after a change computes the field."""
        return self._sample(points)[..., 0].copy()

    def gradient(self, points: ArrayLike) -> Array:
        """(..., 3) -> (..., 3): of `distance`, so it points away from the nearest surface."""
        return self._sample(points)[..., 1:].copy()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Both channels and the shadows, as a NumPy archive."""
        grid, seen = self.grid, self.depth_channel.seen
        settings = [*grid.lower, *grid.upper, grid.voxel_m, grid.cell_m, self.shadow_m]
        arrays = {"settings": np.array(settings), **arrays_of("depth", self.depth_channel.blocks)}
        if self.geometry_channel is not None:
            arrays |= arrays_of("geometry", self.geometry_channel)
        write_arrays(expand_home(path), arrays | ({} if seen is None else {"seen": seen}))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "DistanceMap":
        """As it was saved, but with no decay and no robot."""
        content = read_bytes(expand_home(path), MAX_BYTES)
        try:
            arrays = parse_arrays(content)
            *corners, voxel_m, cell_m, shadow_m = entry(arrays, "settings", float, (9,))
            world = cls(corners[:3], corners[3:], voxel_m, field_m=cell_m, shadow_m=shadow_m)
            grid, depth = world.grid, world.depth_channel
            depth.blocks = blocks_of("depth", arrays, grid.blocks)
            if shadow_m:
                depth.seen = np.array(entry(arrays, "seen", np.uint8, grid.padded))
            if "geometry_places" in arrays:
                world.geometry_channel = blocks_of("geometry", arrays, grid.blocks)
        except InputError as error:
            raise error_at(path, None, str(error)) from None
        world.has_readings = bool(len(depth.blocks) or np.any(depth.seen))
        return world

    def distance_field(self) -> Field:
        if self._latest is None:
            values = esdf.from_depth(self.grid, self.depth_channel.blocks, self.depth_channel.seen)
            if self.geometry_channel is not None:
                if self._to_geometry is None:
                    self._to_geometry = esdf.from_geometry(self.grid, self.geometry_channel)
                np.minimum(values, self._to_geometry, out=values)
            self._latest = Field(self.grid, values, self.has_readings and not self.shadow_m)
        return self._latest

    def _fade(self, time_s: float) -> None:
        """In steps, since each one visits every voxel. Cameras' stamps may be out of order."""
        half_lives = (time_s - self._faded_s) / self._half_life_s
        if half_lives >= 1 / _FADES_A_HALF_LIFE:
            self.depth_channel.fade(0.5**half_lives)
        if not -1 < half_lives < 1 / _FADES_A_HALF_LIFE:
            self._faded_s = time_s

    def _sample(self, points: ArrayLike) -> Array:
        places, grid = numbers("points", points), self.grid
        if places.shape[-1:] != (3,):
            raise InputError(f"the points have the shape {places.shape}; expected (..., 3)")
        if not (np.abs(places) < 1e100).all():
            raise InputError("the points should be finite")
        cells = np.ascontiguousarray((places.reshape(-1, 3) - grid.lower) / grid.cell_m)
        found = np.empty((len(cells), 4))
        sample(self.distance_field().values, grid.cells - 1.0, grid.cell_m, cells, found)
        return found.reshape(*places.shape[:-1], 4)


# MERGED: A map as a file: a NumPy archive of its settings and its blocks.

FORMAT = 1
_MAX_UNPACKED_BYTES = 2 * MAX_BYTES + 256 * MEGABYTE
Arrays = Mapping[str, np.ndarray]


def write_arrays(path: Path, arrays: Arrays) -> None:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, values in {"format": np.array(FORMAT), **arrays}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, values, allow_pickle=False)
    write_atomically(path, content.getvalue())


def parse_arrays(content: bytes) -> Arrays:
    try:
        arrays = unpack_arrays(content, _MAX_UNPACKED_BYTES)
    except InputError:
        raise InputError("is not a map that `armtrim map` wrote, or is damaged") from None
    if (version := entry(arrays, "format", np.int64, ())) != FORMAT:
        raise InputError(f"is a map of format {version}; this armtrim reads format {FORMAT}")
    return arrays


def entry(arrays: Arrays, name: str, kind: type, shape: tuple[int, ...] | None) -> np.ndarray:
    """A `shape` of None is a list of any length."""
    found = arrays.get(name, np.array(None))
    if found.dtype != kind or found.shape != ((found.size,) if shape is None else shape):
        raise InputError(f"is not a whole map: '{name}' is missing, or of another shape")
    return found


def arrays_of(channel: str, blocks: Blocks) -> dict[str, np.ndarray]:
    rows = blocks.table.ravel()[places := blocks.places()]
    parts = {"places": places, "solid": np.flatnonzero(blocks.table == SOLID)}
    parts |= {name: blocks.pool[name][rows] for name in ("sdf", "weight")}
    return {f"{channel}_{name}": values for name, values in parts.items()}


def blocks_of(channel: str, arrays: Arrays, shape: tuple[int, ...]) -> Blocks:
    places, solid = (entry(arrays, f"{channel}_{k}", np.int64, None) for k in ("places", "solid"))
    used = np.r_[places, solid]
    if len(np.unique(used)) < len(used) or ((used < 0) | (used >= math.prod(shape))).any():
        raise InputError(f"is damaged: its {channel} blocks repeat, or lie outside its workspace")
    kinds, size = {"sdf": np.int16, "weight": np.uint8}, (len(places), BLOCK)
    voxels = {name: entry(arrays, f"{channel}_{name}", kind, size) for name, kind in kinds.items()}
    blocks = Blocks(shape)
    rows = blocks.claim(places)
    blocks.table.reshape(-1)[solid] = SOLID
    for name, values in voxels.items():
        blocks.pool[name][rows] = values
    return blocks
