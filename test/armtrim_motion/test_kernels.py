"""The compiled kernels, against Pinocchio, coal and finite differences."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from itertools import pairwise

import coal
import numpy as np
import pinocchio as pin
import pytest
from numpy.testing import assert_allclose

from armtrim_motion import Planner, Scene
from armtrim_motion.geometry.shapes import Shape, triangles_of
from armtrim_motion.kernels import lbfgs, simd, verification
from armtrim_motion.planning import optimisation
from armtrim_motion.planning.collision_model import CollisionModel
from armtrim_motion.planning.spline import Spline
from motion_scenes import tree_with_spheres, turned
from motion_support import LEFT, RIGHT, Judge
from support import ROOT
from trees import Oracle


@pytest.mark.parametrize("seed", range(3))
def test_kinematics_and_torques_match_pinocchio_on_random_trees(tmp_path, seed):
    urdf, robot, _ = tree_with_spheres(tmp_path, seed)
    arm, oracle = CollisionModel(robot), Oracle(urdf, robot.joints, floating=False)
    arm.carry(2.0, "link12")
    frame = oracle.model.frames[oracle.model.getFrameId("link12", pin.BODY)]
    point = pin.Inertia(2.0, np.zeros(3), np.zeros((3, 3)))
    oracle.model.appendBodyToJoint(frame.parentJoint, point, frame.placement)
    states = np.random.default_rng(seed).uniform(-7, 7, (3, 7, len(robot.joints)))
    expected = [oracle.at(*state, ["link9", "link12"]) for state in states.swapaxes(0, 1)]
    assert_allclose(arm.torques(states)[0], [e["inverse"] for e in expected], atol=1e-7)
    for k, link in enumerate(["link9", "link12"]):
        row, placement = arm.tree.locate(link)
        poses = arm.frames(states[0])[:, row] @ placement
        assert_allclose(poses, [e["pose"][k][:3] for e in expected], atol=1e-10)


def surface(triangles):
    mesh = coal.BVHModelOBBRSS()
    mesh.beginModel(len(triangles), 3 * len(triangles))
    for corners in triangles:
        mesh.addTriangle(*corners)
    mesh.endModel()
    return mesh


def test_distances_match_coal(tmp_path):
    _, robot, scene = tree_with_spheres(tmp_path, 0, count=5)
    (tmp_path / "all.srdf").write_text("<robot/>")
    arm = CollisionModel(robot, tmp_path / "all.srdf")
    prism = triangles_of(
        Shape("cylinder", np.array([0.3, 0.1]), turned(3, (0, 0, -0.5)).homogeneous)
    )
    arm.enter(scene.with_mesh("prism", prism, (0, 0, 0)))
    solids = [
        (coal.Box(0.3, 0.5, 0.1), turned(1, (0.5, 0, 0))),
        (coal.Cylinder(0.15, 0.6), turned(2, (-0.5, 0.2, 0))),
        (coal.Sphere(0.2), pin.SE3(np.eye(3), np.array([0, -0.5, 0.3]))),
        *((surface(t), pin.SE3.Identity()) for t in (prism, scene.objects["sheet"][0].size)),
    ]
    arm.tables.exempt[arm.tables.links["body"] == 0] = True
    bodies = np.repeat(arm.tables.links["body"], 2)
    poses = np.random.default_rng(0).uniform(-1.5, 1.5, (30, len(robot.joints)))
    found = arm.clearance(poses, 1.0)
    for centres, least in zip(arm.centres(poses), found, strict=True):
        gaps = np.linalg.norm(centres - centres[:, None], axis=-1)[bodies != bodies[:, None]] - 0.08
        to_scene = [
            coal.distance(
                coal.Sphere(0.04),
                coal.Transform3s(centre),
                solid,
                place,
                coal.DistanceRequest(),
                coal.DistanceResult(),
            )
            for centre in centres[bodies > 0]
            for solid, place in solids
        ]
        assert least == pytest.approx(min(*gaps, *to_scene), abs=1e-5)
    assert found.min() < 0 < found.max()


def differences(function, x, step=1e-6):
    nudges = step * np.eye(x.shape[-1])
    return np.array([function(x + d) - function(x - d) for d in nudges]).T / (2 * step)


@pytest.mark.parametrize("seed", range(2))
def test_gradients_match_finite_differences(tmp_path, seed):
    _, robot, scene = tree_with_spheres(tmp_path, seed)
    arm, random = Planner(robot, scene, max_jerk=30).collision_model, np.random.default_rng(seed)
    poses = random.uniform(-1, 1, (10, count := len(robot.joints)))
    cost, gradient = arm.collision_cost(poses, 0.2)
    assert cost.min() > 0
    assert_allclose(
        gradient, differences(lambda q: arm.collision_cost(q, 0.2)[0], poses), atol=1e-5
    )

    for name in ("rotor", "viscous", "bias", "load_friction", "reserve"):
        arm.joints[name] = random.uniform(0.1, 0.3, count)
    arm.joints["upper"] = 0.7
    start, seed_spline = random.uniform(-1, 1, (3, count)), Spline(poses, 0.3)
    stage = replace(
        optimisation.ROUGH_STAGE, margin_m=0.2, passes=2, limits=1.0, torque=1.0, collision=100.0
    )
    problem = optimisation.build_problem(arm, start, seed_spline, stage, 3.0)
    assert arm.torques(seed_spline.states(seed_spline.knot_times))[1].max() > 2

    def evaluate(x):
        scratch = np.zeros((lbfgs.SCRATCH_ROWS, len(x)))
        return lbfgs.minimise(
            arm.tables, problem, x.copy(), scratch, 1, 0.0, stage.control
        ), scratch[0]

    x = np.append(poses, np.log(0.3))
    free = np.r_[3 * count : 7 * count, -1]
    expected = differences(lambda x: evaluate(x)[0], x)[free]
    assert_allclose(evaluate(x)[1][free], expected, rtol=1e-5, atol=1e-4)


def test_no_sphere_outruns_the_bound_that_sweeps_rely_on(tmp_path):
    _, robot, _ = tree_with_spheres(tmp_path, 1)
    arm = CollisionModel(robot)
    poses = np.random.default_rng(0).uniform(-3, 3, (200, len(robot.joints)))
    for nudge, lever in zip(1e-4 * np.eye(len(robot.joints)), arm.joints["lever"], strict=True):
        moved = np.linalg.norm(arm.centres(poses + nudge) - arm.centres(poses), axis=-1).max()
        assert lever / 10 < moved / 1e-4 <= lever * (1 + 1e-9)


def test_a_sweep_finds_a_graze_between_two_free_poses(robot, urdf):
    arm, ends = CollisionModel(robot), np.array([LEFT, RIGHT])
    lowest = arm.centres(ends)[0, -1, 2] - 0.03
    for depth, hit in ((0.001, True), (-0.001, False)):
        sheet = {"sides_m": (1.0, 0.0005, 0.1), "pose": (0.7, 0.013, lowest + depth - 0.05)}
        arm.enter(Scene().with_box("sheet", **sheet))
        found = arm.first_contact(ends)
        assert bool(found) == hit
        assert not hit or Judge(urdf, boxes=[sheet]).clearance([found[1]]) < 0


def test_a_sweep_misses_no_contact_that_dense_sampling_finds(tmp_path):
    _, robot, scene = tree_with_spheres(tmp_path, 3)
    arm = Planner(robot, scene).collision_model
    random = np.random.default_rng(0)
    poses = random.uniform(-1, 1, (3000, len(robot.joints)))
    verdicts = []
    for start in poses[arm.clearance(poses) > 0][:150]:
        path = start + np.cumsum(random.normal(0, 0.1, (4, len(start))), axis=0)
        dense = np.concatenate([np.linspace(a, b, 200) for a, b in pairwise(path)])
        least_m = arm.clearance(dense).min()
        found = arm.first_contact(path)
        verdicts.append(found is None)
        if found is None:
            assert least_m > -1e-4
        else:
            assert arm.clearance(found[1][None])[0] < 0
    assert 0.1 < np.mean(verdicts) < 0.9


def test_the_sampled_motion_and_its_rates_are_the_splines_own(robot):
    arm = Planner(robot).collision_model
    spline = Spline(np.random.default_rng(0).uniform(-1, 1, (9, 6)), 0.3)
    times = np.linspace(0, spline.duration_s, 23)
    results = np.empty((5, len(times), 6))
    verification.sample_motion(arm.tables, spline.points, spline.interval_s, times, results)
    states = spline.states(times)
    assert_allclose(results, [*states, *arm.torques(states)], atol=1e-9)
    assert_allclose(spline.subdivided().states(times), states, atol=1e-9)
    ratios = (spline.derivative_bounds() / arm.joints["max_rates"].T).max(axis=1)
    assert_allclose(verification.rate_ratios(arm.joints, spline.points, spline.interval_s), ratios)


def test_kernels_are_cached_outside_the_installation(tmp_path):
    copy = shutil.copytree(ROOT / "src/armtrim_motion/armtrim_motion", tmp_path / "armtrim_motion")
    (copy / "kernels/one.py").write_text("from .simd import kernel\nf = kernel(lambda: 1)\n")
    script = "from armtrim_motion.kernels.one import f; f()"
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path / "cache")}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    (written,) = tmp_path.rglob("*.nbc")
    assert written.is_relative_to(tmp_path / "cache")
    ours = simd.cache_folder_of(ROOT / "src/armtrim_motion/armtrim_motion/kernels")
    assert ours.name not in written.parts  # other sources, another folder
