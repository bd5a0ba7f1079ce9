"""Arms and scenes that the planner's tests share."""

import numpy as np
import pinocchio as pin
from scipy.spatial.transform import Rotation

from armtrim import load_robot
from armtrim_motion import Scene
from armtrim_motion.geometry.shapes import Shape, triangles_of
from motion_support import WALL
from trees import random_urdf

WALLED = Scene().with_box("wall", **WALL)


def turned(seed, position):
    return pin.SE3(Rotation.random(random_state=seed).as_matrix(), np.array(position, float))


def tree_with_spheres(folder, seed, count=12):
    """A random branching tree with mimic and sliding joints, among every kind of obstacle."""
    urdf = random_urdf(folder / "tree.urdf", seed, count, mimic=True)
    ball = '<collision><origin xyz="%s"/><geometry><sphere radius="0.04"/></geometry></collision>'
    balls = ball % "0.05 0 0.02" + ball % "-0.03 0.06 0"
    urdf.write_text(urdf.read_text().replace("</link>", f"{balls}</link>"))
    scene = (
        Scene()
        .with_box("box", (0.3, 0.5, 0.1), turned(1, (0.5, 0, 0)).homogeneous)
        .with_cylinder("can", 0.6, 0.15, turned(2, (-0.5, 0.2, 0)).homogeneous)
        .with_sphere("ball", 0.2, (0, -0.5, 0.3))
        .with_mesh("sheet", [[[0, 0.6, 0], [0.4, 0.5, 0.5], [-0.3, 0.7, 0.4]]], (0, 0, 0))
    )
    return urdf, load_robot(urdf), scene


def stl_of(shape):
    facet = "facet normal 0 0 0\nouter loop\n" + "vertex {} {} {}\n" * 3 + "endloop\nendfacet\n"
    facets = "".join(facet.format(*corners.ravel()) for corners in triangles_of(shape))
    return f"solid shape\n{facets}endsolid shape\n"


def with_ball(link, xyz):
    ball = f'<origin xyz="{xyz}"/><geometry><sphere radius="0.05"/></geometry>'
    return f'<link name="{link}"><collision>{ball}</collision>'


def written(folder, text, name="file.yaml"):
    (folder / name).write_text(text)
    return folder / name


def box_at(sides, position):
    pose = np.eye(4)
    pose[:3, 3] = position
    return Shape("box", np.array(sides), pose)
