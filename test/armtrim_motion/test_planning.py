"""Everything that runs the kernels is in this one file, so that one process compiles them."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import coal
import numpy as np
import pinocchio as pin
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from armtrim import ArmtrimError, InputError, load_robot
from armtrim._control.reference import Cue, Reference
from armtrim._control.waypoints import Waypoints
from armtrim._model.physics import TorqueModel
from armtrim._model.store import load_version
from armtrim._motion import Motion
from armtrim_cli._benchmarks import ik as ik_benchmark
from armtrim_cli._benchmarks import plan as plan_benchmark
from armtrim_motion import Follower, Planner, PlanningError, Scene, _optimise, _search, _seeds
from armtrim_motion._arm import Arm
from armtrim_motion._ik import Targets
from armtrim_motion._kernels import compiling, lbfgs
from armtrim_motion._pilot import Now, Pilot
from armtrim_motion._scene import Held
from armtrim_motion._shapes import Shape, triangles_of
from motion_support import LEFT, RIGHT, WALL, Judge, write_sphere_arm, write_wall
from support import ROOT, armtrim, edit
from trees import Oracle, random_urdf

WALLED = Scene().with_box("wall", **WALL)


@pytest.fixture(scope="module")
def urdf(tmp_path_factory):
    return write_sphere_arm(tmp_path_factory.mktemp("arm"))


@pytest.fixture(scope="module")
def robot(urdf):
    return load_robot(urdf)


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


@pytest.mark.parametrize("seed", range(3))
def test_kinematics_and_torques_match_pinocchio_on_random_trees(tmp_path, seed):
    urdf, robot, _ = tree_with_spheres(tmp_path, seed)
    arm, oracle = Arm(robot), Oracle(urdf, robot.joints, floating=False)
    arm.carry(2.0, "link12")
    frame = oracle.model.frames[oracle.model.getFrameId("link12", pin.BODY)]
    point = pin.Inertia(2.0, np.zeros(3), np.zeros((3, 3)))
    oracle.model.appendBodyToJoint(frame.parentJoint, point, frame.placement)
    states = np.random.default_rng(seed).uniform(-7, 7, (3, 7, len(robot.joints)))
    expected = [oracle.at(*state, ["link9", "link12"]) for state in states.swapaxes(0, 1)]
    assert_allclose(arm.torques(states)[0], [e["inverse"] for e in expected], atol=1e-7)
    for k, link in enumerate(["link9", "link12"]):
        assert_allclose(
            arm.link_poses(states[0], link), [e["pose"][k] for e in expected], atol=1e-10
        )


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
    arm = Arm(robot, tmp_path / "all.srdf")
    prism = triangles_of(
        Shape("cylinder", np.array([0.3, 0.1]), turned(3, (0, 0, -0.5)).homogeneous)
    )
    arm.enter(scene.with_mesh("prism", prism, (0, 0, 0)))
    solids = [
        (coal.Box(0.3, 0.5, 0.1), turned(1, (0.5, 0, 0))),
        (coal.Cylinder(0.15, 0.6), turned(2, (-0.5, 0.2, 0))),
        (coal.Sphere(0.2), pin.SE3(np.eye(3), np.array([0, -0.5, 0.3]))),
        *((surface(t), pin.SE3.Identity()) for t in (prism, scene._objects["sheet"][0].size)),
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
    arm, random = Planner(robot, scene, max_jerk=30)._arm, np.random.default_rng(seed)
    poses = random.uniform(-1, 1, (10, count := len(robot.joints)))
    cost, gradient = arm.collision_cost(poses, 0.2)
    assert cost.min() > 0
    assert_allclose(
        gradient, differences(lambda q: arm.collision_cost(q, 0.2)[0], poses), atol=1e-5
    )

    for name in ("rotor", "viscous", "bias", "load_friction", "reserve"):
        arm.joints[name] = random.uniform(0.1, 0.3, count)
    arm.joints["upper"] = 0.7
    start, seed_spline = random.uniform(-1, 1, (3, count)), _seeds.Spline(poses, 0.3)
    stage = replace(
        _optimise.ROUGH, margin_m=0.2, passes=2, limits=1.0, torque=1.0, collision=100.0
    )
    problem = _optimise.problem_for(arm, start, seed_spline, stage, 3.0)
    assert arm.torques(seed_spline.states(seed_spline.knot_times))[1].max() > 2

    def evaluate(x):
        scratch = np.zeros((lbfgs.ROWS, len(x)))
        return lbfgs.minimise(arm.tables, problem, x.copy(), scratch, 1, 0.0), scratch[0]

    x = np.append(poses, np.log(0.3))
    free = np.r_[3 * count : 7 * count, -1]
    expected = differences(lambda x: evaluate(x)[0], x)[free]
    assert_allclose(evaluate(x)[1][free], expected, rtol=1e-5, atol=1e-4)


def test_no_sphere_outruns_the_bound_that_sweeps_rely_on(tmp_path):
    _, robot, _ = tree_with_spheres(tmp_path, 1)
    arm = Arm(robot)
    poses = np.random.default_rng(0).uniform(-3, 3, (200, len(robot.joints)))
    for nudge, lever in zip(1e-4 * np.eye(len(robot.joints)), arm.joints["lever"], strict=True):
        moved = np.linalg.norm(arm.centres(poses + nudge) - arm.centres(poses), axis=-1).max()
        assert lever / 10 < moved / 1e-4 <= lever * (1 + 1e-9)


def test_a_sweep_finds_a_graze_between_two_free_poses(robot, urdf):
    arm, ends = Arm(robot), np.array([LEFT, RIGHT])
    lowest = arm.centres(ends)[0, -1, 2] - 0.03
    for depth, hit in ((0.001, True), (-0.001, False)):
        sheet = {"sides_m": (1.0, 0.0005, 0.1), "pose": (0.7, 0.013, lowest + depth - 0.05)}
        arm.enter(Scene().with_box("sheet", **sheet))
        found = arm.first_contact(ends)
        assert bool(found) == hit
        assert not hit or Judge(urdf, boxes=[sheet]).clearance([found[1]]) < 0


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
    monkeypatch.setattr(_search, "refined", lambda *_: None)
    Judge(urdf, boxes=[WALL]).approve(Planner(robot, WALLED).plan(LEFT, RIGHT).position)


def test_a_motion_that_fails_the_dense_check_is_never_returned(robot, monkeypatch):
    monkeypatch.setattr(
        _seeds.Sampler, "path", lambda _, start, goals, *__: np.vstack([start, goals])
    )
    monkeypatch.setattr(_optimise, "optimised", lambda _, __, seed, *___: seed)
    with pytest.raises(PlanningError, match="out of time"):
        Planner(robot, WALLED).plan(LEFT, RIGHT, time_limit_s=0.05)


def test_the_identified_model_sets_the_torque():
    robot = load_robot("ur5e_reference")
    plan = Planner(robot, model="ur5e", torque_share=0.6).plan(LEFT, RIGHT)
    physics = load_version(robot, "ur5e").physics
    motion = Motion(plan.time, plan.position, plan.velocity, plan.acceleration)
    torque = TorqueModel(robot, physics.loaded(robot)).torque(motion, physics.actuators)
    assert_allclose(plan.torque, torque, atol=1e-6)
    assert 0.55 < np.abs(torque / robot._limits.torque).max() <= 0.6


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


def test_a_held_object_and_a_clearance_are_kept_off_the_wall(robot, urdf):
    rod = Held("rod", "tool0", np.array([[0, 0, 0.16, 0.03]]), frozenset())
    plan = Planner(robot, replace(WALLED, _held=(rod,)), clearance_m=0.05).plan(LEFT, RIGHT)
    judge = Judge(urdf)
    tips = np.array([judge.pose(q)[:3] @ [0, 0, 0.16, 1] for q in plan.position])
    beyond = np.maximum(np.abs(tips - WALL["pose"]) - np.array(WALL["sides_m"]) / 2, 0)
    assert 0.08 <= np.linalg.norm(beyond, axis=1).min() < 0.12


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
    with pytest.raises(PlanningError, match="out of time: no free path"):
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
        (lambda r: Planner(load_robot("fr3"), WALLED), "has no collision geometry"),
    ],
)
def test_bad_arguments_are_refused(robot, call, message):
    with pytest.raises(InputError, match=message):
        call(robot)


def test_inverse_kinematics_meets_two_frames_of_a_tree(tmp_path):
    urdf, robot, scene = tree_with_spheres(tmp_path, 2, count=40)
    scene = Scene().with_box("floor", (20, 20, 1), (0, 0, -1.5))
    planner, links = Planner(robot, scene), ["link39", "link40"]
    oracle, arm = Oracle(urdf, robot.joints, floating=False), planner._arm
    drawn = np.random.default_rng(0).uniform(-1, 1, (100, len(robot.joints)))
    rest = drawn[arm.clearance(drawn).argmax()]
    movers = Targets(arm, dict.fromkeys(links, (0, 0, 0))).movers
    drawn = np.where(movers, drawn, rest)
    free = drawn[arm.clearance(drawn) > 0][:6]
    poses = np.array([oracle.at(q, q, q, links)["pose"] for q in free])
    found = planner.inverse_kinematics({links[0]: poses[:, 0], links[1]: poses[:, 1, :3, 3]}, rest)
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


def test_the_follower_reaches_a_goal_that_moves_through_a_wall(robot, urdf):
    judge, planner = Judge(urdf, 5.0, [WALL]), Planner(robot, WALLED, payload_kg=5, tool="tool0")
    follower, states, causes = Follower(planner, LEFT), [], set()
    first, last = judge.pose(LEFT), judge.pose(RIGHT)
    for time in 0.05 * np.arange(80):
        goal = first.copy()
        goal[:3, 3] += min(time / 2.5, 1) * (last - first)[:3, 3]
        before = follower.state(time)
        try:
            follower.update(time, {"tool0": goal}, time_limit_s=0)
        except PlanningError as error:
            causes.add(error.cause)
        assert_allclose(follower.state(time), before, atol=1e-9)
        states += [follower.state(time + 0.005 * k) for k in range(10)]
    position, velocity, acceleration = np.swapaxes(states, 0, 1)
    assert "goal in collision" in causes
    judge.approve(position)
    assert np.abs(np.diff(acceleration, axis=0)).max() <= 500 * 0.005 * 1.001
    assert_allclose(judge.pose(position[-1]), goal, atol=4e-4)
    assert_allclose(velocity[-1], 0, atol=1e-3)
    lag_m = np.linalg.norm(judge.pose(position[500])[:3, 3] - goal[:3, 3])
    assert lag_m < 0.25  # it kept up, and did not wait for the goal to stop


def test_the_reference_follows_the_pilot_through_a_change_of_goal(urdf, robot):
    reference, pilot = Reference(load_robot("ur5e_reference")), Pilot(Planner(robot, WALLED))
    reference.answer(Cue(10.0, np.array(LEFT)))
    goals, positions = {4: RIGHT, 60: [1.2, *RIGHT[1:]], 70: LEFT}, []
    for step in range(600):
        reference.answer(Cue(stamp := 10 + 0.005 * step, None))
        setpoint = reference.setpoint(stamp)
        now = Now(stamp, setpoint.position, setpoint.velocity)
        positions.append(now.position)
        if step in goals:
            knots = pilot.release(pilot.propose(goals[step], now, 1.0), now)
            opening = reference.opening(knots.time[0])
            points = Waypoints(
                knots.time - knots.time[0], knots.position, knots.velocity, knots.acceleration
            )
            assert reference.adopt(opening, opening.plan(points, 1e-6)) == knots.time[0]
        if step == 120:
            with pytest.raises(ArmtrimError, match="on another trajectory"):
                pilot.propose(RIGHT, replace(now, position=now.position + 0.01), 1.0)
            with pytest.raises(PlanningError, match="passed the point of turning off"):
                pilot.release(pilot.propose(LEFT, now, 1.0), replace(now, stamp=stamp + 0.11))
    assert np.ptp(positions, axis=0)[0] > 0.3
    assert_allclose(positions[-1], LEFT, atol=1e-9)
    judge = Judge(urdf, boxes=[WALL])
    assert judge.clearance(positions) > 0
    assert judge.peaks(np.array(positions)[::2], 0.01).max() <= 1.002


def test_a_follower_stops_short_of_an_obstacle_that_appears_on_its_way(robot, urdf):
    planner = Planner(robot, velocity_share=0.3)
    follower = Follower(planner, LEFT)
    follower.update(0.0, RIGHT)
    planner.scene = WALLED
    with pytest.raises(PlanningError, match=r"path blocked: .* touches 'wall', so the arm stops"):
        follower.update(0.3, {"shoulder_pan_joint": -0.2})
    positions = np.array([follower.state(0.3 + 0.005 * k)[0] for k in range(300)])
    Judge(urdf, boxes=[WALL]).approve(positions, at_rest=False)


def test_an_arm_that_stands_within_the_clearance_may_leave(robot, urdf):
    judge, near = Judge(urdf, boxes=[WALL]), [-0.36, *LEFT[1:]]
    assert 0 < judge.clearance([near]) < 0.05
    planner = Planner(robot, WALLED, clearance_m=0.05)
    assert judge.clearance(planner.plan(near, RIGHT).position) > 0.75 * judge.clearance([near])
    with pytest.raises(PlanningError, match=r"goal in collision: .* within 0.05 m of 'wall'"):
        planner.plan(LEFT, near)


def with_ball(link, xyz):
    ball = f'<origin xyz="{xyz}"/><geometry><sphere radius="0.05"/></geometry>'
    return f'<link name="{link}"><collision>{ball}</collision>'


def test_only_a_links_own_parent_is_its_neighbour(profile):
    urdf = profile.with_name("robot.urdf")
    joint = '<joint name="bolt" type="fixed"><parent link="base"/><child link="post"/></joint>'
    post = f"{with_ball('base', '0 0 0')}</link>{with_ball('post', '0.3 0 0')}</link>{joint}"
    edit(urdf, '<link name="base"/>', post)
    edit(urdf, '<link name="upper">', with_ball("upper", "0.3 0 0"))
    arm = Arm(load_robot(urdf))
    assert arm.contact(np.zeros(2)) == "post touches upper"
    assert arm.blind_spots() == ["No collision shape: fore."]


def test_a_mimic_joint_keeps_to_its_own_limits(profile):
    urdf, elbow = profile.with_name("robot.urdf"), '<origin xyz="0.4 0 0"/>'
    limit = '<limit lower="-0.4" upper="1" effort="9" velocity="0.5"/>'
    edit(urdf, elbow, f'{elbow}{limit}<mimic joint="shoulder" multiplier="-2"/>')
    planner = Planner(load_robot(urdf))
    assert np.abs(planner.plan([-0.5], [0.2]).velocity).max() == pytest.approx(0.25, abs=0.005)
    with pytest.raises(PlanningError, match=r"beyond its limit of 0\.2"):
        planner.plan([0], [0.3])


def test_a_closed_mesh_is_solid_and_a_room_is_not(robot):
    cube = triangles_of(Shape("box", np.full(3, 3.0), np.eye(4)))
    planner = Planner(robot, Scene().with_mesh("cube", cube, (0, 0, 0)))
    with pytest.raises(PlanningError, match="start in collision: the arm is inside the mesh"):
        planner.plan(LEFT, RIGHT)
    assert np.isnan(planner.inverse_kinematics({"tool0": (0.4, 0.2, 0.3)})).all()
    planner.scene = Scene().with_mesh("room", cube[:, ::-1], (0, 0, 0))
    assert planner.plan(LEFT, RIGHT).time[-1] < 1


def test_a_held_object_weighs(robot):
    brick = Held("brick", "tool0", np.array([[0, 0, 0, 0.01]]), frozenset(), 30.0)
    with pytest.raises(PlanningError, match="payload too heavy"):
        Planner(robot, Scene(_held=(brick,))).plan(LEFT, RIGHT)


def test_sampling_finds_the_pairs_that_the_pandas_srdf_calls_adjacent(data):
    folder = data / "planning" / "panda"
    robot = load_robot(folder / "robot.urdf")
    sampled, stated = Arm(robot), Arm(robot, folder / "robot.srdf")
    assert sampled._may_touch <= stated._may_touch
    poses = np.random.default_rng(1).uniform(robot._limits.lower, robot._limits.upper, (2000, 7))
    assert np.mean((sampled.clearance(poses) < 0) == (stated.clearance(poses) < 0)) > 0.99


def test_the_benchmarks_run_and_their_independent_checker_passes_everything(data, monkeypatch):
    monkeypatch.setenv("ARMTRIM_DATA", str(data))
    monkeypatch.setenv("ARMTRIM_BENCH_PROBLEMS", "1")
    for module in (plan_benchmark, ik_benchmark):
        monkeypatch.setattr(module, "missing", lambda _: "pip install it")
    monkeypatch.setattr(ik_benchmark, "POSES", 10)
    monkeypatch.setattr(ik_benchmark, "SCENES_EACH", 1)
    result = plan_benchmark.measure()
    assert result["ratios"]["panda_success"] == result["ratios"]["ur5_success"] == 1
    assert result["ratios"]["panda_over_torque"] > 0
    assert result["method"].endswith("pip install it.")
    assert ik_benchmark.measure()["ratios"] == {"solved": 1}


def request_for(robot, goal):
    state = {"name": robot.joints, "position": LEFT}
    joints = [{"joint_name": n, "position": q} for n, q in zip(robot.joints, goal, strict=True)]
    return json.dumps(
        {"start_state": {"joint_state": state}, "goal_constraints": [{"joint_constraints": joints}]}
    )


def test_the_command_writes_a_motion_and_a_picture_or_says_why_not(robot, urdf, tmp_path):
    Planner(robot)._compile()
    scene, request, out = write_wall(tmp_path), tmp_path / "request.yaml", tmp_path / "motion.csv"
    request.write_text(request_for(robot, RIGHT))
    options = ["plan", "--robot", urdf, "--scene", scene, "--request", request, "--out", out]
    done = armtrim(*options, "--payload", 12, "--tool", "tool0", "--json")
    table = np.genfromtxt(out, delimiter=",", names=True)
    Judge(urdf, 12, [WALL]).approve(np.column_stack([table[f"{j}position"] for j in robot.joints]))
    assert json.loads(done.stdout)["duration_s"] == table["time"][-1]
    assert "Compiling" not in done.stderr
    assert out.with_suffix(".html").read_text().count("data:image/png") == 2
    earlier = out.read_bytes()
    done = armtrim(*options, "--payload", 40, "--tool", "tool0", "--json", status=1)
    assert json.loads(done.stdout)["cause"] == "payload too heavy"
    assert out.read_bytes() == earlier


def test_excitation_keeps_clear_of_the_scene(urdf, tmp_path):
    out, judge = tmp_path / "motion.csv", Judge(urdf, boxes=[WALL])
    options = ["--pose", ",".join(map(str, LEFT)), "--reach", 1.2, "--seconds", 10, "--out", out]
    armtrim("excite", "--robot", urdf, *options, "--scene", write_wall(tmp_path))
    positions = np.loadtxt(out, delimiter=",", skiprows=1)[::4, 1:7]
    assert judge.clearance(positions) > 0
    assert judge.clearance(LEFT + 1.5 * (positions - LEFT)) < 0


def test_kernels_are_cached_outside_the_installation(tmp_path):
    copy = shutil.copytree(ROOT / "src/armtrim_motion/armtrim_motion", tmp_path / "armtrim_motion")
    (copy / "_kernels/one.py").write_text("from .compiling import kernel\nf = kernel(lambda: 1)\n")
    script = "from armtrim_motion._kernels.one import f; f()"
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path / "cache")}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    (written,) = tmp_path.rglob("*.nbc")
    assert written.is_relative_to(tmp_path / "cache")
    assert compiling._FOLDER.name not in written.parts  # other sources, another folder
