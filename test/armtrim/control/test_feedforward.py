from dataclasses import replace

import numpy as np
from numpy.testing import assert_allclose

from armtrim.control.feedforward import DynamicsStage, PolicyStage
from armtrim.model.context import DEFLECTIONS, TAPS_S, VELOCITIES
from armtrim.model.dynamics import Physics
from armtrim.model.friction import OFFSET, Actuators
from armtrim.model.onnx_graph import from_policy, to_policy
from armtrim.model.rigid_body import RigidBody
from armtrim.model.version import nominal_version
from armtrim.reference.trajectory import Trajectory

MOVE = Trajectory.through(np.array([0.0, 1.0]), np.array([[0.0, 0.0], [1.0, -1.0]]))


def windows(trajectory, count):
    return [trajectory.sample(0.05 * k + 0.002 * np.arange(42)) for k in range(count)]


def test_model_torque_leads_the_reference_by_the_delay(arm):
    stage = DynamicsStage(arm, nominal_version(arm))
    late = replace(Actuators.ideal(2), delay_s=np.full(2, 0.011))
    stage.estimates.put(0.0, replace(Physics.nominal(arm), actuators=late))
    model = stage.process(windows(MOVE, 7)[-1])
    later = MOVE.sample(model.motion.time + 0.011 + 0.001)
    needed = RigidBody(arm).torque(later.position, later.velocity, later.acceleration)
    assert_allclose(model.torque, needed, atol=1e-9)


def test_new_estimates_and_policies_wait_for_their_time_and_fade_in(arm):
    version = nominal_version(arm)
    dynamics, policy = DynamicsStage(arm, version), PolicyStage(arm, version)
    actuators, actor = Actuators.ideal(2), from_policy(version.policy)
    actuators.coefficients[:, OFFSET] = 2.0
    dynamics.estimates.put(0.2, replace(version.physics, actuators=actuators))
    pushing = replace(actor, last_bias=np.arctanh(3.0 / actor.bound))
    policy.set_version(replace(version, policy=to_policy(pushing, arm.joints)), 0.2)
    models = [dynamics.process(w) for w in windows(Trajectory.resting(np.zeros(2), 0.0), 12)]
    total = np.concatenate([(model.torque + policy.process(model))[:25] for model in models])
    ramp = 5.0 * np.clip((0.002 * np.arange(300) - 0.2) / 0.25, 0, 1)
    assert_allclose(total - total[0], np.c_[ramp, ramp], atol=1e-4)


def test_the_policy_sees_the_past_and_future_even_when_windows_are_issued_again(arm):
    there_and_back = Trajectory.through(np.arange(3) / 2, np.array([[0, 0], [0.5, -0.5], [0, 0.0]]))
    stage = DynamicsStage(arm, nominal_version(arm))
    issued = windows(there_and_back, 16)
    model = [stage.process(window) for window in [*issued, issued[12]]][-1]
    for tap_s, seen in zip(TAPS_S, model.context[VELOCITIES], strict=True):
        wanted = there_and_back.sample(model.motion.time + 0.001 + tap_s).velocity
        assert_allclose(seen, wanted, atol=1e-3)
    come_back_rad = 0.5 - model.motion.position[:, 0]
    widest = np.maximum(1 - come_back_rad / 0.05, -1)
    assert_allclose(model.context[DEFLECTIONS][-1], np.c_[widest, -widest], atol=1e-2)
