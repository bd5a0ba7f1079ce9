"""Inverse kinematics."""

import numpy as np
from numpy.testing import assert_allclose

from armtrim_motion import Planner, Scene
from armtrim_motion.planning.ik import Targets
from motion_scenes import tree_with_spheres
from motion_support import LEFT, Judge
from trees import Oracle


def test_inverse_kinematics_meets_two_frames_of_a_tree(tmp_path):
    urdf, robot, scene = tree_with_spheres(tmp_path, 2, count=40)
    scene = Scene().with_box("floor", (20, 20, 1), (0, 0, -1.5))
    planner, links = Planner(robot, scene), ["link39", "link40"]
    oracle, arm = Oracle(urdf, robot.joints, floating=False), planner.collision_model
    drawn = np.random.default_rng(0).uniform(-1, 1, (100, len(robot.joints)))
    rest = drawn[arm.clearance(drawn).argmax()]
    movers = Targets(arm, dict.fromkeys(links, (0, 0, 0))).movers
    drawn = np.where(movers, drawn, rest)
    free = drawn[arm.clearance(drawn) > 0][:6]
    poses = np.array([oracle.at(q, q, q, links)["pose"] for q in free])
    found = planner.inverse_kinematics(
        {links[0]: poses[:, 0], links[1]: poses[:, 1, :3, 3]}, near=rest
    )
    assert (found[:, ~movers] == rest[~movers]).all()
    reached = np.array([oracle.at(q, q, q, links)["pose"] for q in found])
    assert len(found) == 6
    assert_allclose(reached[:, 0], poses[:, 0], atol=4e-4)
    assert_allclose(reached[:, 1, :3, 3], poses[:, 1, :3, 3], atol=1e-4)
    assert arm.clearance(found).min() > 0
    assert np.isnan(planner.inverse_kinematics({links[0]: (500, 0, 0)})).all()


def test_refinement_takes_an_elbow_out_of_an_obstacle(robot, urdf):
    judge = Judge(urdf)
    tip, elbow = judge.pose(LEFT)[:3, 3], judge.pose(LEFT, "forearm") @ [-0.3, 0, 0, 1]
    cube = {"sides_m": (0.02, 0.02, 0.02), "pose": np.add(elbow[:3], (0, 0, 0.05))}
    judge, planner = Judge(urdf, boxes=[cube]), Planner(robot, Scene().with_box("cube", **cube))
    found = planner.inverse_kinematics({"tool0": tip}, near=LEFT)
    assert judge.clearance([LEFT]) < 0 < judge.clearance([found])
    assert_allclose(judge.pose(found)[:3, 3], tip, atol=1e-4)
    assert np.abs(found - LEFT).max() < 0.4  # moved aside, not drawn anew
