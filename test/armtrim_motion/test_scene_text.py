"""MoveIt's .scene files."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from armtrim import InputError
from armtrim_motion import read_scene
from armtrim_motion.geometry.shapes import triangles_of
from motion_scenes import written

SCENE = """\
cell
* tool rack
1 0 0
0 0 0.7071068 0.7071068
2
box
0.6 0.4 0.05
0.5 0 0
0 0 0 1
0 0 0 0
cylinder
0.02 0.8
0 0 0.4
0 0 0 1
0.5 0.5 0.5 1
1
hook
0 0 1
0 0 0 1
* sheet
0 0 2
0 0 0 1
1
mesh
3 1
0 0 0
1 0 0
0 1 0
0 2 1
0 0 0
0 0 0 1
0 0 0 0
0
.
"""
OLDER = "(noname)+\n* ball\n1\nsphere\n0.1\n0 0 1\n0 0 0 1\n0 0 0 0\n.\n"


def test_shapes_follow_their_objects_pose(arm, tmp_path):
    objects = read_scene(written(tmp_path, SCENE, "cell.scene"), arm).objects
    box, cylinder = objects["tool rack"]
    corners = triangles_of(box).reshape(-1, 3)
    assert_allclose(
        [corners.min(0), corners.max(0)], [[0.8, 0.2, -0.025], [1.2, 0.8, 0.025]], atol=1e-6
    )
    assert_allclose(np.ptp(triangles_of(cylinder), axis=(0, 1)), [0.04, 0.04, 0.8], atol=1e-3)
    assert_allclose(triangles_of(objects["sheet"][0]), [[[0, 0, 2], [0, 1, 2], [1, 0, 2]]])


def test_the_older_form_has_no_object_poses(arm, tmp_path):
    (ball,) = read_scene(written(tmp_path, OLDER, "old.scene"), arm).objects["ball"]
    assert (ball.kind, ball.size.tolist(), ball.pose[2, 3]) == ("sphere", [0.1], 1)


def test_a_file_that_is_cut_anywhere_is_refused(arm, tmp_path):
    for length in range(len(SCENE) - 1):
        with pytest.raises(InputError, match=r"cut\.scene"):
            read_scene(written(tmp_path, SCENE[:length], "cut.scene"), arm)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("box", "cube", ":6: 'cube' is not a shape"),
        ("0.6 0.4", "0,6 0,4", ":7: the size of a box needs numbers"),
        ("0 2 1", "0 3 1", ":29: the number of a vertex should be 0 to 2"),
        ("3 1", "3 999999999", ":25: the number of triangles should be 0 to 200000"),
        (".\n", ".\n* late\n", ":35: goes on after"),
    ],
)
def test_a_wrong_file_is_refused_with_its_line(arm, tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        read_scene(written(tmp_path, SCENE.replace(old, new), "cell.scene"), arm)
