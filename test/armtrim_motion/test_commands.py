"""armtrim plan, excite and the benchmarks."""

import json

import numpy as np

from armtrim_cli._benchmarks import ik as ik_benchmark
from armtrim_cli._benchmarks import plan as plan_benchmark
from armtrim_motion import Planner
from motion_support import LEFT, RIGHT, WALL, Judge, write_wall
from support import armtrim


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
