"""Scores a loop on a motion of a hard arm that no learner has seen."""

from typing import NamedTuple

from armtrim.loop import Loop
from armtrim.model.version import Version
from armtrim_bench.learn.hard_arms import BenchArm
from armtrim_sim.rollout import Rollout, chatter, tracking_error

UNSEEN_MOTION = 99
UNSEEN_S = 30.0


class UnseenScore(NamedTuple):
    """The RMS joint error, and the command's chatter in its own unit."""

    error_rad: float
    chatter: float


def score_rollout(arm: BenchArm, rollout: Rollout) -> UnseenScore:
    """Score a loop that is already running its arm."""
    log = rollout.run(arm.motion(UNSEEN_MOTION, UNSEEN_S))
    return UnseenScore(float(tracking_error(log)), float(chatter(log)))


def score_version(arm: BenchArm, version: Version) -> UnseenScore:
    """Score a version on a new arm, with online learning off."""
    return score_rollout(arm, arm.rollout(Loop(arm.robot, version)))
