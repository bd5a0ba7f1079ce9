"""MuJoCo, pushed by a known torque, is the oracle."""

from dataclasses import replace

import mujoco
import numpy as np
import pinocchio as pin
from numpy.testing import assert_allclose

from armtrim.estimation.collision import BANDWIDTH_RAD_S, MomentumObserver
from armtrim.model.dynamics import Physics
from armtrim.model.rigid_body import RigidBody, centre_m, payload_body

TWO_LINK_WITH_LOAD = """
<mujoco><option timestep="0.001" integrator="RK4"/><worldbody>
  <body><joint axis="0 1 0" armature="0.5"/>
    <inertial pos="0.2 0 0" mass="4" diaginertia="0.01 0.06 0.06"/>
    <body pos="0.4 0 0"><joint axis="0 1 0" armature="0.2"/>
      <inertial pos="0.15 0 0" mass="2" diaginertia="0.005 0.02 0.02"/>
      <body pos="0.3 0 0.05"><inertial pos="0 0 0" mass="1.5" diaginertia="1e-9 1e-9 1e-9"/></body>
    </body>
  </body>
</worldbody></mujoco>
"""


def test_it_gives_the_push_on_a_swinging_arm_behind_a_first_order_lag(arm):
    physics = replace(Physics.nominal(arm), payload=1.5 * np.array([1, 0.3, 0, 0.05]))
    physics.actuators.coefficients[:, 5] = 0.5, 0.2
    model = mujoco.MjModel.from_xml_string(TWO_LINK_WITH_LOAD)
    data, observer = mujoco.MjData(model), MomentumObserver(arm, physics)
    time, push, found = 0.001 * np.arange(1, 1001), np.array([4.0, -3.0]), []
    observer.update(data.qpos, data.qvel, np.zeros(2), 0.0)
    for now in time:
        torque = 5 * np.sin([7 * now, 11 * now])
        data.qfrc_applied = torque + push * (now > 0.5005)
        mujoco.mj_step(model, data)
        found.append(observer.update(data.qpos, data.qvel, torque, 0.001))
    assert np.abs(data.qvel).max() > 0.5
    lag = -np.expm1(-BANDWIDTH_RAD_S * np.maximum(time - 0.5, 0))
    assert_allclose(found, np.outer(lag, push), atol=0.01)


def test_a_payload_that_outweighs_the_last_link_from_below_does_no_harm(ur5e):
    physics = replace(Physics.nominal(ur5e), payload=np.array([-0.9, 0.0, 0.0, 0.05]))
    observer, speed = MomentumObserver(ur5e, physics), np.ones(6)
    for time in 0.002 * np.arange(50):
        middle = (speed * (time - 0.001), speed, 0 * speed)
        torque = RigidBody(ur5e, physics.loaded(ur5e)).torque(*np.array(middle)[:, None])[0]
        observer.update(speed * time, speed, torque, 0.002)
    assert_allclose(observer.external, 0, atol=1e-3)


def test_a_payload_is_a_point_mass_on_the_last_link(ur5e):
    centre, nominal = np.array([0.02, -0.05, 0.12]), Physics.nominal(ur5e)
    physics = replace(nominal, payload=2.0 * np.append(1, centre))
    expected = np.zeros((6, 10))
    expected[5] = pin.Inertia(2.0, centre, np.zeros((3, 3))).toDynamicParameters()
    assert payload_body(ur5e) == 5
    assert_allclose(centre_m(physics.payload), centre)
    assert_allclose(physics.loaded(ur5e) - nominal.inertias, expected, atol=1e-12)
