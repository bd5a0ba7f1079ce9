"""Reads a dense distance field between its cells."""

import math

from armtrim.arrays import Array
from armtrim_motion.kernels.simd import kernel


@kernel
def interpolate(values: Array, last: Array, cell_m: float, points: Array, result: Array) -> None:
    """Fill `result`, (N, 4), with the trilinear distance in metres and its gradient.

    `points`, (N, 3), are in cells, and `last` is the index of the last cell on each axis. Every
    surface lies within the grid. So for a point outside, the way to the grid and the way on from
    there make at least a right angle, and their hypotenuse is a lower bound.
    """
    for n in range(len(points)):
        x = min(max(points[n, 0], 0.0), last[0])
        y = min(max(points[n, 1], 0.0), last[1])
        z = min(max(points[n, 2], 0.0), last[2])
        outside_x = points[n, 0] - x
        outside_y = points[n, 1] - y
        outside_z = points[n, 2] - z
        i = int(min(x, last[0] - 1))
        j = int(min(y, last[1] - 1))
        k = int(min(z, last[2] - 1))
        x -= i
        y -= j
        z -= k

        distance = 0.0
        slope_x = slope_y = slope_z = 0.0
        for corner in range(8):
            a = corner >> 2
            b = corner >> 1 & 1
            c = corner & 1
            value = values[i + a, j + b, k + c] / cell_m
            u = x if a else 1 - x
            v = y if b else 1 - y
            w = z if c else 1 - z
            distance += value * u * v * w
            slope_x += value * (2 * a - 1) * v * w
            slope_y += value * u * (2 * b - 1) * w
            slope_z += value * u * v * (2 * c - 1)

        outside = math.sqrt(outside_x * outside_x + outside_y * outside_y + outside_z * outside_z)
        if outside:
            if distance > 0:
                total = math.hypot(distance, outside)
                inside_scale = distance / total
                outside_scale = 1 / total
            else:
                total = distance + outside
                inside_scale = 1.0
                outside_scale = 1 / outside
            slope_x = outside_x * outside_scale if outside_x else slope_x * inside_scale
            slope_y = outside_y * outside_scale if outside_y else slope_y * inside_scale
            slope_z = outside_z * outside_scale if outside_z else slope_z * inside_scale
            distance = total
        result[n, 0] = distance * cell_m
        result[n, 1] = slope_x
        result[n, 2] = slope_y
        result[n, 3] = slope_z
