"""Queries of a depth image through a pinhole camera.

`lens` is (fx, fy, cx, cy). Points are in the camera's frame, and lengths are in metres.
"""

import math

from armtrim.arrays import Array
from armtrim_motion.kernels.simd import inlined, inner, kernel
from armtrim_motion.kernels.tables import Table

_MAX_SLOPE = 3.0  # That of a surface 72 degrees from facing the camera.
_MAX_BEND = 1.5  # A step in depth reads up to 2, however deep it is.
_NEAREST_M = 1e-3
_MAX_PROBES = 12  # Pixels that are read across a window.


@inlined
def transform_point(transform: Array, x: float, y: float, z: float) -> tuple[float, float, float]:
    """Apply the first three rows of a homogeneous transform to a point."""
    return (
        transform[0, 0] * x + transform[0, 1] * y + transform[0, 2] * z + transform[0, 3],
        transform[1, 0] * x + transform[1, 1] * y + transform[1, 2] * z + transform[1, 3],
        transform[2, 0] * x + transform[2, 1] * y + transform[2, 2] * z + transform[2, 3],
    )


@inlined
def projective_distance(depth: Array, lens: Array, x: float, y: float, z: float) -> float:
    """Return how far the surface lies behind a point, or NaN if its pixel has no reading."""
    if z > _NEAREST_M:
        inverse = 1 / z
        u = lens[0] * x * inverse + lens[2] + 0.5
        v = lens[1] * y * inverse + lens[3] + 0.5
        if 0 <= u < depth.shape[1] and 0 <= v < depth.shape[0]:
            reading = depth[int(v), int(u)]
            return reading - z if reading > 0 else math.nan
    return math.nan


@inlined
def sphere_window(
    depth: Array, lens: Array, x: float, y: float, z: float, radius: float
) -> tuple[int, int, int, int]:
    """Return the pixels that may show a sphere, as the bounds (left, right, top, bottom)."""
    near = max(z - radius, _NEAREST_M)
    far = z + radius
    if far < near:
        return 0, 0, 0, 0
    left = lens[0] * min((x - radius) / near, (x - radius) / far) + lens[2]
    right = lens[0] * max((x + radius) / near, (x + radius) / far) + lens[2]
    top = lens[1] * min((y - radius) / near, (y - radius) / far) + lens[3]
    bottom = lens[1] * max((y + radius) / near, (y + radius) / far) + lens[3]
    height, width = depth.shape
    return (
        max(int(left), 0),
        min(int(right + 2), width),
        max(int(top), 0),
        min(int(bottom + 2), height),
    )


@inner
def extrapolated_distance(
    depth: Array, lens: Array, x: float, y: float, z: float, reach_m: float
) -> float:
    """Return the projective distance of a point up to `reach_m` outside the view, or NaN.

    The surface at the image's border is taken to go on straight. Over a plane, the inverse of
    depth is linear in the pixel, so it is extrapolated from the pixel mirrored in the border.
    """
    height, width = depth.shape
    if z < _NEAREST_M:
        return math.nan
    u = lens[0] * x / z + lens[2]
    v = lens[1] * y / z + lens[3]
    column = min(max(u, 0.0), width - 1.0)
    row = min(max(v, 0.0), height - 1.0)
    outside_m = z * math.hypot((u - column) / lens[0], (v - row) / lens[1])
    mirror_u = 2 * column - u + 0.5
    mirror_v = 2 * row - v + 0.5
    if not (0 < outside_m < reach_m and 0 <= mirror_u < width and 0 <= mirror_v < height):
        return math.nan
    border = depth[int(row + 0.5), int(column + 0.5)]
    mirrored = depth[int(mirror_v), int(mirror_u)]
    if border - z > _MAX_SLOPE * reach_m:
        return border - z
    if border > 0 and mirrored > 0 and abs(border - mirrored) < _MAX_SLOPE * outside_m:
        return 1 / (2 / border - 1 / mirrored) - z
    return math.nan


@inlined
def _inverse_depth(depth: Array, lens: Array, x: float, y: float, z: float) -> float:
    """Return one over the reading at a point's pixel."""
    return 1 / (z + projective_distance(depth, lens, x, y, z))


@inner
def depth_below_plane(
    depth: Array, lens: Array, x: float, y: float, z: float, hidden_m: float, reach_m: float
) -> float:
    """Return how far a hidden point lies below the plane through the readings around it.

    That plane is normal . point = 1, so the inverse of depth is linear over it at any angle. The
    result is NaN near the surface's outline, where the point is as likely to be beside the object
    as inside it.
    """
    radius = min(hidden_m, reach_m)
    middle = 1 / (z - hidden_m)
    left = _inverse_depth(depth, lens, x - radius, y, z)
    right = _inverse_depth(depth, lens, x + radius, y, z)
    above = _inverse_depth(depth, lens, x, y - radius, z)
    under = _inverse_depth(depth, lens, x, y + radius, z)
    normal_x = (right - left) * z / (2 * radius)
    normal_y = (under - above) * z / (2 * radius)
    normal_z = middle - (normal_x * x + normal_y * y) / z
    per_normal = 1 / math.sqrt(normal_x * normal_x + normal_y * normal_y + normal_z**2)
    bend = max(abs(left + right - 2 * middle), abs(above + under - 2 * middle)) * z * per_normal
    return (middle * z - 1) * per_normal if bend < _MAX_BEND * radius else math.nan


@inner
def distance_to_readings(
    depth: Array, lens: Array, x: float, y: float, z: float, reach_m: float
) -> float:
    """Return the distance to the nearest of the readings that show within `reach_m` of a point."""
    left, right, top, bottom = sphere_window(depth, lens, x, y, z, reach_m)
    least = math.inf
    for v in range(top, bottom, 1 + max(bottom - top, 0) // _MAX_PROBES):
        for u in range(left, right, 1 + max(right - left, 0) // _MAX_PROBES):
            reading = depth[v, u]
            dz = reading - z
            if reading > 0 and abs(dz) < reach_m:
                dx = (u - lens[2]) / lens[0] * reading - x
                dy = (v - lens[3]) / lens[1] * reading - y
                least = min(least, dx * dx + dy * dy + dz * dz)
    return math.sqrt(least)


@kernel
def mask_spheres(depth: Array, lens: Array, spheres: Array, masked: Table) -> None:
    """Mark in `masked` the pixels whose points lie in `spheres`, (S, 4)."""
    for sphere in range(len(spheres)):
        x = spheres[sphere, 0]
        y = spheres[sphere, 1]
        z = spheres[sphere, 2]
        radius = spheres[sphere, 3]
        left, right, top, bottom = sphere_window(depth, lens, x, y, z, radius)
        for v in range(top, bottom):
            for u in range(left, right):
                reading = depth[v, u]
                dz = reading - z
                if not masked[v, u] and reading > 0 and abs(dz) < radius:
                    dx = (u - lens[2]) / lens[0] * reading - x
                    dy = (v - lens[3]) / lens[1] * reading - y
                    masked[v, u] = dx * dx + dy * dy + dz * dz < radius * radius
