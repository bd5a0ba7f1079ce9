from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose

from armtrim.control.feedforward import DynamicsStage
from armtrim.estimation.blocks import Sample
from armtrim.estimation.estimator import Estimator
from armtrim.model.dynamics import Physics, TorqueModel
from armtrim.model.friction import (
    COULOMB,
    PRESLIDING_WIDTHS_RAD,
    REFINEMENT_COUNT,
    REFINEMENT_GROUPS,
    Actuators,
    deflection,
    presliding_step,
)
from armtrim.model.version import decode, encode, new_version
from armtrim.reference.trajectory import Trajectory

POSES = np.array([[0.0, 0.0], [0.4, -0.6], [0.38, -0.5], [-0.2, 0.3], [0.3, -0.4], [0.0, 0.0]])
MOVES = Trajectory.through(1.2 * np.arange(6), POSES)
TIME = 0.002 * np.arange(3100)


def refined(arm):
    actuators, weights = Actuators.ideal(2), np.zeros((2, REFINEMENT_COUNT))
    actuators.coefficients[:, COULOMB] = 8.0
    (
        weights[:, REFINEMENT_GROUPS["presliding_nm"]],
        weights[0, REFINEMENT_GROUPS["speed_curve_nm"]],
    ) = 2.0, 0.5
    actuators = replace(actuators, refinements=weights, coupling=np.array([[1.0, 0], [0.5, 1]]))
    return new_version(arm, Physics(Physics.nominal(arm).inertias, actuators), "recorded", "test")


@given(arrays(float, st.tuples(st.integers(1, 70), st.just(2)), elements=st.floats(-0.03, 0.03)))
def test_the_scan_equals_the_step_by_step_rule(position):
    state = start = np.full((2, len(PRESLIDING_WIDTHS_RAD)), 0.3)
    expected = []
    for step in np.diff(position, axis=0, prepend=position[:1]):
        expected.append(np.clip(state + step[:, None] / PRESLIDING_WIDTHS_RAD, -1, 1))
        state = presliding_step(state, step)
    assert_allclose(deflection(position, start), expected, atol=1e-9)


def test_a_coupled_motors_friction_loads_both_joints(arm):
    physics, motion = refined(arm).physics, MOVES.sample(TIME[290:310])
    model, actuators = (
        TorqueModel(arm, physics.inertias),
        replace(physics.actuators, refinements=None),
    )
    extra = model.torque(motion, actuators) - model.torque(motion, Actuators.ideal(2))
    assert_allclose(extra, [[8 - 0.5 * 8, -8]] * 20)


def test_the_live_windows_give_the_torque_of_the_whole_motion_after_storage(arm):
    version = refined(arm)
    stage = DynamicsStage(arm, decode(encode(version), "model"))
    live = [stage.process(MOVES.sample(TIME[k : k + 42])).torque[:25] for k in range(0, 3000, 25)]
    physics = version.physics
    whole = TorqueModel(arm, physics.inertias).torque(MOVES.sample(TIME), physics.actuators)
    assert_allclose(np.concatenate(live), (whole[:3000] + whole[1:3001]) / 2, atol=1e-6)


def test_the_estimator_finds_worn_friction_beside_presliding_and_coupling(arm):
    version, motion = refined(arm), MOVES.sample(TIME)
    worn = replace(version.physics.actuators, coefficients=Actuators.ideal(2).coefficients)
    worn.coefficients[:, COULOMB] = [8.0, 11.0]
    needed = TorqueModel(arm, version.physics.inertias).torque(motion, worn)
    estimator = Estimator(arm, version)
    reports = [
        estimator.observe(Sample(*row))
        for row in zip(TIME, motion.position, needed, needed, strict=True)
    ]
    found = [report for report in reports if report][-1][1].actuators
    assert_allclose(found.coefficients[:, COULOMB], [8.0, 11.0], atol=0.5)
