from dataclasses import replace

import numpy as np
import pytest

from armtrim import Loop, load_robot
from armtrim.control.feedforward import ModelWindow, PolicyStage
from armtrim.control.setpoints import Reaction
from armtrim.model.onnx_graph import to_policy, zero_actor
from armtrim.model.version import nominal_version
from armtrim.signals import Motion
from policies import proportional_policy
from support import use_path

STEP_S, ERROR = 0.002, np.array([0.001, -0.002])


def test_the_loop_adds_the_policys_answer_to_the_error_on_each_sample(arm):
    nominal = nominal_version(arm)
    reactive = replace(nominal, policy=proportional_policy(arm, 300.0, 0.5))
    commands = []
    for version in (nominal, reactive):
        loop = Loop(arm, version)
        for cycle in range(200):
            command = loop.step(cycle * STEP_S, -ERROR * (cycle > 150), np.zeros(2))
        commands.append(command)
    assert commands[1] - commands[0] == pytest.approx(0.5 + 300 * ERROR, abs=0.01)


@pytest.mark.parametrize("residual", [None, np.zeros(2), np.full(2, 5.0)], ids=str)
def test_it_fades_out_when_the_residual_is_late_off_or_another_policys(arm, residual):
    reaction, still = Reaction(proportional_policy(arm, 300.0, 0.5)), np.zeros((26, 2))
    answers = []
    for cycle in range(300):
        if cycle % 25 == 0:
            time = STEP_S * (cycle + np.arange(26))
            reaction.add(ModelWindow(Motion(time, still, still, still), still))
        came = np.full(2, 0.5) if cycle < 150 else residual
        answers.append(reaction.at(cycle * STEP_S, ERROR, came))
    assert answers[149] == pytest.approx(300 * ERROR, abs=0.01)
    assert not answers[-1].any()
    assert np.abs(np.diff(answers, axis=0)).max() < 0.01


def test_on_a_position_arm_an_offset_counts_as_it_is_and_a_torque_through_the_stiffness(profile):
    robot = load_robot(use_path(profile, "kind: position, stiffness: [100, 200]"))
    nominal, silent = nominal_version(robot), zero_actor(robot)
    torque = to_policy(replace(silent, last_bias=np.arctanh(2 / silent.bound)), robot.joints)
    commands = []
    for policy in (nominal.policy, torque, proportional_policy(robot, 0.0, 0.03)):
        loop = Loop(robot, replace(nominal, policy=policy))
        commands.append([loop.step(k * STEP_S, [-1.5, 0], np.zeros(2)) for k in range(50)][-1])
    assert commands[1] - commands[0] == pytest.approx([0.02, 0.01], abs=1e-6)
    assert commands[2] - commands[0] == pytest.approx([0.03, 0.03], abs=1e-6)


def test_the_policy_sees_the_payload_of_its_window(arm):
    silent, still = zero_actor(arm), np.zeros((2, 2))
    policy = to_policy(replace(silent, last_weight=silent.last_weight + 0.01), arm.joints)
    stage = PolicyStage(arm, replace(nominal_version(arm), policy=policy))
    window = ModelWindow(Motion(np.zeros(2), still, still, still), still, np.array([[0.0], [2.0]]))
    empty, loaded = stage.process(window)
    assert np.abs(loaded - empty).min() > 0.01
