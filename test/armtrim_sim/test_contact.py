"""Force control on the reference arm, judged by MuJoCo."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from armtrim import Loop
from armtrim_sim.contact import ContactArm, ContactTestbed, Surface, wipe
from armtrim_sim.parameters import plant_parameters_for

NEAR = Surface(gap_m=0.001)


def test_it_presses_slides_lets_go_and_follows_again_without_a_bump(ur5e):
    bench = ContactTestbed(loop := Loop(ur5e, "ur5e"), arm := ContactArm(ur5e, NEAR))
    bench.press(10.0)
    depth_m = arm.penetration_m
    assert arm.contact_force[2] / depth_m == pytest.approx(NEAR.stiffness_n_m, rel=0.1)
    list(bench.slide(wipe(np.random.default_rng(0), 2.0)))
    bench.run(0.2)
    bench.stop()
    trace = bench.trace(10.0)
    assert (trace.fault, trace.state[-1]) == (None, "off")
    assert trace.error_n < 1.5  # half of so short a slide is its start and its end
    assert trace.force_n.max() < 16
    assert trace.force_n[-1] < 1.5
    assert np.linalg.norm(trace.tip[-1] - trace.tip[0]) > 0.02
    assert_allclose(trace.tip[-1, :2], trace.tip_target[-1, :2], atol=1e-3)
    end = np.flatnonzero(trace.state != "off")[-1]
    assert np.abs(np.diff(trace.command[end - 1 : end + 4], axis=0)).max() < 0.2
    assert_allclose(trace.tip[-1], trace.tip[end], atol=1e-4)
    assert loop.controller.mode.value == "following"


def test_a_push_meets_the_stiffness_that_was_asked_for(ur5e):
    bench = ContactTestbed(loop := Loop(ur5e, "ur5e"), arm := ContactArm(ur5e, Surface(gap_m=0.2)))
    bench.run(0.1)
    loop.force.start([1000, 2000, np.inf, np.inf, np.inf, np.inf])
    bench.run(0.35)
    start = arm.tip
    arm.push(np.array([12.0, -16.0, 10.0]))
    bench.run(1.5)
    assert_allclose((arm.tip - start)[:2], [0.012, -0.008], atol=7e-4)
    assert abs((arm.tip - start)[2]) < 0.002  # rigid is as stiff as the joint feedback
    assert_allclose(loop.force.wrench, [-12, 16, -10, 0, 0, 0], atol=1.2)


def test_the_joint_torques_alone_hold_a_force_while_it_slides(ur5e):
    bench = ContactTestbed(Loop(ur5e, "ur5e"), ContactArm(ur5e, NEAR))
    bench.sensor_on = False
    bench.run(0.1)
    bench.loop.force.start(sensorless=True)
    bench.loop.force.press([0, 0, -20])
    bench.run(0.3)
    list(bench.slide(np.outer(np.arange(200), [3e-4, 1e-4, 0])))
    assert bench.loop.fault is None
    assert bench.trace(20.0).force_n[-250:].mean() == pytest.approx(20, abs=2)


def test_without_a_sensor_weight_that_the_model_lacks_moves_no_spring(ur5e):
    heavy = replace(figures := plant_parameters_for(ur5e), payload_kg=figures.payload_kg + 4.0)
    bench = ContactTestbed(
        loop := Loop(ur5e, "ur5e"), arm := ContactArm(ur5e, Surface(gap_m=0.2), heavy)
    )
    bench.run(0.5)
    loop.force.start([500, 500, 500, np.inf, np.inf, np.inf], sensorless=True)
    start = arm.tip
    bench.run(0.7)
    assert np.linalg.norm(loop.force.wrench[:3]) > 4  # 8 mm on this spring
    assert np.linalg.norm(arm.tip - start) < 0.002
