"""What is kept clear of what."""

from dataclasses import replace

import numpy as np
import pytest

from armtrim import load_robot
from armtrim_motion import Planner, PlanningError, Scene
from armtrim_motion.geometry.shapes import Shape, triangles_of
from armtrim_motion.planning.collision_model import CollisionModel
from armtrim_motion.planning.scene import AttachedObject
from motion_scenes import WALLED, with_ball
from motion_support import LEFT, RIGHT, WALL, Judge
from support import ROOT, edit


def test_only_a_links_own_parent_is_its_neighbour(profile):
    urdf = profile.with_name("robot.urdf")
    joint = '<joint name="bolt" type="fixed"><parent link="base"/><child link="post"/></joint>'
    post = f"{with_ball('base', '0 0 0')}</link>{with_ball('post', '0.3 0 0')}</link>{joint}"
    edit(urdf, '<link name="base"/>', post)
    edit(urdf, '<link name="upper">', with_ball("upper", "0.3 0 0"))
    arm = CollisionModel(load_robot(urdf))
    assert arm.contact(np.zeros(2)) == "post touches upper"
    assert arm.unchecked_parts() == ["No collision shape: fore."]


@pytest.mark.parametrize("name", sorted(path.stem for path in (ROOT / "urdf").glob("*.urdf")))
def test_a_built_in_robot_has_shapes_and_is_free_at_home_and_as_its_wrist_turns(name):
    arm = CollisionModel(load_robot(name))
    assert arm.contact(arm.robot.home) is None
    poses = np.tile(arm.robot.home, (200, 1))
    poses[:, -2:] += np.random.default_rng(0).uniform(-0.9, 0.9, (200, 2))
    assert arm.are_free(poses).all()
    assert arm.unchecked_parts() == []


def test_sampling_finds_the_pairs_that_the_pandas_srdf_calls_adjacent(data):
    folder = data / "planning" / "panda"
    robot = load_robot(folder / "robot.urdf")
    sampled, stated = CollisionModel(robot), CollisionModel(robot, folder / "robot.srdf")
    assert sampled.allowed_pairs <= stated.allowed_pairs
    poses = np.random.default_rng(1).uniform(robot.limits.lower, robot.limits.upper, (2000, 7))
    assert np.mean((sampled.clearance(poses) < 0) == (stated.clearance(poses) < 0)) > 0.99


def test_a_closed_mesh_is_solid_and_a_room_is_not(robot):
    cube = triangles_of(Shape("box", np.full(3, 3.0), np.eye(4)))
    planner = Planner(robot, Scene().with_mesh("cube", cube, (0, 0, 0)))
    with pytest.raises(PlanningError, match="start in collision: the arm is inside the mesh"):
        planner.plan(LEFT, RIGHT)
    assert np.isnan(planner.inverse_kinematics({"tool0": (0.4, 0.2, 0.3)})).all()
    planner.scene = Scene().with_mesh("room", cube[:, ::-1], (0, 0, 0))
    assert planner.plan(LEFT, RIGHT).time[-1] < 1


def test_a_held_object_a_clearance_and_a_padding_add_up(robot, urdf):
    rod = AttachedObject("rod", "tool0", np.array([[0, 0, 0.16, 0.03]]), frozenset())
    scene = replace(WALLED, held=(rod,), padding_m=0.03)
    plan = Planner(robot, scene, clearance_m=0.02).plan(LEFT, RIGHT)
    judge = Judge(urdf)
    tips = np.array([judge.pose(q)[:3] @ [0, 0, 0.16, 1] for q in plan.position])
    beyond = np.maximum(np.abs(tips - WALL["pose"]) - np.array(WALL["sides_m"]) / 2, 0)
    assert 0.08 <= np.linalg.norm(beyond, axis=1).min() < 0.12


def test_an_arm_that_stands_within_the_clearance_may_leave(robot, urdf):
    judge, near = Judge(urdf, boxes=[WALL]), [-0.36, *LEFT[1:]]
    assert 0 < judge.clearance([near]) < 0.05
    planner = Planner(robot, WALLED, clearance_m=0.05)
    assert judge.clearance(planner.plan(near, RIGHT).position) > 0.75 * judge.clearance([near])
    with pytest.raises(PlanningError, match=r"goal in collision: .* within 0.05 m of 'wall'"):
        planner.plan(LEFT, near)
