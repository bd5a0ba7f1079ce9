"""Shapes, fitted spheres, URDFs and SRDFs. Nothing here runs a kernel."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from armtrim import InputError, load_robot
from armtrim.robot.load import with_description
from armtrim_motion import Scene
from armtrim_motion.geometry.shapes import Shape, triangles_of
from armtrim_motion.geometry.spheres import MAX_SPHERES, spheres_around
from armtrim_motion.geometry.urdf import read_spheres, read_srdf
from motion_scenes import box_at, written
from support import edit


def test_shapes_from_python_are_checked():
    with pytest.raises(InputError, match="needs 3 sizes"):
        Scene().with_box("box", (1, -1, 1), (0, 0, 0))
    with pytest.raises(InputError, match="not a rigid transform"):
        Scene().with_sphere("ball", 1, np.diag([1, 1, -1, 1]))


def outside_box(box, points):
    return np.linalg.norm(np.maximum(np.abs(points - box.pose[:3, 3]) - box.size / 2, 0), axis=-1)


def test_fitted_spheres_cover_a_bent_mesh_and_leave_its_hollow_free():
    boxes = [box_at((0.3, 0.06, 0.06), (0.12, 0, 0)), box_at((0.06, 0.06, 0.24), (0, 0, 0.15))]
    triangles = np.concatenate([triangles_of(box) for box in boxes])
    spheres, random = (
        spheres_around([Shape("mesh", triangles, np.eye(4))]),
        np.random.default_rng(0),
    )
    surface = (random.dirichlet([0.3] * 3, 300) @ triangles).reshape(-1, 3)
    assert len(spheres) <= MAX_SPHERES
    assert (cdist(surface, spheres[:, :3]) - spheres[:, 3]).min(axis=1).max() <= 1e-12
    rays = random.normal(size=(200, 1, 3))
    skin = spheres[:, :3] + spheres[:, 3:] * rays / np.linalg.norm(rays, axis=-1, keepdims=True)
    assert np.minimum(*(outside_box(box, skin) for box in boxes)).max() < 0.03


def test_a_meshs_file_is_found_scaled_and_missed(profile):
    urdf, box = profile.with_name("robot.urdf"), box_at((300, 50, 50), (150, 0, 0))
    mesh = '<geometry><mesh filename="fore.obj" scale="0.001 0.001 0.001"/></geometry>'
    edit(urdf, '<link name="fore">', f'<link name="fore"><collision>{mesh}</collision>')
    with pytest.raises(InputError, match=r"robot.urdf:10: link 'fore': the mesh 'fore.obj' is not"):
        read_spheres(load_robot(profile))
    corners = triangles_of(box).reshape(-1, 3)
    faces = [f"f {k + 1} {k + 2} {k + 3}" for k in range(0, len(corners), 3)]
    written(
        urdf.parent, "\n".join([*(f"v {x} {y} {z}" for x, y, z in corners), *faces]), "fore.obj"
    )
    spheres = read_spheres(load_robot(profile))[0]["fore"]
    assert (cdist(corners / 1000, spheres[:, :3]) - spheres[:, 3]).min(axis=1).max() < 1e-6
    assert spheres[:, 3].max() < 0.05
    edit(urdf, "0.001 0.001 0.001", "1 1 1")
    with pytest.raises(InputError, match="300 m long: is it in millimetres"):
        read_spheres(load_robot(profile))


def test_geometry_comes_from_the_description_that_the_driver_publishes(profile):
    ball = '<link name="fore"><collision><geometry><sphere radius="0.1"/></geometry></collision>'
    text = profile.with_name("robot.urdf").read_text().replace('<link name="fore">', ball)
    spheres, fitted = read_spheres(with_description(load_robot(profile), text, "/description"))
    assert (spheres["fore"].tolist(), fitted) == ([[0, 0, 0, 0.1]], set())


def test_an_srdf_is_read_and_another_robots_is_refused(arm, tmp_path):
    rows = '<disable_default_collisions link="fore"/><enable_collisions link1="base" link2="fore"/>'
    disabled, enabled = read_srdf(written(tmp_path, f"<robot>{rows}</robot>"), arm)
    assert frozenset(("fore", "upper")) in disabled
    assert enabled == {frozenset(("fore", "base"))}
    with pytest.raises(InputError, match="is for another robot: 'a' is not in"):
        read_srdf(
            written(tmp_path, '<robot><disable_collisions link1="a" link2="b"/></robot>'), arm
        )
    with pytest.raises(InputError, match="is a URDF, not an SRDF"):
        read_srdf(arm.source.with_name("robot.urdf"), arm)
