"""A pinhole camera. `lens` is fx, fy, cx, cy, a transform is (3, 4), and lengths are in metres."""

import math

from armtrim._arrays import Array
from armtrim_motion._kernels.compiling import inlined, inner, kernel
from armtrim_motion._kernels.tables import Table

_MAX_SLOPE = 3.0  # 72 degrees from facing the camera
_MAX_BEND = 1.5  # a step in depth reads up to 2, however deep
_NEAREST_M = 1e-3
_PROBES = 12  # across a window, at most


@inlined
def apply(transform: Array, x: float, y: float, z: float) -> tuple[float, float, float]:
    return (
        transform[0, 0] * x + transform[0, 1] * y + transform[0, 2] * z + transform[0, 3],
        transform[1, 0] * x + transform[1, 1] * y + transform[1, 2] * z + transform[1, 3],
        transform[2, 0] * x + transform[2, 1] * y + transform[2, 2] * z + transform[2, 3],
    )


@inlined
def behind(depth: Array, lens: Array, x: float, y: float, z: float) -> float:
    """How far the surface lies behind a point in the camera's frame. NaN: no reading."""
    if z > _NEAREST_M:
        inverse = 1 / z
        u, v = lens[0] * x * inverse + lens[2] + 0.5, lens[1] * y * inverse + lens[3] + 0.5
        if 0 <= u < depth.shape[1] and 0 <= v < depth.shape[0]:
            reading = depth[int(v), int(u)]
            return reading - z if reading > 0 else math.nan
    return math.nan


@inlined
def outline(
    depth: Array, lens: Array, x: float, y: float, z: float, radius: float
) -> tuple[int, int, int, int]:
    """The ranges of columns and rows that may show a sphere."""
    near, far = max(z - radius, _NEAREST_M), z + radius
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
def past_border(depth: Array, lens: Array, x: float, y: float, z: float, reach_m: float) -> float:
    """As `behind`, for a point up to `reach_m` outside the view, if the surface at the image's
    border goes on straight. Over a plane, the inverse of depth is linear in the pixel."""
    height, width = depth.shape
    if z < _NEAREST_M:
        return math.nan
    u, v = lens[0] * x / z + lens[2], lens[1] * y / z + lens[3]
    column, row = min(max(u, 0.0), width - 1.0), min(max(v, 0.0), height - 1.0)
    outside_m = z * math.hypot((u - column) / lens[0], (v - row) / lens[1])
    u, v = 2 * column - u + 0.5, 2 * row - v + 0.5
    if not (0 < outside_m < reach_m and 0 <= u < width and 0 <= v < height):
        return math.nan
    border, within = depth[int(row + 0.5), int(column + 0.5)], depth[int(v), int(u)]
    if border - z > _MAX_SLOPE * reach_m:
        return border - z
    if border > 0 and within > 0 and abs(border - within) < _MAX_SLOPE * outside_m:
        return 1 / (2 / border - 1 / within) - z
    return math.nan


@inlined
def _inverse(depth: Array, lens: Array, x: float, y: float, z: float) -> float:
    """One over the reading that a point's pixel has."""
    return 1 / (z + behind(depth, lens, x, y, z))


@inner
def below(
    depth: Array, lens: Array, x: float, y: float, z: float, hidden_m: float, reach_m: float
) -> float:
    """How far a hidden point lies below the plane through the readings around it. NaN near the
    surface's outline, where the point is as likely to be beside the object as inside it.

    That plane is normal . point = 1, so the inverse of depth is linear over it at any angle.
    """
    r, middle = min(hidden_m, reach_m), 1 / (z - hidden_m)
    left, right = _inverse(depth, lens, x - r, y, z), _inverse(depth, lens, x + r, y, z)
    above, under = _inverse(depth, lens, x, y - r, z), _inverse(depth, lens, x, y + r, z)
    a, b = (right - left) * z / (2 * r), (under - above) * z / (2 * r)
    per_normal = 1 / math.sqrt(a * a + b * b + (middle - (a * x + b * y) / z) ** 2)
    bend = max(abs(left + right - 2 * middle), abs(above + under - 2 * middle)) * z * per_normal
    return (middle * z - 1) * per_normal if bend < _MAX_BEND * r else math.nan


@inner
def nearest(depth: Array, lens: Array, x: float, y: float, z: float, reach_m: float) -> float:
    """The distance to the nearest reading, of those that show within `reach_m` of a point."""
    left, right, top, bottom = outline(depth, lens, x, y, z, reach_m)
    least = math.inf
    for v in range(top, bottom, 1 + max(bottom - top, 0) // _PROBES):
        for u in range(left, right, 1 + max(right - left, 0) // _PROBES):
            d = depth[v, u]
            if d > 0 and abs(d - z) < reach_m:
                a, b = (u - lens[2]) / lens[0] * d - x, (v - lens[3]) / lens[1] * d - y
                least = min(least, a * a + b * b + (d - z) * (d - z))
    return math.sqrt(least)


@kernel
def mask(depth: Array, lens: Array, spheres: Array, masked: Table) -> None:
    """Marks the pixels whose points lie in `spheres`, (S, 4) in the camera's frame."""
    for s in range(len(spheres)):
        x, y, z, radius = spheres[s, 0], spheres[s, 1], spheres[s, 2], spheres[s, 3]
        left, right, top, bottom = outline(depth, lens, x, y, z, radius)
        for v in range(top, bottom):
            for u in range(left, right):
                d = depth[v, u]
                if not masked[v, u] and d > 0 and abs(d - z) < radius:
                    a, b = (u - lens[2]) / lens[0] * d - x, (v - lens[3]) / lens[1] * d - y
                    masked[v, u] = a * a + b * b + (d - z) * (d - z) < radius * radius
