"""Reads sensor_msgs and geometry_msgs by their fields, whether from rclpy or from a bag."""

from typing import Any

import numpy as np

from armtrim._arrays import Array
from armtrim._errors import InputError
from armtrim_motion._map.frame import in_metres
from armtrim_motion._shapes import pose_from

ENCODINGS = {"16UC1": "u2", "32FC1": "f4", "mono16": "u2"}
_MAX_DISTORTION = 0.03  # at the image's corner


def stamp_of(message: Any) -> float:
    return message.header.stamp.sec + message.header.stamp.nanosec / 1e9


def frame_of(message: Any) -> str:
    return message.header.frame_id.lstrip("/")


def pose_of(place: Any, turn: Any) -> Array:
    position = np.array([place.x, place.y, place.z])
    if not np.isfinite(position).all():
        raise InputError("its position is not a number")
    return pose_from(position, np.array([turn.x, turn.y, turn.z, turn.w]))


def depth_of(image: Any, infinity_clears: bool) -> Array:
    """In metres. By REP 117 and 118, NaN and -inf are no reading, and integers are millimetres.

    +inf says only that nothing is within the camera's range, which may end short of an obstacle.
    """
    if image.encoding not in ENCODINGS:
        raise InputError(f"its encoding is '{image.encoding:.40}'; depth is 16UC1 or 32FC1")
    kind = np.dtype("<>"[bool(image.is_bigendian)] + ENCODINGS[image.encoding])
    shape, strides = (image.height, image.width), (image.step, kind.itemsize)
    if image.step < image.width * kind.itemsize or len(image.data) != image.height * image.step:
        sizes = f"{image.width} x {image.height} pixels with a step of {image.step}"
        raise InputError(f"its {len(image.data)} bytes are not {sizes}")
    values: Array = np.ndarray(shape, kind, image.data, strides=strides)
    if kind.kind == "u":
        return in_metres(values, 1e-3)
    return np.where((values > 0) & (infinity_clears | (values < np.inf)), values, 0)


def intrinsics_of(info: Any, image: Any, rectified: bool) -> Array:
    # ROS 1 names them in capitals.
    d, k, p = (np.array(getattr(info, x if hasattr(info, x) else x.upper())) for x in "dkp")
    if (info.width, info.height) != (image.width, image.height):
        sizes = f"{info.width} x {info.height} pixels, and the image has {image.width} x"
        raise InputError(f"its CameraInfo is for {sizes} {image.height}")
    if not (k[0] > 0 and k[4] > 0):
        raise InputError("its CameraInfo has no focal length: the camera is not calibrated")
    if rectified:
        return p.reshape(3, 4)[:, :3] if p[0] else k.reshape(3, 3)
    d, corner = np.r_[d, np.zeros(8)], (k[2] / k[0]) ** 2 + (k[5] / k[4]) ** 2
    above, below = (np.polyval([*d[rows], 1], corner) for rows in ([4, 1, 0], [7, 6, 5]))
    fisheye = info.distortion_model == "equidistant"
    if fisheye or not abs(above - below) < _MAX_DISTORTION * abs(below):
        raise InputError(
            "its lens distorts: name the rectified topic, which has 'rect' in its name"
        )
    return k.reshape(3, 3)
