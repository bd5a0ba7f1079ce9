"""armtrim plan and armtrim excite."""

import json
import re

import numpy as np
import pinocchio as pin
from numpy.testing import assert_allclose

from armtrim_motion import Planner
from motion_support import LEFT, RIGHT, WALL, Judge, write_wall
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
    exec(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)[0], {})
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
