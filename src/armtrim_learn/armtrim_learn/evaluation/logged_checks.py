"""Chooses and checks a policy that was trained from logs.

The twins here are the fitted ones, with the correction that makes them err as the logs do.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from armtrim.arrays import Array, Mask, rms
from armtrim.distillation.basis_fit import fit_basis, learning_actor
from armtrim.distillation.stretches import Tracking
from armtrim.distillation.tracking_data import feedforward_of
from armtrim.logs.log import Log
from armtrim.model.onnx_graph import Actor, from_policy, to_policy
from armtrim.model.policy import KINDS, width
from armtrim.model.version import Version
from armtrim.registry.gate import HeldOutErrors
from armtrim.robot.robot import Robot
from armtrim_learn.evaluation.acceptance import (
    MAX_ERROR_RATIO,
    AcceptanceResult,
    Check,
    delay_check,
    error_rad,
    gain_check,
)
from armtrim_learn.evaluation.testbed import (
    ACCEPTANCE_STREAM,
    EXTRA_DELAY_S,
    MAX_CHATTER_RATIO,
    Score,
    Testbed,
)
from armtrim_learn.rl.environment import Environment
from armtrim_learn.rl.logged_arm import LoggedArm
from armtrim_learn.rl.logs import unbroken_runs
from armtrim_sim.rollout import joint_errors

TWINS = 32
TRIAL_S = 5.0
CHOOSING_STRETCHES = 100
# On a joint where it gains less than this in the twins, the arm is as likely to lose by a network.
NETWORK_RATIO = 0.93


@dataclass(frozen=True, eq=False)
class _Trial:
    """The episodes of some twins under one policy, and how many of them failed."""

    logs: list[Log]
    failures: int

    @property
    def errors_rad(self) -> Array:
        """Each joint's RMS error. It is infinite if no episode lasted."""
        if not self.logs:
            return np.array(np.inf)
        return rms(np.concatenate([joint_errors(log) for log in self.logs]), 0)


class _CorrectedTwins:
    """Runs actors on the same corrected twins, along the references of some runs."""

    def __init__(
        self, robot: Robot, logged: LoggedArm, runs: Sequence[Tracking], seed: int
    ) -> None:
        stream = (seed, ACCEPTANCE_STREAM)
        self.environment = Environment(
            robot, logged.version, TWINS, stream, "reactive", runs, context=True
        )
        self._correction = logged.correction(self.environment.references)
        self._testbed = Testbed(robot, logged.version)
        self._seed = seed

    def run(self, actor: Actor, extra_delay_s: float = 0.0) -> _Trial:
        """Run the actor's feedforward in every cycle, and its answer to errors in every step."""
        twins = self.environment
        twins.extra_delay_s = extra_delay_s
        twins.residual = self._correction + twins.references.residual_of(actor)
        seen = width("feedforward", len(actor.bound))

        def react(observation: Array) -> Array:
            return actor.residual(observation) - feedforward_of(actor, observation[:, :seen])

        act = react if KINDS[actor.purpose.kind] else None
        return _Trial(*twins.record(TRIAL_S, self._seed, act))

    def score(self, trial: _Trial, lag_s: float = 0.0) -> Score:
        """Score all the episodes of a trial together."""
        if not trial.logs:
            return Score(1.0, 1.0, 1.0, 1.0, "no twin could follow its reference")
        scores = [self._testbed.score(log, lag_s=lag_s) for log in trial.logs]
        weights = [len(log.time) for log in trial.logs]

        def pooled(values: list[float]) -> float:
            return float(np.sqrt(np.average(np.square(values), weights=weights)))

        return Score(
            rms_rad=pooled([score.rms_rad for score in scores]),
            worst_rad=max(score.worst_rad for score in scores),
            tool_rms_m=pooled([score.tool_rms_m for score in scores]),
            chatter=pooled([score.chatter for score in scores]),
            stopped=None,
        )


def check_on_logs(
    robot: Robot, logged: LoggedArm, trained: Version, seed: int
) -> tuple[Version, AcceptanceResult]:
    """Return the trained version with its network on the joints that gain by it, and its checks.

    If the active policy has a network that does better with a new basis layer, that one stays.
    """
    tracking = logged.tracking
    present = learning_actor(robot, logged.version)
    refitted = fit_basis(present, tracking.fitted) if present.last_weight.any() else logged.for_arm
    runs = unbroken_runs(tracking.fitted, CHOOSING_STRETCHES)
    choosing = _CorrectedTwins(robot, logged, runs, seed)
    actor, joints = _chosen(choosing, from_policy(trained.policy), logged.for_arm, refitted)
    made_by = f"{trained.made_by}; its network is kept on {joints.sum()} of {len(joints)} joints"
    candidate = replace(trained, policy=to_policy(actor, robot.joints), made_by=made_by)

    twins = _CorrectedTwins(robot, logged, unbroken_runs(tracking.held_out), seed)
    silent = replace(logged.for_arm, basis=None)
    trials = [twins.run(each) for each in (present, actor, silent, logged.for_arm)]
    before, after, without, basis_alone = (twins.score(trial) for trial in trials)
    if trials[1].failures > trials[0].failures:
        after = replace(after, stopped="more twins broke a limit")
    lag_s = EXTRA_DELAY_S if robot.drive.interface == "position" else 0.0
    delayed = twins.score(twins.run(actor, EXTRA_DELAY_S), lag_s)
    delayed_without = twins.score(twins.run(silent, EXTRA_DELAY_S), lag_s)

    # The loop's linear response cannot judge a network that plays on stiction, so the logs judge
    # the basis layer alone, on top of the network that ran when they were recorded.
    held_out = tracking.held_out
    logs_before = held_out.rms_error_rad(feedforward_of(present, held_out.observation))
    logs_after = held_out.rms_error_rad(feedforward_of(refitted, held_out.observation))
    logs_ratio = float(rms(logs_after) / rms(logs_before))
    observations = twins.environment.observe()
    checks = [
        Check(
            "error",
            "RMS, over the active model's",
            found=error_rad(after) / before.rms_rad,
            most=1.0 if logs_ratio <= MAX_ERROR_RATIO else MAX_ERROR_RATIO,
        ),
        Check("logs", "the same on the held-out logs", found=logs_ratio, most=1.0),
        Check(
            "chatter",
            "over that with no policy",
            found=after.chatter / without.chatter,
            most=MAX_CHATTER_RATIO,
        ),
        gain_check(candidate.policy, twins.environment, observations),
        delay_check(after, delayed, delayed_without),
    ]
    errors = HeldOutErrors("tracking", "mrad", 1e3 * logs_after, active=1e3 * logs_before)
    result = AcceptanceResult(
        before, after, checks, on_twin=True, basis_alone=basis_alone, held_out=errors
    )
    return candidate, result


def _chosen(
    twins: _CorrectedTwins, trained: Actor, basis_alone: Actor, refitted: Actor
) -> tuple[Actor, Mask]:
    """Return the actor that tracks best, and the joints on which it has the new network."""
    without = twins.run(basis_alone).errors_rad
    joints = twins.run(trained).errors_rad < NETWORK_RATIO * without
    joints = np.broadcast_to(joints, trained.bound.shape)
    actor = replace(
        trained,
        last_weight=np.where(joints, trained.last_weight, 0.0),
        last_bias=np.where(joints, trained.last_bias, 0.0),
    )
    if refitted is basis_alone:
        return actor, joints
    if rms(twins.run(actor).errors_rad) < rms(twins.run(refitted).errors_rad):
        return actor, joints
    return refitted, np.zeros_like(joints)
