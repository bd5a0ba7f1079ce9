"""armtrim plan and armtrim excite."""

import json
import re

import numpy as np
import pinocchio as pin
import pytest
from numpy.testing import assert_allclose

from armtrim import InputError, load_robot
from armtrim_cli.commands.excite import run_excite
from armtrim_cli.commands.plan import run_plan
from armtrim_motion import Planner, PlanningError
from motion_support import LEFT, RIGHT, WALL, Judge, write_wall, write_without_shapes
from support import ROOT, armtrim


def request_for(robot, goal, held=()):
    state = {"joint_state": {"name": robot.joints, "position": LEFT}}
    state["attached_collision_objects"] = held
    joints = [{"joint_name": n, "position": q} for n, q in zip(robot.joints, goal, strict=True)]
    return json.dumps({"start_state": state, "goal_constraints": [{"joint_constraints": joints}]})


def test_the_command_writes_a_motion_and_a_picture_or_says_why_not(robot, urdf, tmp_path):
    Planner(robot).compile()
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


def test_every_held_object_counts_but_one_that_the_request_restates(robot, urdf, tmp_path):
    def held(weight, **name):
        ball = {"primitives": [{"type": "sphere", "dimensions": [0.01]}], "primitive_poses": [{}]}
        return {"link_name": "tool0", "weight": weight, "object": ball | name}

    scene, request, out = tmp_path / "scene.yaml", tmp_path / "request.yaml", tmp_path / "out.csv"
    state = {"attached_collision_objects": [held(1), held(2), held(30, id="part")]}
    scene.write_text(json.dumps({"world": {}, "robot_state": state}))
    request.write_text(request_for(robot, RIGHT, [held(0.5), held(4, id="part")]))
    files = ["--scene", scene, "--request", request, "--out", out]
    armtrim("plan", "--robot", urdf, *files, "--no-report")
    judge, first = Judge(urdf, 7.5), np.genfromtxt(out, delimiter=",", names=True)[0]
    standing = pin.computeGeneralizedGravity(judge.model, judge.data, np.array(LEFT))
    assert_allclose([first[f"{joint}effort"] for joint in robot.joints], standing, atol=1e-4)


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    manual = (ROOT / "docs/libraries/planning.md").read_text()
    for example in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        exec(example, {})
    files = re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)
    for name, text in zip(("scene.yaml", "request.yaml"), files, strict=False):
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    command = re.findall(r"    armtrim (plan .*?\.csv)", manual, re.DOTALL)[0]
    armtrim(*command.replace("\\", "").split(), "--no-report")


def test_excitation_keeps_clear_of_the_scene(urdf, tmp_path):
    out, judge = tmp_path / "motion.csv", Judge(urdf, boxes=[WALL])
    options = ["--pose", ",".join(map(str, LEFT)), "--reach", 1.2, "--seconds", 10, "--out", out]
    armtrim("excite", "--robot", urdf, *options, "--scene", write_wall(tmp_path))
    positions = np.loadtxt(out, delimiter=",", skiprows=1)[::4, 1:7]
    assert judge.clearance(positions) > 0
    assert judge.clearance(LEFT + 1.5 * (positions - LEFT)) < 0


def test_with_no_scene_excitation_stays_above_the_base_plane(tmp_path):
    out = tmp_path / "motion.csv"
    table = {"sides_m": (3, 3, 0.1), "pose": (0, 0, -0.05)}
    judge = Judge(ROOT / "urdf/ur5e.urdf", boxes=[table])
    run_excite("ur5e", out, pose="0,-1.0,1.5,-2.07,-1.57,0", seconds=10)
    positions = np.loadtxt(out, delimiter=",", skiprows=1)[::8, 1:7]
    assert judge.clearance(positions) > 0
    assert judge.clearance(positions[0] + 3 * (positions - positions[0])) < 0
    with pytest.raises(InputError, match="touches 'the base plane': lift the arm, or describe"):
        run_excite("ur5e", tmp_path / "none.csv", pose="0,0.3,0.5,-2.07,-1.57,0", seconds=10)


def test_an_arm_without_shapes_keeps_its_joints_above_the_base_plane(tmp_path):
    out = tmp_path / "motion.csv"
    bare = write_without_shapes(tmp_path, "ur5e")
    run_excite(str(bare), out, pose="0,-1.0,1.5,-2.07,-1.57,0", seconds=10)
    positions = np.loadtxt(out, delimiter=",", skiprows=1)[::8, 1:7]
    judge = Judge(bare)
    assert 0.04 < min(judge.pose(q)[2, 3] for q in positions) < 0.15


def test_the_command_takes_limits_for_each_joint_or_from_a_file(profile, tmp_path):
    robot = load_robot(profile)
    request = tmp_path / "request.yaml"
    state = {"joint_state": {"name": robot.joints, "position": [0, 0]}}
    joints = [{"joint_name": name, "position": 1} for name in robot.joints]
    goal = [{"joint_constraints": joints}]
    request.write_text(json.dumps({"start_state": state, "goal_constraints": goal}))
    limits = tmp_path / "joint_limits.yaml"
    limits.write_text(
        "joint_limits: {shoulder: {max_acceleration: 2}, elbow: {max_acceleration: 5}}"
    )
    out = tmp_path / "motion.csv"
    files = ["--robot", profile, "--request", request, "--out", out]
    for option in (["--acceleration", "2,5"], ["--joint-limits", limits]):
        armtrim("plan", *files, "--no-report", *option)
        positions = np.loadtxt(out, delimiter=",", skiprows=1)[:, 1:3]
        peaks = np.abs(np.diff(positions, 2, axis=0)).max(axis=0) / 0.005**2
        assert 1.9 < peaks[0] < 2.01
        assert peaks[1] < 5.01


def test_the_command_moves_in_a_line_or_says_where_it_cannot(robot, urdf, tmp_path, capsys):
    judge = Judge(urdf)
    start = judge.pose(LEFT)[:3, 3]
    request = tmp_path / "request.yaml"

    def run(offset, out):
        region = {"primitive_poses": [{"position": (start + offset).tolist()}]}
        goal = {"position_constraints": [{"link_name": "tool0", "constraint_region": region}]}
        state = {"joint_state": {"name": robot.joints, "position": LEFT}}
        request.write_text(json.dumps({"start_state": state, "goal_constraints": [goal]}))
        run_plan(str(urdf), request, out, line=True, tool_speed=0.2, no_report=True, as_json=True)

    out = tmp_path / "motion.csv"
    run([0, 0.4, 0], out)
    assert json.loads(capsys.readouterr().out)["duration_s"] == pytest.approx(2.1, abs=0.05)
    points = np.array(
        [judge.pose(q)[:3, 3] for q in np.loadtxt(out, delimiter=",", skiprows=1)[:, 1:7]]
    )
    assert np.abs(points - start)[:, [0, 2]].max() < 1e-4
    with pytest.raises(PlanningError):
        run([1, 0, 0], tmp_path / "none.csv")
    failure = json.loads(capsys.readouterr().out)
    assert failure["cause"] == "out of reach"
    assert_allclose(failure["place_m"][1:], start[1:])
