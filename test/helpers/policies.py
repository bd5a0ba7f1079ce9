"""Helpers for tests of policies and their training."""

from dataclasses import replace

import numpy as np

from armtrim.model.onnx_graph import HIDDEN, to_policy, zero_actor
from armtrim.model.policy import Purpose, columns, residual_limit, width


def proportional_policy(robot, gain, offset):
    """Return a policy of offset + gain * error, while that is small beside the bound."""
    count, bound = len(robot.joints), residual_limit(robot)
    inputs, both_ways = (
        width("reactive", count, context=False),
        np.hstack([np.eye(count), -np.eye(count)]),
    )
    first, last = np.zeros((inputs, HIDDEN)), np.zeros((HIDDEN, count))
    first[columns("reactive", count, context=False)["error"], : 2 * count] = both_ways
    last[: 2 * count] = gain / bound * both_ways.T
    actor = replace(
        zero_actor(robot),
        mean=np.zeros(inputs),
        spread=np.ones(inputs),
        first_weight=first,
        first_bias=np.zeros(HIDDEN),
        second_weight=np.eye(HIDDEN),
        second_bias=np.zeros(HIDDEN),
        last_weight=last,
        last_bias=np.arctanh(offset / bound),
        bound=bound,
        purpose=Purpose.trained(robot, "reactive"),
    )
    return to_policy(actor, robot.joints)


def shrink_training(monkeypatch):
    """Make training and evaluation quick, with fewer twins, shorter trials and fewer bandwidths."""
    sizes = {
        "rl.train.ARMS": 64,
        "rl.train.LOGGED_ARMS": 32,
        "rl.logged_arm.CALIBRATION_TWINS": 8,
        "rl.logged_arm.CALIBRATION_S": 6.0,
        "evaluation.logged_checks.TWINS": 8,
        "evaluation.logged_checks.TRIAL_S": 3.0,
        "rl.train.MIN_MOTIONS": 3,
        "rl.train.MAX_MOTIONS": 3,
        "rl.ddpg.CALIBRATION_STEPS": 40,
        "evaluation.acceptance.TRIAL_S": 3.0,
        "evaluation.acceptance.TWIN_S": 1.5,
        "evaluation.acceptance.TWINS": 8,
        "evaluation.acceptance.TWIN_MOTIONS": 2,
        "evaluation.observer.BANDWIDTHS_RAD_S": np.array([7.0, 90.0]),
        "evaluation.observer.TUNING_S": 3.0,
    }
    for name, size in sizes.items():
        monkeypatch.setattr(f"armtrim_learn.{name}", size)
