"""Motions from the planner, and its refusals."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from armtrim import InputError, load_robot
from armtrim.model.dynamics import TorqueModel
from armtrim.registry.store import load_version
from armtrim.signals import Motion
from armtrim_motion import Planner, PlanningError, Scene
from armtrim_motion.planning import optimisation, search
from armtrim_motion.planning import planner as planner_module
from armtrim_motion.planning.scene import AttachedObject
from motion_scenes import WALLED, with_ball
from motion_support import LEFT, RIGHT, WALL, Judge
from support import edit


def test_a_heavy_payload_is_carried_around_a_wall_at_the_torque_limit(robot, urdf):
    judge = Judge(urdf, 12.0, [WALL])
    assert judge.clearance(np.linspace(LEFT, RIGHT, 50)) < 0
    careless = Planner(robot, WALLED).plan(LEFT, RIGHT)
    assert judge.peaks(careless.position)[3] > 1.1
    planner = Planner(robot, WALLED, payload_kg=12.0, tool="tool0")
    plan = planner.plan(LEFT, RIGHT)
    judge.approve(plan.position)
    assert judge.peaks(plan.position)[3] > 0.95
    assert_allclose(plan.position[[0, -1]], [LEFT, RIGHT], atol=1e-12)
    assert_allclose(np.gradient(plan.position, plan.time, axis=0), plan.velocity, atol=0.01)
    assert np.array_equal(planner.plan(LEFT, RIGHT).position, plan.position)


@pytest.mark.parametrize(("distance", "share"), [(1.8, 1.0), (1.8, 0.1), (0.05, 1.0)])
def test_a_free_move_is_nearly_as_quick_as_the_limits_allow(robot, urdf, distance, share):
    plan = Planner(robot, velocity_share=share).plan(LEFT, {"wrist_3_joint": distance})
    speed, ramp_s = share * np.pi, 15 / 500
    peak = min(speed, 7.5 * (np.sqrt(ramp_s**2 + 4 * distance / 15) - ramp_s))
    rise_s = peak / 15 + ramp_s if peak > 15 * ramp_s else 2 * np.sqrt(peak / 500)
    assert 0.999 < plan.time[-1] / (distance / peak + rise_s) < 1.06
    assert (plan.position[:, :5] == LEFT[:5]).all()
    Judge(urdf).approve(plan.position)


def test_a_goal_at_the_start_gives_a_short_rest(robot):
    plan = Planner(robot).plan(LEFT, LEFT)
    assert 3 <= len(plan.time) < 10
    assert_allclose(plan.position - LEFT, 0, atol=1e-9)


def test_stopping_at_every_corner_serves_when_the_optimiser_does_not(robot, urdf, monkeypatch):
    for name in ("refine", "refine_quickly"):
        monkeypatch.setattr(search, name, lambda *_: None)
    Judge(urdf, boxes=[WALL]).approve(Planner(robot, WALLED).plan(LEFT, RIGHT).position)


def test_a_motion_that_fails_the_dense_check_is_never_returned(robot, monkeypatch):
    monkeypatch.setattr(
        search.PathFinder, "find", lambda _, start, goals, *__: np.vstack([start, goals])
    )
    monkeypatch.setattr(optimisation, "optimise", lambda _, __, seed, *___: seed)
    with pytest.raises(PlanningError, match="out of time"):
        Planner(robot, WALLED).plan(LEFT, RIGHT, time_limit_s=0.05)


def test_compiling_takes_nothing_from_the_time_limit(robot, monkeypatch):
    planner, clock = Planner(robot), planner_module.wall.monotonic
    monkeypatch.setattr(planner_module, "minimise", SimpleNamespace(signatures=[]))
    monkeypatch.setattr(planner_module, "is_cached", lambda: False)
    monkeypatch.setattr(planner, "compile", lambda: [clock() for _ in range(6000)])
    assert planner.deadline(10) == pytest.approx(40, abs=0.1)


def test_the_identified_model_sets_the_torque():
    robot = load_robot("ur5e_reference")
    plan = Planner(robot, model="ur5e", torque_share=0.6).plan(LEFT, RIGHT)
    physics = load_version(robot, "ur5e").physics
    motion = Motion(plan.time, plan.position, plan.velocity, plan.acceleration)
    torque = TorqueModel(robot, physics.loaded(robot)).torque(motion, physics.actuators)
    assert_allclose(plan.torque, torque, atol=1e-6)
    assert 0.55 < np.abs(torque / robot.limits.torque).max() <= 0.6


def test_a_moving_start_is_met_exactly(robot, urdf):
    velocity, acceleration = [-1.5, 0.5, 0, 1, 0, 0], [3, 0, -4, 0, 0, 2]
    plan = Planner(robot, WALLED).plan(LEFT, RIGHT, velocity=velocity, acceleration=acceleration)
    first = [plan.position[0], plan.velocity[0], plan.acceleration[0]]
    assert_allclose(first, [LEFT, velocity, acceleration], atol=1e-9)
    assert_allclose([plan.position[-1] - RIGHT, plan.velocity[-1]], 0, atol=1e-9)
    Judge(urdf, boxes=[WALL]).approve(plan.position, at_rest=False)


def test_pose_and_position_goals_are_reached(robot, urdf):
    judge, planner = Judge(urdf, boxes=[WALL]), Planner(robot, WALLED)
    pose = judge.pose(RIGHT)
    for goal, rows in ((pose, np.s_[:]), (pose[:3, 3], np.s_[:3, 3])):
        plan = planner.plan(LEFT, {"tool0": goal})
        judge.approve(plan.position)
        assert_allclose(judge.pose(plan.position[-1])[rows], goal, atol=4e-4)
        assert plan.time[-1] < 1.5


def test_a_continuous_joint_goes_the_short_way(profile):
    edit(urdf := profile.with_name("robot.urdf"), '"revolute"', '"continuous"')
    plan = Planner(load_robot(urdf)).plan([3.0, 0], [-3.0, 0])
    assert plan.position[-1, 0] == pytest.approx(2 * np.pi - 3)


FOLDED = [0, -1.5, 3.0, 1.5, 0, 0]


@pytest.mark.parametrize(
    ("options", "start", "goal", "message"),
    [
        ({}, LEFT, {"shoulder_pan_joint": -0.2}, "goal in collision: tool0 touches 'wall'"),
        ({}, LEFT, {"tool0": WALL["pose"]}, "goal in collision: at every pose that meets it"),
        ({}, FOLDED, LEFT, "start in collision: (base_link|upper_arm) touches"),
        ({}, LEFT, {"tool0": (2, 0, 0)}, "out of reach: no pose"),
        ({}, LEFT, {"elbow_joint": 3.3}, "out of reach: elbow_joint is to go to 3.3"),
        ({"payload_kg": 30}, LEFT, RIGHT, "payload too heavy: at the start, shoulder_lift_joint"),
        ({"payload_kg": 14}, LEFT, [-0.9, 0, 0, -1.57, -1.57, 0], "payload too heavy: at the goal"),
    ],
)
def test_a_failure_names_its_cause(robot, options, start, goal, message):
    with pytest.raises(PlanningError, match=message) as raised:
        Planner(robot, WALLED, tool="tool0", **options).plan(start, goal)
    assert raised.value.cause == message.partition(":")[0]


def test_a_blocked_way_runs_out_of_time_and_an_uphill_one_is_too_heavy(profile):
    edit(profile.with_name("robot.urdf"), '<link name="fore">', with_ball("fore", "0.3 0 0"))
    robot, up, down = load_robot(profile), [-1.57, 0], {"shoulder": 1.57}
    with pytest.raises(PlanningError, match="out of time: no free path without moving elbow, "):
        Planner(robot, Scene().with_sphere("ball", 0.1, (0.7, 0, 0))).plan(up, down, time_limit_s=0)
    with pytest.raises(PlanningError, match="payload too heavy: a free path exists"):
        Planner(robot, payload_kg=50, tool="fore").plan(up, down, time_limit_s=0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: Planner(r, payload_kg=1), "a payload needs a tool"),
        (lambda r: Planner(r, tool="tool"), "did you mean 'tool0'"),
        (lambda r: Planner(r, payload_kg=np.nan, tool="tool0"), "payload should be from 0"),
        (lambda r: Planner(r, max_jerk=[1, 2]), "or 6 such numbers"),
        (lambda r: Planner(r).plan(LEFT, [0, 1]), "goal should be 6 finite numbers"),
        (lambda r: Planner(r).plan([np.nan] * 6, RIGHT), "start should be 6 finite"),
        (lambda r: Planner(r).plan(LEFT, {"elbow": 1}), "did you mean 'elbow_joint'"),
        (lambda r: Planner(r).plan(LEFT, {"tool0": 2 * np.eye(4)}), "not a rigid transform"),
        (lambda r: Planner(r).plan(LEFT, RIGHT, velocity=[9] * 6), "beyond its velocity limit"),
        (lambda r: Planner(r, "scene.yaml"), "should be a `Scene`"),
        (lambda r: Planner(r, clearance_m="wide"), "clearance should be from 0 to 1"),
        (lambda r: Planner(r).plan(LEFT, {"tool0": [0, [1], 2]}), "should be an array of numbers"),
    ],
)
def test_bad_arguments_are_refused(robot, call, message):
    with pytest.raises(InputError, match=message):
        call(robot)


def test_an_arm_without_shapes_takes_no_obstacles(arm):
    with pytest.raises(InputError, match="has no collision geometry"):
        Planner(arm, WALLED)


def test_a_mimic_joint_keeps_to_its_own_limits(profile):
    urdf, elbow = profile.with_name("robot.urdf"), '<origin xyz="0.4 0 0"/>'
    limit = '<limit lower="-0.4" upper="1" effort="9" velocity="0.5"/>'
    edit(urdf, elbow, f'{elbow}{limit}<mimic joint="shoulder" multiplier="-2"/>')
    planner = Planner(load_robot(urdf))
    assert np.abs(planner.plan([-0.5], [0.2]).velocity).max() == pytest.approx(0.25, abs=0.005)
    with pytest.raises(PlanningError, match=r"beyond its limit of 0\.2"):
        planner.plan([0], [0.3])


def test_a_held_object_weighs(robot):
    brick = AttachedObject("brick", "tool0", np.array([[0, 0, 0, 0.01]]), frozenset(), 30.0)
    with pytest.raises(PlanningError, match="payload too heavy"):
        Planner(robot, Scene(held=(brick,))).plan(LEFT, RIGHT)


def test_a_torque_limit_of_zero_is_unknown_and_the_planner_says_so(profile):
    edit(urdf := profile.with_name("robot.urdf"), 'effort="150"', 'effort="0"')
    assert "No torque limit: shoulder." in Planner(load_robot(urdf)).warnings
