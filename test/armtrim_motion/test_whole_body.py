"""Inverse kinematics and retargeting, judged by Pinocchio, and coal on the links' own shapes."""

import json
from dataclasses import replace

import numpy as np
import pytest
from numpy.linalg import norm
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from armtrim import ArmtrimError, InputError, load_robot
from armtrim_cli.commands.retarget import run_retarget
from armtrim_motion import Scene, WholeBody
from armtrim_motion.geometry import sphere_cache
from armtrim_motion.geometry.shapes import Shape, triangles_of
from armtrim_motion.geometry.sphere_cache import cached_spheres
from armtrim_motion.geometry.spheres import COARSE, FINE, spheres_around
from armtrim_motion.planning.scene import AttachedObject
from armtrim_motion.whole_body import retargeting
from armtrim_motion.whole_body.floating_base import base_joints, with_quaternion
from armtrim_motion.whole_body.keypoints import Skeleton, read_mapping
from armtrim_motion.whole_body.scaling import goals_for
from body_support import TOOLS, judge_of, write_humanoid, write_person
from motion_support import write_without_shapes
from page_support import page_text
from support import ROOT, armtrim


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    return load_robot(write_humanoid(tmp_path_factory.mktemp("body")))


@pytest.fixture(scope="module")
def solver(robot):
    return WholeBody(robot, floating=True)


@pytest.fixture(scope="module")
def judge(robot):
    return judge_of(robot, floating=True)


def free_poses(judge, count, floating=True):
    random = np.random.default_rng(0)
    poses = random.uniform(judge.lower, judge.upper, (8 * count, len(judge.lower)))
    turns = Rotation.from_quat(random.normal(size=(len(poses), 4))).as_quat()
    poses = np.c_[random.normal(size=(len(poses), 3)), turns, poses] if floating else poses
    return poses[judge.free(poses)][:count]


def retargeted(robot, path, heedless=False, **options):
    skeleton = Skeleton(robot)
    goals = goals_for(skeleton, retargeting.read_clip(path), *read_mapping(None))
    body = retargeting.body_for(robot, goals)
    body.all_between &= not heedless
    return retargeting.retarget(body, skeleton, goals, **options)


def assert_sound(judge, poses, step_s):
    assert {name: met.all() for name, met in judge.motion(poses, step_s).items()} == dict.fromkeys(
        ["position", "speed", "collision"], True
    )


def test_spheres_hug_a_hollow_mesh_however_it_is_wound():
    outer, inner = (
        triangles_of(Shape("box", np.array([0.3, 0.2, 0.1]) - t, np.eye(4))) for t in (0, 0.004)
    )
    outer[::2] = outer[::2, ::-1]
    spheres = spheres_around([Shape("mesh", np.r_[outer, inner], np.eye(4))], FINE)
    surface = (np.random.default_rng(0).dirichlet([0.3] * 3, 200) @ outer).reshape(-1, 3)
    assert (cdist(surface, spheres[:, :3]) - spheres[:, 3]).min(axis=1).max() <= 1e-12
    assert (np.abs(spheres[:, :3]) + spheres[:, 3:] - [0.15, 0.1, 0.05]).max() < 0.025


def test_cached_spheres_are_those_of_the_same_shape_and_undamaged(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    fits = []

    def fitted(shapes, _):
        fits.append(np.r_[shapes[0].size, len(fits)][None])
        return fits[-1]

    monkeypatch.setattr(sphere_cache, "spheres_around", fitted)
    box = Shape("box", np.array([0.3, 0.2, 0.1]), np.eye(4))
    for _ in range(2):
        assert cached_spheres([box], FINE).tolist() == [[0.3, 0.2, 0.1, 0]]
    (file,) = tmp_path.glob("**/*.spheres")
    file.write_bytes(file.read_bytes()[:-1] + b"@")
    assert cached_spheres([box], FINE)[0, 3] == 1
    for other in (replace(box, size=2 * box.size), replace(box, pose=np.diag([-1.0, -1, 1, 1]))):
        cached_spheres([other], FINE)
    assert cached_spheres([box], COARSE)[0, 3] == 4
    monkeypatch.setenv("XDG_CACHE_HOME", str(file))  # no folder can be made there
    assert cached_spheres([box], FINE)[0, 3] == 5


def test_the_system_holds_the_gradient_of_its_cost(robot):
    body, random = (
        WholeBody(robot, Scene().with_sphere("ball", 0.5, (0, 0, 0)), floating=True).body,
        np.random.default_rng(0),
    )
    points, goals = (
        body.points([18, 37], random.normal(size=(2, 3))),
        random.uniform(size=(9, 2, 4)),
    )
    poses, way = random.uniform(-0.6, 0.6, (9, 37)), 1e-7 * random.normal(size=37)
    assert (body.gaps(poses) < 0).any()
    here, ahead, behind = (
        body.linearised(poses + k * way, points, goals, 0.01, 3) for k in (0, 1, -1)
    )
    np.testing.assert_allclose((ahead - behind)[:, -1, -1], 4 * here[:, -1, :-1] @ way, rtol=1e-5)
    jacobian = [
        body.places(poses + 1e-7 * step, points) - body.places(poses, points) for step in np.eye(37)
    ]
    rows = (1e7 * np.array(jacobian) * goals[..., 3:]).reshape(37, 9, 6)
    found = body.linearised(poses, points, goals, 0.0, 0)[:, :-1, :-1]
    np.testing.assert_allclose(found, np.einsum("itr,jtr->tij", rows, rows), atol=1e-5)


def test_a_base_keeps_its_pose_even_face_down():
    angles = np.r_[np.random.default_rng(0).uniform(-3, 3, (20, 3)), [[1, np.pi / 2, 2]]]
    turn = Rotation.from_euler("ZYX", angles)
    again = Rotation.from_quat(with_quaternion(base_joints(0 * angles, turn))[:, 3:])
    assert (again * turn.inv()).magnitude().max() < 1e-9


def test_hands_and_feet_are_placed_at_once(solver, judge):
    wanted = judge.placements(free_poses(judge, 100), TOOLS)
    poses = solver.inverse_kinematics(dict(zip(TOOLS, wanted.swapaxes(0, 1), strict=True)))
    solved = ~np.isnan(poses[:, 0])
    assert (poses.shape, solver.joints[6:8]) == ((100, 38), ("base_qw", "j1"))
    assert solved.sum() >= 99
    errors = np.linalg.inv(wanted[solved]) @ judge.placements(poses[solved], TOOLS)
    assert norm(errors[..., :3, 3], axis=2).max() < 1e-4
    assert Rotation.from_matrix(errors[..., :3, :3].reshape(-1, 3, 3)).magnitude().max() < 4e-4
    assert (judge.in_range(poses[solved]) & judge.free(poses[solved])).all()


def test_a_solution_stays_near_and_the_impossible_is_nan(solver, judge):
    near = np.r_[1, 2, 3, 0, 0, 0.6, 0.8, np.zeros(31)]
    near[10] = 0.5  # the neck
    assert solver.body.allowances[frozenset(("chest", "upper_1"))] > 0
    targets = dict(zip(TOOLS, judge.placements(near[None], TOOLS)[0], strict=True))
    np.testing.assert_allclose(solver.inverse_kinematics(targets, near=near), near, atol=1e-6)
    for palm in (targets["palm_-1"], np.array([9.0, 0, 0])):  # in the other hand, and out of reach
        assert np.isnan(solver.inverse_kinematics(targets | {"palm_1": palm})).all()
    with pytest.raises(InputError, match="38 finite numbers"):
        solver.inverse_kinematics(targets, near=near[1:])
    with pytest.raises(InputError, match="did you mean 'palm_1'"):
        solver.inverse_kinematics({"palm1": [0, 0, 0]})


def test_a_hand_may_come_nearer_the_chest_than_spheres_allow(solver, judge):
    body, poses = solver.body, np.zeros((4000, 37))
    poses[:, 11:18] = np.random.default_rng(0).uniform(judge.lower, judge.upper, (4000, 31))[
        :, 5:12
    ]
    body.set_movers(np.ones(37, bool))
    gaps = body.gaps(poses)
    palm = gaps[:, body.pairs.index(frozenset(("chest", "palm_1")))]
    poses = with_quaternion(poses[(palm < 0) & (palm > -0.02) & ((gaps < 0).sum(axis=1) == 1)][:6])
    links, free = ["chest", "palm_1"], judge.free(poses)
    wanted = judge.placements(poses, links).swapaxes(0, 1)
    found = solver.inverse_kinematics(dict(zip(links, wanted, strict=True)))
    assert free.any()
    assert np.isfinite(found[:, 0]).tolist() == free.tolist()
    assert judge.free(found[free]).all()
    assert solver.inverse_kinematics({"chest": np.zeros((0, 3))}).shape == (0, 38)


def test_two_arms_keep_off_an_obstacle(robot):
    judge = judge_of(robot, floating=False)
    targets = {"palm_1": [0.3, 0.15, 0.2], "palm_-1": [0.3, -0.15, 0.2]}
    solver, arm = WholeBody(robot), [f"part{k}" for k in (9, 10)]

    def nearest():
        pose = solver.inverse_kinematics(targets)[None]
        np.testing.assert_allclose(
            judge.placements(pose, list(targets))[0, :, :3, 3], list(targets.values()), atol=1e-4
        )
        assert judge.free(pose).all()
        forearm = judge.placements(pose, arm)[0, :, :3, 3]
        return forearm[0] + (forearm[1] - forearm[0]) * 0.1 / 0.24  # one of its spheres

    ball = nearest()
    solver.scene = Scene().with_sphere("ball", 0.02, ball)
    assert norm(nearest() - ball) >= 0.05


def test_a_motion_keeps_its_limits_where_the_person_does_not(tmp_path, robot, judge):
    clip = write_person(tmp_path, flip=True)
    assert judge.free(retargeted(robot, clip, heedless=True).position).mean() < 0.8
    motion = retargeted(robot, clip, speed_share=0.5)
    poses, step_s = motion.position, motion.goals.time[1]
    assert_sound(judge, poses, step_s / 2)
    assert np.abs(np.diff(poses[:, 7:], axis=0)).max() > 0.95 * 3 * step_s
    assert np.abs(np.diff(poses[:, :7], 2, axis=0)).max() < 20 * step_s**2  # through the somersault
    np.testing.assert_allclose(
        np.gradient(poses, step_s, axis=0)[1:-1], motion.velocity[1:-1], atol=0.2
    )
    ankles = [list(motion.goals.marks).index(name) for name in ("left_ankle", "right_ankle")]
    errors_m = norm(
        judge.placements(poses, TOOLS[2:])[..., :3, 3] - motion.goals.places[:, ankles], axis=2
    )
    np.testing.assert_allclose(errors_m, motion.errors_m[:, ankles], atol=1e-9)
    assert errors_m.mean() < 0.01
    assert motion.errors_m.mean() < 0.03


def test_an_arm_rolls_in_time_to_where_its_elbow_can_bend(tmp_path):
    """At home these elbows bend backward. The person's are straight at first, which hides that."""
    urdf = write_humanoid(tmp_path, legs=False)
    text = urdf.read_text().replace('lower="-2.4" upper="0.05"', 'lower="0" upper="2.4"')
    urdf.write_text(text.replace('lower="-2.0" upper="2.0"', 'lower="-3.3" upper="3.3"'))
    skeleton = Skeleton(robot := load_robot(urdf))
    clip = retargeting.read_clip(write_person(tmp_path, 1.5))
    goals = goals_for(skeleton, clip, *read_mapping(None))
    bend = 1.5 * np.clip(4 * (goals.time - 0.3), 0, 1)
    forearm = np.c_[np.sin(bend), 0 * bend, -np.cos(bend)]
    for k, mark in enumerate(goals.marks.values()):
        below_m = max(goals.marks["left_elbow"].place[2] - mark.place[2], 0)
        goals.places[:, k] = mark.place + below_m * (forearm + np.eye(3)[2])
    motion = retargeting.retarget(retargeting.body_for(robot, goals), skeleton, goals)
    assert motion.errors_m[-30:].mean() < 0.01


def test_contacts_that_a_first_pass_leaves_are_repaired_or_refused(
    tmp_path, robot, judge, monkeypatch
):
    clip = write_person(tmp_path, 1.0)
    monkeypatch.setattr(retargeting, "STIFFNESS", 1.0)
    assert_sound(judge, retargeted(robot, clip).position, 1 / 60 + 1e-8)
    monkeypatch.setattr(retargeting, "MAX_REPAIRS", 0)
    with pytest.raises(ArmtrimError, match=r"no free motion was found: at .* s, .* touches"):
        retargeted(robot, clip)


def test_shapes_overrule_an_allowance_that_is_too_large(tmp_path, robot, judge):
    skeleton = Skeleton(robot)
    goals = goals_for(
        skeleton, retargeting.read_clip(write_person(tmp_path, 0.5)), *read_mapping(None)
    )
    goals.places[:, 1:3, 1] -= 0.1  # the left arm presses into the chest
    body = retargeting.body_for(robot, goals)
    body.allowances |= {pair: 0.06 for pair in body.pairs if "chest" in pair}
    assert_sound(judge, retargeting.retarget(body, skeleton, goals).position, 1 / 60 + 1e-8)
    assert body.allowances[frozenset(("chest", "upper_1"))] < 0.04


def test_a_motion_wholly_inside_a_mesh_does_not_pass(tmp_path, monkeypatch):
    skeleton = Skeleton(robot := load_robot(write_humanoid(tmp_path, legs=False)))
    clip = retargeting.read_clip(write_person(tmp_path, 0.2))
    goals = goals_for(skeleton, clip, *read_mapping(None))
    cube = triangles_of(Shape("box", np.full(3, 5.0), np.eye(4)))
    body = retargeting.body_for(robot, goals, scene=Scene().with_mesh("cube", cube, (0, 0, 0)))
    with pytest.raises(ArmtrimError, match=r"no pose is free .* inside the mesh 'cube'"):
        retargeting.retarget(body, skeleton, goals)
    monkeypatch.setattr(retargeting, "first_pose", lambda problem, _: problem.posture)
    body.all_between[:] = False  # its own links are not the matter
    monkeypatch.setattr(retargeting, "MAX_REPAIRS", 0)
    with pytest.raises(ArmtrimError, match=r"at 0.00 s, the arm is inside the mesh 'cube'"):
        retargeting.retarget(body, skeleton, goals)


def test_what_a_hand_holds_gets_no_allowance(robot):
    """It has no mesh that could have the last word."""
    ball = AttachedObject("ball", "palm_1", np.array([[0, 0, -0.2, 0.03]]), frozenset())
    body = WholeBody(robot, Scene(held=(ball,))).body
    body.loosen(0.05)
    allowed_m = dict(zip(body.pairs, body.allowed_m, strict=True))
    assert allowed_m[frozenset(("chest", "ball"))] == 0 < allowed_m[frozenset(("chest", "palm_1"))]


def test_the_command_writes_a_log_and_a_picture(tmp_path, robot, judge, capsys):
    clip = write_person(tmp_path, 0.5).rename(tmp_path / "<b>.bvh")
    run_retarget(clip, str(robot.source), tmp_path / "out.csv", smooth=8.0, as_json=True)
    result, table = (
        json.loads(capsys.readouterr().out),
        np.genfromtxt(tmp_path / "out.csv", delimiter=",", skip_header=1),
    )
    assert (result["frames"], result["keypoints"]["left_knee"]["source"]) == (30, "LeftLeg")
    assert (tmp_path / "out.csv").read_text().startswith("time,base_x.position,")
    assert_sound(judge, table[:, 1:39], table[1, 0])
    assert "<b>.bvh" in page_text(tmp_path / "out.html", plots=2)


def test_an_arm_without_a_shape_is_told_so(tmp_path, capsys):
    clip = write_person(tmp_path, 0.2)
    out = tmp_path / "out.csv"
    bare = write_without_shapes(tmp_path, "fr3")
    run_retarget(clip, str(bare), out, up="Y", smooth=8.0, no_report=True, as_json=True)
    warnings = json.loads(capsys.readouterr().out)["warnings"]
    assert warnings[0].startswith("Self-collision is not checked")
    assert WholeBody(load_robot(bare)).warnings == warnings[:1]
    assert not any("below" in warning for warning in warnings)


def test_a_slowed_clip_starts_and_ends_without_a_kick(tmp_path):
    skeleton = Skeleton(robot := load_robot("fr3"))
    clip = retargeting.read_clip(write_person(tmp_path, 0.5))
    brisk = goals_for(skeleton, clip, *read_mapping(None))
    goals = brisk.slowed(4)
    np.testing.assert_allclose(goals.places[::4], brisk.places, atol=1e-12)
    assert goals.time[-1] == pytest.approx(4 * brisk.time[-1])
    motion = retargeting.retarget(retargeting.body_for(robot, goals), skeleton, goals)
    peaks = np.abs(motion.acceleration).max(axis=1)
    assert peaks[[0, -1]].max() < peaks[10:-10].max()


def test_an_arm_follows_a_person_above_its_table(tmp_path):
    clip, out, scene = write_person(tmp_path, 0.5), tmp_path / "out.csv", tmp_path / "scene.yaml"
    scene.write_text(
        "world: {collision_objects: [{id: table, primitives: [{type: box, dimensions: [4, 4, 1]}],"
        " primitive_poses: [{position: [0, 0, -0.5], orientation: [0, 0, 0, 1]}]}]}"
    )
    (hanging := tmp_path / "hanging.yaml").write_text("turn_deg: [0, 0, 0]")
    options = "--scene", scene, "--clearance", "0.03", "--mapping", hanging, "--no-report"
    armtrim("retarget", clip, "--robot", "ur5e", "--out", out, *options)
    judge = judge_of(replace(arm := load_robot("ur5e"), source=ROOT / "urdf" / "ur5e.urdf"), False)
    poses = np.loadtxt(out, delimiter=",", skiprows=1)[:, 1 : 1 + len(arm.joints)]
    heights = judge.placements(poses, ["forearm", "wrist_1", "tool0"])[..., 2, 3]
    assert 0.03 < heights.min() < 0.17
    assert (
        "is also an input"
        in armtrim("retarget", clip, "--robot", "ur5e", "--out", clip, status=2).stderr
    )


def test_the_manuals_examples_run(tmp_path, robot):
    manual = (ROOT / "docs/libraries/whole_body.md").read_text()
    (tmp_path / "map.yaml").write_text(manual.split("```yaml")[1].split("```")[0])
    assert read_mapping(tmp_path / "map.yaml")[0].keypoints["right_wrist"].weight == 2
    code, names = manual.split("```python")[1].split("```")[0], {}
    ours = {"humanoid.urdf": str(robot.source), "left_palm": "palm_1", "right_palm": "palm_-1"}
    for theirs, name in (ours | {"left_sole": "foot_1", "right_sole": "foot_-1"}).items():
        code = code.replace(theirs, name)
    exec(code, names)
    assert np.isfinite(names["pose"]).all()
