"""Reads a dense field between its cells."""

import math

from armtrim._arrays import Array
from armtrim_motion._kernels.compiling import kernel


@kernel
def sample(values: Array, last: Array, cell_m: float, points: Array, found: Array) -> None:
    """Trilinear distance and its gradient, (N, 4), at `points` in cells.

    Every surface lies within the grid. So from outside, the way to the grid and the way on from
    there make at least a right angle.
    """
    for n in range(len(points)):
        x = min(max(points[n, 0], 0.0), last[0])
        y = min(max(points[n, 1], 0.0), last[1])
        z = min(max(points[n, 2], 0.0), last[2])
        out_x, out_y, out_z = points[n, 0] - x, points[n, 1] - y, points[n, 2] - z
        i, j, k = int(min(x, last[0] - 1)), int(min(y, last[1] - 1)), int(min(z, last[2] - 1))
        x, y, z = x - i, y - j, z - k
        distance = by_x = by_y = by_z = 0.0
        for corner in range(8):
            a, b, c = corner >> 2, corner >> 1 & 1, corner & 1
            value = values[i + a, j + b, k + c] / cell_m
            u, v, w = x if a else 1 - x, y if b else 1 - y, z if c else 1 - z
            distance += value * u * v * w
            by_x += value * (2 * a - 1) * v * w
            by_y += value * u * (2 * b - 1) * w
            by_z += value * u * v * (2 * c - 1)
        beyond = math.sqrt(out_x * out_x + out_y * out_y + out_z * out_z)
        if beyond:
            whole = math.hypot(distance, beyond) if distance > 0 else distance + beyond
            inner, outer = (distance / whole, 1 / whole) if distance > 0 else (1.0, 1 / beyond)
            by_x = out_x * outer if out_x else by_x * inner
            by_y = out_y * outer if out_y else by_y * inner
            by_z = out_z * outer if out_z else by_z * inner
            distance = whole
        found[n, 0], found[n, 1], found[n, 2], found[n, 3] = distance * cell_m, by_x, by_y, by_z
