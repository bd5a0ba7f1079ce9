"""Against closed forms, and against geometry that is computed another way."""

import itertools

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from armtrim_elastic import simulate
from armtrim_elastic.mesh import Mesh, generate
from armtrim_elastic.muscles import Segment, geodesic_weights
from armtrim_elastic.step import Step
from soft_support import GROUND, scene_of

G = 9.81


def test_a_cantilever_converges_to_beam_theory(tmp_path):
    length, depth, young = 0.1, 0.01, 1e8
    beam = 1.5 * 1000 * G * length**4 / (young * depth**2)  # q L^4 / 8 E I
    errors = []
    for layers in (3, 6, 10):
        body = {
            "size_m": [length, depth / layers, depth],
            "cells": [10 * layers, 1, layers],
            "position_m": [length / 2, 0, 0],
            "pinned_m": [[0, -1, -1], [0, 1, 1]],
            "young_pa": young,
            "poisson": 0.3,
        }
        start, end = simulate(scene_of(tmp_path, body, step_s=100))
        tip = start.positions[:, 0] > 0.999 * length
        errors.append(abs((start.positions - end.positions)[tip, 2].mean() / beam - 1))
    assert errors[0] > 2 * errors[1] > 4 * errors[2]
    assert errors[2] < 0.05


@pytest.mark.parametrize(("friction", "beyond_deg"), [(0.2, -1), (0.2, 1), (0.6, -1), (0.6, 1)])
def test_a_block_slips_at_its_friction_angle(tmp_path, friction, beyond_deg):
    slope = np.arctan(friction) + np.radians(beyond_deg)
    gravity = [float(G * np.sin(slope)), 0, float(-G * np.cos(slope))]
    keys = {"gravity": gravity, "obstacles": [GROUND | {"friction": friction}], "duration_s": 0.75}
    speeds = [frame.velocities[:, 0].mean() for frame in simulate(scene_of(tmp_path, **keys))]
    sliding = gravity[0] + friction * gravity[2]
    assert (speeds[-1] - speeds[-5]) / 0.1 == pytest.approx(max(sliding, 0), abs=0.002)
    assert (speeds[-1] > 0.003) == (beyond_deg > 0)


def test_the_ground_carries_the_weight(tmp_path):
    *_, last = simulate(scene_of(tmp_path, obstacles=[GROUND], duration_s=0.25))
    assert_allclose(last.contact_forces, [[0, 0, 0.04 * 0.04 * 0.02 * 1000 * G]], atol=1e-5)


def surface_points(scene, positions):
    mixes = np.array([x for x in itertools.product(range(13), repeat=3) if sum(x) == 12]) / 12
    return (mixes @ positions[scene.world.body.mesh.triangles]).reshape(-1, 3)


def clearance(obstacle, points):
    turn = Rotation.from_euler("xyz", obstacle.get("rpy_rad", [0, 0, 0]))
    local = turn.inv().apply(points - obstacle.get("position_m", [0, 0, 0]))
    if obstacle["shape"] == "ground":
        return local[:, 2].min()
    if obstacle["shape"] == "box":
        return (np.abs(local) - np.array(obstacle["size_m"]) / 2).max(axis=1).min()
    local[:, 2] = np.maximum(np.abs(local[:, 2]) - obstacle.get("length_m", 0) / 2, 0)
    return np.linalg.norm(local, axis=1).min() - obstacle["radius_m"]


# None of the small ones is under a node, so only faces and edges can stop the block.
@pytest.mark.parametrize(
    "obstacle",
    [
        GROUND | {"position_m": [0, 0, -0.01], "rpy_rad": [0.2, 0.1, 0]},
        {"shape": "sphere", "radius_m": 0.003, "position_m": [0.004, 0.002, -0.01]},
        {"shape": "capsule", "radius_m": 0.001, "length_m": 0.2, "position_m": [0.004, 0, -0.01], "rpy_rad": [np.pi / 2, 0, 0]},  # noqa: E501
        {"shape": "box", "size_m": [0.008, 0.2, 0.001], "position_m": [0.006, 0, -0.01]},
        {"shape": "box", "size_m": [0.01] * 3, "position_m": [0.004, 0.002, -0.02], "rpy_rad": [0.7, 0.6, 0]},  # noqa: E501
    ],
    ids=lambda obstacle: obstacle["shape"],
)  # fmt: skip
def test_a_fast_block_neither_penetrates_nor_inverts(tmp_path, obstacle):
    body = {"velocity_m_s": [0, 0, -5], "young_pa": 2e4}  # 50 mm a step, unless it is stopped
    scene = scene_of(tmp_path, body, obstacles=[obstacle], step_s=0.01, duration_s=0.03)
    frames = list(simulate(scene))
    assert frames[1].contact_forces[0, 2] > 1
    for frame in frames:
        assert clearance(obstacle, surface_points(scene, frame.positions)) > 0
        assert scene.world.body.mesh.volumes(frame.positions).min() > 0


def test_a_moving_press_squashes_the_block_and_friction_drags_it(tmp_path):
    path = [[0, 0, 0, 0], [0.05, 0, 0, -0.012], [0.15, 0.02, 0, -0.012]]
    press = {"shape": "box", "size_m": [0.2, 0.2, 0.01], "position_m": [0, 0, 0.028], "path": path}
    scene = scene_of(tmp_path, obstacles=[GROUND | {"friction": 0}, press], duration_s=0.15)
    frames = list(simulate(scene))
    assert 0 < frames[-1].positions[:, 2].min() < frames[-1].positions[:, 2].max() < 0.011
    assert scene.world.body.mesh.volumes(frames[-1].positions).min() > 0
    assert frames[-1].velocities[:, 0].mean() == pytest.approx(0.2, rel=0.02)


def test_damping_slows_no_rigid_motion_unless_it_is_by_mass(tmp_path):
    body = {"velocity_m_s": [1, 0, 0], "stiffness_damping_s": 1.0}
    for rate in (0, 4):
        *_, last = simulate(scene_of(tmp_path, body | {"mass_damping_per_s": rate}))
        assert_allclose(last.velocities[:, 0], (1 + rate * 0.025) ** -4, rtol=1e-8)


def test_stiffness_damping_makes_a_load_creep_in_with_its_time_constant(tmp_path):
    body = {"pinned_m": [[-1, -1, 0], [1, 1, 0.001]], "young_pa": 1e8, "stiffness_damping_s": 0.1}
    heights = [frame.positions[:, 2].mean() for frame in simulate(scene_of(tmp_path, body))]
    falls = np.diff(heights)
    assert_allclose(falls[2:] / falls[1:-1], 0.1 / 0.125, rtol=1e-3)


def test_a_muscle_shortens_free_flesh_by_its_stated_share_and_moves_no_mass(tmp_path):
    fibre = {"name": "m", "path_m": [[-0.02, 0, 0.01], [0.02, 0, 0.01]], "reach_m": 10}
    scene = scene_of(tmp_path, {"poisson": 0.49}, muscles=[fibre], gravity=[0, 0, 0], step_s=5)
    step, body = Step(scene.world, scene.start), scene.world.body
    x = step.solve(scene.muscles.tension(torch.ones(1, dtype=torch.float64)))
    assert np.ptp(x[:, 0]) / 0.04 == pytest.approx(0.7, abs=0.01)
    assert_allclose(body.masses @ (x - body.mesh.nodes) / body.masses.sum(), 0, atol=1e-8)


def test_muscle_weights_are_gaussian_and_do_not_jump_a_gap():
    solid = generate("box", [0.1, 0.01, 0.03], (20, 2, 6))
    centres = solid.nodes[solid.elements].mean(axis=1)
    segment = Segment("m", np.array([[0.03, 0, -0.01], [0.05, 0, -0.01]]), 0.015, 0.3)
    straight = np.linalg.norm(centres - centres.clip(*segment.ends), axis=1)
    assert_allclose(
        geodesic_weights(solid, [segment])[0], np.exp(-((straight / 0.015) ** 2)), atol=0.06
    )
    kept = (np.abs(centres[:, 2]) > 0.005) | (centres[:, 0] < -0.04)
    fork = geodesic_weights(Mesh(solid.nodes, solid.elements[kept]), [segment])[0]
    assert fork.max() > 0.9
    assert not fork[centres[kept, 2] > 0].any()
