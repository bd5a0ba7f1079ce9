from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from armtrim_dynamics import hessian
from armtrim_dynamics.minimisers import value_and_gradient
from armtrim_elastic import load_scene, simulate
from armtrim_elastic.goals import measure_of
from armtrim_elastic.inverse import Problem, solved_frames
from soft_support import FIBRES, GROUND, scene_of

DRIVES = torch.tensor([0.3, -0.2, 0.1, -0.25], dtype=torch.float64)
GOALS = [
    {"kind": "centre_of_mass_velocity", "target": [0.01, 0, None], "within": 0.01},
    {"kind": "point_position", "point_m": [0.02, 0.01, 0.02], "target": [0, 0, 0.002], "within": 0.001},  # noqa: E501
    {"kind": "angular_momentum", "target": [None, None, 1e-6], "within": 1e-6},
    {"kind": "moment_of_inertia", "target": [1, None, 0.9], "within": 0.1},
    {"kind": "elastic_energy", "target": 0.002, "within": 0.01},
    {"kind": "base_area", "target": 1.1, "within": 0.1},
]  # fmt: skip
CLUTTER = [
    GROUND,
    {"shape": "sphere", "radius_m": 0.01, "position_m": [0.006, 0.003, 0.0315]},
    {"shape": "capsule", "radius_m": 0.005, "length_m": 0.1, "position_m": [0.0256, 0.004, 0.01], "rpy_rad": [0.9, 0, 0]},  # noqa: E501
]  # fmt: skip


def differences(function, x, step):
    return (
        torch.stack([function(x + d) - function(x - d) for d in step * torch.eye(4).double()])
        / 2
        / step
    )


@pytest.mark.parametrize("obstacles", [CLUTTER[:1], CLUTTER], ids=["ground", "clutter"])
def test_derivatives_through_a_step_with_contact_match_finite_differences(tmp_path, obstacles):
    scene = scene_of(tmp_path, obstacles=obstacles, muscles=FIBRES, goals=GOALS)
    problem = Problem(scene, scene.start, DRIVES, [(goal, goal.target) for goal in scene.goals])
    touched = scene.world.contact.pairs(problem.positions(DRIVES), problem.step.offsets).obstacle
    assert set(touched) == set(range(len(obstacles)))
    gradient, exact = value_and_gradient(problem.loss, DRIVES)[1], hessian(problem.loss, DRIVES)
    assert_allclose(
        gradient, differences(problem.loss, DRIVES, 2.0**-20), atol=1e-6 * gradient.norm()
    )
    numeric = differences(lambda x: value_and_gradient(problem.loss, x)[1], DRIVES, 2.0**-20)
    assert_allclose(exact, numeric, atol=1e-6 * exact.norm())
    twice = torch.autograd.functional.hessian(partial(problem.loss, order=2), DRIVES)
    assert_allclose(exact, twice, atol=1e-10 * exact.norm())
    first_order = hessian(partial(problem.loss, order=1), DRIVES)
    assert (first_order - numeric).norm() > 1e-3 * exact.norm()  # so the test can tell


def test_the_measures_of_a_stretched_spinning_block(tmp_path):
    body = scene_of(tmp_path, {"cells": [16, 16, 1], "position_m": [0, 0, 0]}).world.body
    x = torch.from_numpy(body.mesh.nodes * [1.001, 1, 1] + [1, 2, 3])
    v = torch.linalg.cross(torch.tensor([[0, 0, 2.0]]).double(), x)
    mass, constrained = 0.032, 1e5 * 0.6 / (1.4 * 0.2)  # the modulus with no sideways strain
    expected = {
        "centre_of_mass_position": [1, 2, 3],
        "centre_of_mass_velocity": [-4, 2, 0],
        "angular_momentum": [0, 0, 2 * mass * 0.04**2 / 6],
        "elastic_energy": [constrained * 1e-6 / 2 * mass / 1000],
    }
    for kind, value in expected.items():
        assert_allclose(measure_of(kind, body)(x, v), value, rtol=0.01, atol=1e-12)
    assert_allclose(measure_of("moment_of_inertia", body)(x, v)[[0, 2]], [1, 1.001], rtol=1e-5)
    assert_allclose(measure_of("base_area", body)(x, v), 1.001)
    assert_allclose(
        measure_of("point_velocity", body, np.array([0, 0.013, 0]))(x, v), [-4.026, 2, 0]
    )


@pytest.mark.parametrize("goal", GOALS, ids=lambda goal: goal["kind"])
def test_each_kind_of_goal_is_met(tmp_path, goal):
    target = goal["target"]
    if isinstance(target, list):  # four muscles cannot meet them on every axis
        axis = int(np.abs(np.nan_to_num(np.array(target, float) % 1)).argmax())
        target = [value if i == axis else None for i, value in enumerate(target)]
    keys = {"muscles": FIBRES, "goals": [goal | {"target": target}], "duration_s": 0.025}
    scene = scene_of(tmp_path, obstacles=[GROUND], control={"effort": 1e-4, "rate": 0}, **keys)
    aim = scene.goals[0]
    before, after = (
        np.nansum(
            aim.measure(*map(torch.from_numpy, (x.positions, x.velocities))).numpy() - aim.target
        )
        for x in simulate(scene)
    )
    assert abs(after) < 0.05 * abs(before)


def test_the_penalties_slow_and_relax_the_muscles(tmp_path):
    keys = {"muscles": FIBRES, "goals": [GOALS[5] | {"during_s": [0, 0.025]}], "duration_s": 0.05}
    quick, slow = (
        [
            x.activations
            for x in simulate(scene_of(tmp_path, control={"effort": 1, "rate": rate}, **keys))
        ]
        for rate in (0, 9)
    )
    assert np.linalg.norm(slow[1]) < 0.7 * np.linalg.norm(quick[1])
    assert_allclose(np.arctanh(slow[2]), 0.9 * np.arctanh(slow[1]))
    assert not quick[2].any()


def test_the_built_in_caterpillar_is_full_size_and_sets_off():
    scene = load_scene("caterpillar")
    assert len(scene.world.body.volumes) >= 1000
    assert len(scene.segments) >= 40
    assert [goal.kind for goal in scene.goals] == ["centre_of_mass_velocity"]
    _, frame = next(
        solved_frames(replace(scene, control=scene.control.model_copy(update={"iterations": 2})))
    )
    assert frame.velocities[:, 0].mean() > 0.015
