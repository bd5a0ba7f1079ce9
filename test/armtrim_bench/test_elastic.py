from armtrim_bench import elastic as benchmark
from soft_support import FIBRES, GROUND, write_scene

GOAL = {"kind": "centre_of_mass_position", "target": [None, None, 0.001], "within": 1e-4}


def test_all_three_methods_are_run_to_one_loss(tmp_path, monkeypatch):
    scene = write_scene(tmp_path, obstacles=[GROUND], muscles=FIBRES, goals=[GOAL])
    monkeypatch.setattr(benchmark, "FRAMES", {str(scene): (1,)})
    monkeypatch.setattr(benchmark, "HESSIAN_SCENE", str(scene))
    monkeypatch.setattr(benchmark, "MESH_CELLS", ((1, 1, 1), (2, 2, 1)))
    monkeypatch.setattr(benchmark, "MAX_ITERATIONS", 5)
    result = benchmark.measure()
    (frame,) = result["frames"]
    assert frame["force_n"] > 0
    assert frame["newton"]["loss"] <= frame["goal_loss"] < frame["warm_start_loss"]
    ratio = frame["lbfgs"]["iterations"] / frame["newton"]["iterations"]
    assert result["ratios"]["lbfgs_over_newton"] == ratio
    assert not frame["descent"]["reached"]
    assert "descent_over_newton" in result["lower_bounds"]
    assert "On 1 of 1 frames, descent never reached the goal" in result["method"]
    assert result["sizes"][1]["batched"]["bytes"] > result["sizes"][0]["batched"]["bytes"]
