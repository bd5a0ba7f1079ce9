"""Reads sensor_msgs and geometry_msgs by their fields, whether from rclpy or from a bag."""

from typing import Any

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError
from armtrim_motion.geometry.shapes import pose_from
from armtrim_motion.mapping.tsdf import in_metres

ENCODINGS = {"16UC1": "u2", "32FC1": "f4", "mono16": "u2"}
_MAX_DISTORTION = 0.03  # The relative radial distortion at the image's corner.


def read_stamp(message: Any) -> float:
    """Return the stamp of a message's header, in seconds."""
    return message.header.stamp.sec + message.header.stamp.nanosec / 1e9


def read_frame_id(message: Any) -> str:
    """Return the frame of a message's header, without a leading slash."""
    return message.header.frame_id.lstrip("/")


def read_pose(point: Any, quaternion: Any) -> Array:
    """Return the transform, (4, 4), of a Point or Vector3 and a Quaternion."""
    position = np.array([point.x, point.y, point.z])
    if not np.isfinite(position).all():
        raise InputError("its position is not a number")
    return pose_from(position, np.array([quaternion.x, quaternion.y, quaternion.z, quaternion.w]))


def read_depth(image: Any, infinity_clears: bool) -> Array:
    """Return an Image's depth in metres, with zero for no reading.

    By REP 117 and 118, NaN and -inf are no reading, and integers are millimetres. +inf says only
    that nothing is within the camera's range, which may end short of an obstacle, so it is no
    reading either unless `infinity_clears`.
    """
    if image.encoding not in ENCODINGS:
        raise InputError(f"its encoding is '{image.encoding:.40}'; depth is 16UC1 or 32FC1")
    byte_order = ">" if image.is_bigendian else "<"
    dtype = np.dtype(byte_order + ENCODINGS[image.encoding])
    if image.step < image.width * dtype.itemsize or len(image.data) != image.height * image.step:
        sizes = f"{image.width} x {image.height} pixels with a step of {image.step}"
        raise InputError(f"its {len(image.data)} bytes are not {sizes}")
    shape = (image.height, image.width)
    values: Array = np.ndarray(shape, dtype, image.data, strides=(image.step, dtype.itemsize))
    if dtype.kind == "u":
        return in_metres(values, 1e-3)
    valid = values > 0
    if not infinity_clears:
        valid &= values < np.inf
    return np.where(valid, values, 0)


def read_intrinsics(info: Any, image: Any, rectified: bool) -> Array:
    """Return an image's camera matrix, (3, 3), from its CameraInfo. A distorted one is refused."""
    if (info.width, info.height) != (image.width, image.height):
        raise InputError(
            f"its CameraInfo is for {info.width} x {info.height} pixels, "
            f"and the image has {image.width} x {image.height}"
        )
    matrix = _info_array(info, "k").reshape(3, 3)
    if not (matrix[0, 0] > 0 and matrix[1, 1] > 0):
        raise InputError("its CameraInfo has no focal length: the camera is not calibrated")
    if rectified:
        projection = _info_array(info, "p").reshape(3, 4)
        return projection[:, :3] if projection[0, 0] else matrix
    if _distorts(info, matrix):
        raise InputError(
            "its lens distorts: name the rectified topic, which has 'rect' in its name"
        )
    return matrix


def _info_array(info: Any, name: str) -> Array:
    """Return a field of a CameraInfo. ROS 1 names them in capitals."""
    return np.array(getattr(info, name if hasattr(info, name) else name.upper()))


def _distorts(info: Any, matrix: Array) -> bool:
    """Return whether the lens is a fisheye, or its radial distortion is too large to ignore."""
    if info.distortion_model == "equidistant":
        return True
    k1, k2, _, _, k3, k4, k5, k6 = np.r_[_info_array(info, "d"), np.zeros(8)][:8]
    radius_squared = (matrix[0, 2] / matrix[0, 0]) ** 2 + (matrix[1, 2] / matrix[1, 1]) ** 2
    numerator = np.polyval([k3, k2, k1, 1], radius_squared)
    denominator = np.polyval([k6, k5, k4, 1], radius_squared)
    return not abs(numerator - denominator) < _MAX_DISTORTION * abs(denominator)
