import numpy as np
from scipy.spatial.transform import Rotation

from armtrim_motion.geometry.shapes import Shape, triangles_of
from armtrim_sim.camera import INTRINSICS, NOISE_M, DepthCamera
from depth_support import Ball, Box, depth_of, looking


def test_it_sees_what_closed_forms_say_with_noise_that_grows_with_distance():
    moved, camera = np.eye(4), looking((1.0, -1.2, 1.5), (0, 0, 0.2))
    moved[:3] = np.c_[Rotation.from_rotvec([0.3, 0.5, 0.2]).as_matrix(), (0.4, 0.2, 0.4)]
    box, lifted = Shape("box", np.array([0.3, 0.2, 0.4]), np.eye(4)), np.eye(4)
    lifted[:3, 3] = -0.4, 0, 0.3
    mesh = Shape("mesh", triangles_of(box) + np.array([0, -0.5, 0.2]), np.eye(4))
    things = [[box], [], [Shape("sphere", np.array([0.2]), lifted), mesh]]
    depth = DepthCamera(things).render([moved], camera)
    solids = [Box(moved[:3, 3], box.size, moved[:3, :3]), Box((0, -0.5, 0.2), box.size)]
    solids += [Ball(lifted[:3, 3], 0.2), Box((0, 0, -1), (99, 99, 2))]
    exact = depth_of(solids, camera, INTRINSICS)
    errors = ((depth - exact) / (NOISE_M * exact**2))[exact < 6]
    assert np.abs(errors).max() < 5
    assert 0.95 < errors.std() < 1.05
