"""Straight lines, blends, approaches and held orientations, measured with Pinocchio."""

import json
from itertools import pairwise

import numpy as np
import pinocchio as pin
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from armtrim import InputError, load_robot
from armtrim_motion import (
    HeldOrientation,
    JointRange,
    Planner,
    PlanningError,
    Scene,
    SpeedLimit,
    Upright,
)
from armtrim_motion.planning.moveit_request import read_request
from motion_scenes import WALLED, written
from motion_support import LEFT, RIGHT, WALL, Judge
from support import ROOT


@pytest.fixture(scope="module")
def judge(urdf):
    return Judge(urdf)


def shifted(pose, offset, turn=(0, 0, 0)):
    moved = pose.copy()
    moved[:3, 3] += offset
    moved[:3, :3] = pose[:3, :3] @ pin.exp3(np.array(turn, float))
    return moved


def tool_poses(judge, plan, link="tool0"):
    return np.array([judge.pose(q, link) for q in plan.position])


def off_the_lines_m(points, corners):
    distances = []
    for a, b in pairwise(np.array(corners)):
        fraction = np.clip((points - a) @ (b - a) / np.sum((b - a) ** 2), 0, 1)
        distances.append(np.linalg.norm(a + fraction[:, None] * (b - a) - points, axis=1))
    return np.min(distances, axis=0)


def speeds_m_s(poses):
    return np.linalg.norm(np.diff(poses[:, :3, 3], axis=0), axis=1) / 0.005


def turns_rad(poses):
    return Rotation.from_matrix(poses[0, :3, :3].T @ poses[:, :3, :3]).magnitude()


@pytest.mark.parametrize(("name", "link"), [("ur5e", "tool0"), ("fr3", "hand"), ("gen3", "flange")])
def test_random_lines_at_full_speed_stay_within_a_tenth_of_a_millimetre(name, link):
    robot = load_robot(name)
    text = (ROOT / "urdf" / f"{name}.urdf").read_text().replace('"continuous"', '"revolute"')
    model = pin.buildModelFromXML(text.replace("<limit v", '<limit lower="-9" upper="9" v'))
    data = model.createData()

    def pose_at(q):
        pin.framesForwardKinematics(model, data, q)
        return data.oMf[model.getFrameId(link, pin.BODY)].homogeneous

    planner = Planner(robot)
    random = np.random.default_rng(0)
    for length_m in (0.001, 0.03, 0.1, 0.2):
        start = pose_at(robot.home)
        goal = shifted(
            start, random.uniform(-1, 1, 3) * length_m, random.uniform(-2, 2, 3) * length_m
        )
        plan = planner.plan_line(robot.home, link, goal)
        poses = np.array([pose_at(q) for q in plan.position])
        assert off_the_lines_m(poses[:, :3, 3], [start[:3, 3], goal[:3, 3]]).max() < 2e-5
        assert_allclose(poses[-1], goal, atol=1e-6)


def test_a_line_runs_at_the_tool_speed_and_keeps_its_orientation(robot, judge):
    goal = judge.pose(LEFT)[:3, 3] + (0, 0.6, 0)
    plan = Planner(robot).plan_line(LEFT, "tool0", goal, speed_m_s=0.25)
    poses = tool_poses(judge, plan)
    judge.approve(plan.position)
    assert speeds_m_s(poses).max() < 0.2503
    assert np.mean(speeds_m_s(poses) > 0.2495) > 0.9
    assert turns_rad(poses).max() < 1e-4


def test_a_heavy_load_takes_a_line_at_the_torque_limit(robot, urdf):
    judge = Judge(urdf, 12.0)
    goal = shifted(judge.pose(LEFT), (0.05, 0.7, 0.2))
    assert judge.peaks(Planner(robot).plan_line(LEFT, "tool0", goal).position)[3] > 1.1
    plan = Planner(robot, payload_kg=12, tool="tool0").plan_line(LEFT, "tool0", goal)
    judge.approve(plan.position)
    assert judge.peaks(plan.position)[3] > 0.95


def test_corners_are_rounded_within_their_radius_or_else_stopped_at(robot, judge):
    start = judge.pose(LEFT)
    offsets = [(0, 0, 0.2), (0, 0, 0.2), (0, 0.3, 0.2), (0, 0.3, 0)]  # one waypoint is repeated
    waypoints = np.array([shifted(start, offset, (0, 0, offset[1])) for offset in offsets])
    corners = np.array([start, *waypoints[1:]])[:, :3, 3]
    planner = Planner(robot)
    sharp = planner.plan_line(LEFT, "tool0", waypoints, speed_m_s=0.3)
    points = tool_poses(judge, sharp)[:, :3, 3]
    assert off_the_lines_m(points, corners).max() < 1e-4
    assert np.linalg.norm(points[:, None] - corners, axis=2).min(axis=0).max() < 1e-6

    blended = planner.plan_line(LEFT, "tool0", waypoints, speed_m_s=0.3, blend_m=0.05)
    poses = tool_poses(judge, blended)
    from_corners_m = np.linalg.norm(poses[:, None, :3, 3] - corners[1:3], axis=2).min(axis=1)
    assert off_the_lines_m(poses[:, :3, 3], corners)[from_corners_m > 0.05].max() < 1e-4
    assert speeds_m_s(poses)[40:-40].min() > 0.2
    assert blended.time[-1] < sharp.time[-1] - 0.2
    for plan in (sharp, blended):
        judge.approve(plan.position)


def test_each_segment_has_its_own_speed(robot, judge):
    start = judge.pose(LEFT)[:3, 3]
    waypoints = start + np.array([(0, 0.3, 0), (0, 0.4, 0)])
    plan = Planner(robot).plan_line(LEFT, "tool0", waypoints, speed_m_s=[0.5, 0.05], blend_m=0.02)
    poses = tool_poses(judge, plan)
    assert speeds_m_s(poses).max() == pytest.approx(0.5, rel=0.01)
    assert speeds_m_s(poses)[poses[:-1, 1, 3] > start[1] + 0.3].max() < 0.0505
    assert plan.time[-1] < 0.3 / 0.5 + 0.1 / 0.05 + 0.3


@pytest.mark.parametrize("name", ["so101", "open_manipulator_x"])
def test_an_arm_with_few_joints_follows_a_line_of_positions(name):
    robot = load_robot(name)
    planner = Planner(robot)
    start = planner.collision_model.link_poses("hand", robot.home)[:3, 3]
    goal = start + np.array([0.02, 0.06, -0.03])
    position = planner.plan_line(robot.home, "hand", goal).position
    points = planner.collision_model.link_poses("hand", position)[:, :3, 3]
    assert off_the_lines_m(points, [start, goal]).max() < 1e-4
    assert_allclose(points[-1], goal, atol=1e-6)


@pytest.mark.parametrize("aside_rad", [0.0, 0.004])
def test_a_line_through_the_wrists_singularity_fails_there(robot, judge, aside_rad):
    singular = np.array([0, -1.0, 1.5, -0.5, 0, 0])
    nudge = np.array([0.3, 0, 0, 0, 0.3, 0])
    start = judge.pose(singular - nudge)
    goal = judge.pose(singular + nudge) @ shifted(np.eye(4), 0, (aside_rad, 0, 0))
    with pytest.raises(PlanningError, match=r"singularity: .*wrist_1_joint.* waypoint 1") as raised:
        Planner(robot).plan_line(singular - nudge, "tool0", goal)
    assert np.linalg.norm(raised.value.place - (start + goal)[:3, 3] / 2) < 0.03


def test_a_line_out_of_reach_fails_at_the_edge(robot, judge):
    start = judge.pose(LEFT)
    planner = Planner(robot)
    waypoints = [shifted(start, (0, 0, 0.1)), shifted(start, (1, 0, 0.1))]
    with pytest.raises(PlanningError, match=r"out of reach: .* way to waypoint 2") as raised:
        planner.plan_line(LEFT, "tool0", waypoints)
    edge = shifted(start, raised.value.place - start[:3, 3])
    just_inside = shifted(edge, (-0.002, 0, 0))
    reached = planner.plan_line(LEFT, "tool0", [waypoints[0], just_inside]).position[-1]
    assert abs(reached[2]) < 0.2  # the elbow is nearly straight


def test_a_line_names_the_obstacle_the_limit_or_the_load_that_stops_it(robot, judge):
    goal = judge.pose(RIGHT)[:3, 3]
    with pytest.raises(PlanningError, match=r"path blocked: .* touches 'wall' at") as raised:
        Planner(robot, WALLED).plan_line(LEFT, "tool0", (0.5, 0.3, 0.3))
    assert -0.3 < raised.value.place[1] < -0.02
    limited = [JointRange("shoulder_pan_joint", -1, 0)]
    with pytest.raises(
        PlanningError, match="out of reach: shoulder_pan_joint meets its limit of 0"
    ):
        Planner(robot).plan_line(LEFT, "tool0", goal, constraints=limited)
    with pytest.raises(PlanningError, match="payload too heavy: shoulder_lift_joint cannot hold"):
        Planner(robot, payload_kg=15, tool="tool0").plan_line(LEFT, "tool0", (0.65, -0.55, 0.2))


@pytest.mark.parametrize("seed", range(3))
def test_a_held_orientation_is_kept_around_a_wall(robot, urdf, seed):
    judge = Judge(urdf, 8.0, [WALL])
    planner = Planner(robot, WALLED, payload_kg=8, tool="tool0")
    goal = judge.pose(RIGHT)[:3, 3]
    plan = planner.plan(LEFT, {"tool0": goal}, constraints=[HeldOrientation("tool0")], seed=seed)
    poses = tool_poses(judge, plan)
    judge.approve(plan.position)
    assert turns_rad(poses).max() < 0.01
    assert_allclose(poses[-1, :3, 3], goal, atol=1e-4)
    assert plan.time[-1] < 3


def test_an_upright_cup_may_turn_about_the_vertical_and_not_tilt(robot, urdf):
    judge = Judge(urdf, boxes=[WALL])
    sideways = [-0.9, -1.0, 1.5, -0.5, 1.0, 0]
    goal = [0.9, *sideways[1:]]
    planner = Planner(robot, WALLED)

    def tilt_rad(plan):
        rotations = tool_poses(judge, plan)[:, :3, :3]
        return np.arccos(np.clip(rotations[:, 2] @ rotations[0, 2], -1, 1)).max()

    assert tilt_rad(planner.plan(sideways, goal)) > 0.05
    plan = planner.plan(sideways, goal, constraints=[Upright("tool0")])
    judge.approve(plan.position)
    assert tilt_rad(plan) < 0.01
    with pytest.raises(PlanningError, match=r"constraint broken: the goal has tool0 .* rad past"):
        planner.plan(sideways, goal, constraints=[HeldOrientation("tool0")])


def test_a_grasp_is_approached_in_a_straight_line(robot, urdf):
    judge = Judge(urdf, boxes=[WALL])
    grasp = judge.pose(RIGHT)
    plan = Planner(robot, WALLED).plan(
        LEFT, {"tool0": grasp}, approach_m=0.1, approach_speed_m_s=0.1
    )
    judge.approve(plan.position)
    poses = np.linalg.inv(grasp) @ tool_poses(judge, plan)[-215:]
    assert poses[0, 2, 3] == pytest.approx(-0.1, abs=0.001)
    assert np.abs(poses[:, :2, 3]).max() < 2e-4  # half of that is the tolerance of the goal
    assert speeds_m_s(poses).max() == pytest.approx(0.1, rel=0.01)
    lid = Scene().with_box("lid", (0.2, 0.2, 0.01), (grasp @ (0, 0, 0.13, 1))[:3])
    with pytest.raises(PlanningError, match=r"path blocked: .* approach, tool0 touches 'lid'"):
        Planner(robot, lid).plan(LEFT, {"tool0": grasp}, approach_m=(0, 0, -0.1))


def test_a_free_motion_keeps_to_a_tool_speed(robot, judge):
    plan = Planner(robot).plan(LEFT, RIGHT, constraints=[SpeedLimit("tool0", 0.25)])
    assert 0.245 < speeds_m_s(tool_poses(judge, plan)).max() <= 0.2503


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.plan_line(LEFT, "base_link", (0, 0, 1)), "fixed to the base"),
        (lambda p: p.plan_line(LEFT, "tool0", np.zeros((0, 3))), "1 to 1000 waypoints"),
        (lambda p: p.plan_line(LEFT, "tool0", (0.4, 0, 0.3), speed_m_s=0), "tool speed should be"),
        (lambda p: p.plan_line(LEFT, "tool0", (0.4, 0, 0.3), speed_m_s=2e-4), "would pass 600 s"),
        (
            lambda p: p.plan(LEFT, RIGHT, approach_m=0.1),
            "an approach needs a goal that is the pose",
        ),
        (lambda p: p.plan(LEFT, RIGHT, constraints=["tool0"]), "is not a constraint"),
        (
            lambda p: p.plan(LEFT, RIGHT, velocity=[0.1] * 6, constraints=[Upright("tool0")]),
            "must start at rest",
        ),
    ],
)
def test_bad_arguments_are_refused(robot, call, message):
    with pytest.raises(InputError, match=message):
        call(Planner(robot))


def pose_goal(pose):
    region = {"primitive_poses": [{"position": pose[:3, 3].tolist()}]}
    quaternion = Rotation.from_matrix(pose[:3, :3]).as_quat().tolist()
    return {
        "position_constraints": [{"link_name": "tool0", "constraint_region": region}],
        "orientation_constraints": [{"link_name": "tool0", "orientation": quaternion}],
    }


def request_with(robot, goal, **fields):
    state = {"joint_state": {"name": robot.joints, "position": LEFT}}
    return {"start_state": state, "goal_constraints": [pose_goal(goal)], **fields}


@pytest.mark.parametrize("parameterization", [0, 1])
def test_moveits_path_constraints_are_kept(robot, urdf, tmp_path, parameterization):
    judge = Judge(urdf, boxes=[WALL])
    start = judge.pose(LEFT)
    (orientation,) = pose_goal(start)["orientation_constraints"]
    orientation["parameterization"] = parameterization
    for axis, tolerance_rad in zip("xyz", (0.05, 0.05, 3.15), strict=True):
        orientation[f"absolute_{axis}_axis_tolerance"] = tolerance_rad
    under_a_ceiling = {
        "primitives": [{"type": 1, "dimensions": [3, 3, 0.4]}],
        "primitive_poses": [{"position": [0, 0, 0.2]}],
    }
    elbow = {
        "joint_name": "elbow_joint",
        "position": 2,
        "tolerance_above": 0.7,
        "tolerance_below": 0.6,
    }
    path = {
        "orientation_constraints": [orientation],
        "position_constraints": [{"link_name": "tool0", "constraint_region": under_a_ceiling}],
        "joint_constraints": [elbow],
    }
    document = request_with(
        robot, judge.pose(RIGHT), path_constraints=path, max_cartesian_speed=0.5
    )
    request = read_request(written(tmp_path, json.dumps(document)), robot)
    plan = Planner(robot, WALLED).plan(
        LEFT, request.goal, constraints=request.constraints, time_limit_s=60
    )
    judge.approve(plan.position)
    poses = tool_poses(judge, plan)
    if parameterization == 0:
        error = Rotation.from_matrix(start[:3, :3].T @ poses[:, :3, :3]).as_euler("XYZ")
    else:
        error = Rotation.from_matrix(poses[:, :3, :3] @ start[:3, :3].T).as_rotvec()
    assert np.abs(error[:, :2]).max() < 0.0502
    assert poses[:, 2, 3].max() < 0.4002
    assert 1.4 - 1e-6 < plan.position[:, 2].min() <= plan.position[:, 2].max() < 2.7 + 1e-6
    assert speeds_m_s(poses).max() < 0.501


@pytest.mark.parametrize(("planner", "is_line"), [("lin.", True), ("PTP", False), ("", False)])
def test_the_planners_name_says_whether_a_request_is_a_line(
    robot, judge, tmp_path, planner, is_line
):
    document = request_with(robot, judge.pose(RIGHT), planner_id=planner)
    assert bool(read_request(written(tmp_path, json.dumps(document)), robot).waypoints) == is_line


def test_a_pilz_sequence_is_read_as_waypoints(robot, judge, tmp_path):
    poses = [shifted(judge.pose(LEFT), (0, y, 0.1)) for y in (0.1, 0.2)]
    first = request_with(robot, poses[0], planner_id="LIN", max_cartesian_speed=0.2)
    second = {"planner_id": "LIN", "goal_constraints": [pose_goal(poses[1])]}
    sequence = {"items": [{"req": first, "blend_radius": 0.03}, {"req": second}]}
    waypoints = read_request(written(tmp_path, json.dumps(sequence)), robot).waypoints
    assert_allclose(waypoints.poses, poses, atol=1e-12)
    assert waypoints.speeds_m_s.tolist() == [0.2, np.inf]
    assert waypoints.blends_m.tolist() == [0.03, 0]
    assert len(read_request(written(tmp_path, json.dumps(first)), robot).waypoints.poses) == 1
    second["planner_id"] = "PTP"
    with pytest.raises(InputError, match="'planner_id' should be LIN in a sequence"):
        read_request(written(tmp_path, json.dumps(sequence)), robot)
