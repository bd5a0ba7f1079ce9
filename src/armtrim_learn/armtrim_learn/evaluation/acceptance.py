"""What a new policy must show before it replaces the active one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from armtrim.arrays import Array, rms
from armtrim.loop import Loop
from armtrim.model.policy import KINDS, Policy, columns, unit_of, width
from armtrim.model.version import Version, new_version, nominal_version
from armtrim.registry.gate import HeldOutErrors
from armtrim.robot.robot import Robot
from armtrim_learn.evaluation.testbed import (
    ACCEPTANCE_STREAM,
    EXTRA_DELAY_S,
    MAX_CHATTER_RATIO,
    MAX_DELAYED_RATIO,
    Condition,
    Score,
    Testbed,
)
from armtrim_learn.rl.environment import Environment

MAX_ERROR_RATIO = 0.95
MAX_ADDED_GAIN = 0.5  # of the feedback's own
TRIAL_S = 20.0
TWINS = 64
TWIN_MOTIONS = 24
TWIN_S = 3.9
FAILED_RAD = 0.3
_NO_WORSE = 1.02  # the ratio that still counts as no worse than without a policy
_PERTURBATION_RAD = 1e-3
_PERTURBATION_RAD_S = 1e-2


@dataclass(frozen=True)
class Check:
    """One measurement of a new policy, and its limit.

    Attributes:
        name: Its key in the version's evidence.
        what: What is measured, in words.
        found: The value.
        most: The largest value that passes.
    """

    name: str
    what: str
    found: float
    most: float

    @property
    def passed(self) -> bool:
        """Whether the value is within its limit."""
        return self.found <= self.most


@dataclass(frozen=True)
class AcceptanceResult:
    """The scores of the active and the new policy, and the checks of the new one.

    Attributes:
        before: The active policy's score.
        after: The new one's.
        checks: What the new one had to show.
        on_twin: Whether the scores are from a twin, and not from a simulated arm.
        basis_alone: After training from logs, the score without DDPG's network.
        held_out: After training from logs, the errors on their held-out part.
    """

    before: Score
    after: Score
    checks: list[Check]
    on_twin: bool
    basis_alone: Score | None = None
    held_out: HeldOutErrors | None = None

    @property
    def passes(self) -> bool:
        """Whether the new policy passed every check."""
        return all(check.passed for check in self.checks)


def run_acceptance_checks(
    robot: Robot, active: Version, candidate: Version, seed: int
) -> AcceptanceResult:
    """Run the whole loop on the testbed, then both policies on twins that training never drew."""
    testbed = Testbed(robot, active)
    motion = testbed.motion(ACCEPTANCE_STREAM, seed, TRIAL_S)

    def scores(condition: Condition, versions: list[Version]) -> list[Score]:
        lanes = testbed.lanes([Loop(robot, version) for version in versions], condition, seed)
        lag_s = condition.extra_delay_s if unit_of(robot) == "rad" else 0.0
        return testbed.scores(lanes, lanes.run_all(motion), lag_s)

    no_policy = new_version(robot, active.physics, active.arm, "no policy")
    versions = [active, candidate, no_policy, nominal_version(robot)]
    before, after, without, urdf = scores(Condition(), versions)
    with_delay = Condition(extra_delay_s=EXTRA_DELAY_S)
    delayed, delayed_without = scores(with_delay, [candidate, no_policy])

    stream = (seed, ACCEPTANCE_STREAM)
    twins = Environment(robot, active, TWINS, stream, "reactive", TWIN_MOTIONS, context=True)
    twins_before, _ = run_twins(twins, _as_actor(active.policy, twins), seed)
    twins_after, observations = run_twins(twins, _as_actor(candidate.policy, twins), seed)

    checks = [
        Check(
            "error",
            "RMS, over the active model's",
            found=error_rad(after) / before.rms_rad,
            most=MAX_ERROR_RATIO,
        ),
        Check("varied", "the same on randomised twins", found=twins_after / twins_before, most=1.0),
        Check(
            "chatter",
            "over the URDF's",
            found=after.chatter / urdf.chatter,
            most=max(MAX_CHATTER_RATIO, _NO_WORSE * without.chatter / urdf.chatter),
        ),
        gain_check(candidate.policy, twins, observations),
        delay_check(after, delayed, delayed_without),
    ]
    if learned_from_the_arm(active):
        checks.append(Check("learned", "real-arm policies that it replaces", found=1, most=0))
    return AcceptanceResult(before, after, checks, testbed.is_twin)


def gain_check(policy: Policy, twins: Environment, observations: Array) -> Check:
    """Return the check of how much feedback gain a policy adds."""
    found = added_gain(policy, twins, observations)
    return Check("gain", "added, over the controller's own", found, MAX_ADDED_GAIN)


def delay_check(undelayed: Score, delayed: Score, delayed_without: Score) -> Check:
    """Return the check that a policy does no harm once the loop has more delay.

    Any delay adds an error of its own, which is a large multiple of an accurate policy's. So the
    policy may also err as much as the same model does with that delay and no policy. On an arm
    that takes positions, the caller leaves out the plain lag that the delay is.
    """
    most = MAX_DELAYED_RATIO
    if not delayed_without.stopped:
        most = max(most, _NO_WORSE * delayed_without.rms_rad / undelayed.rms_rad)
    what = f"error with {1e3 * EXTRA_DELAY_S:g} ms more, over without"
    return Check("delay", what, error_rad(delayed) / undelayed.rms_rad, most)


def learned_from_the_arm(version: Version) -> bool:
    """Return whether the policy may hold what the real arm needs, and what no twin has."""
    policy = version.policy
    from_the_arm = version.learned_online or policy.labels.sees_context
    return version.arm == "recorded" and from_the_arm and not policy.silent


def run_twins(twins: Environment, act: Callable[[Array], Array], seed: int) -> tuple[float, Array]:
    """Return the RMS error under `act`, and some of the observations.

    The same seed gives the same twins. A twin that breaks a limit or collides counts as FAILED_RAD
    off from then on.
    """
    twins.reset(np.random.default_rng([seed, ACCEPTANCE_STREAM]))
    errors = []
    observations = []
    has_failed = np.zeros(twins.count, bool)
    for _ in range(round(TWIN_S / twins.step_s)):
        observations.append(twins.observe())
        _, _, failed = twins.step(act(observations[-1]))
        has_failed |= failed
        errors.append(np.where(has_failed[:, None], FAILED_RAD, twins.last_error))
    settled = len(errors) // 4
    return float(rms(np.array(errors[settled:]))), np.concatenate(observations[settled::10])


def added_gain(policy: Policy, twins: Environment, observations: Array) -> float:
    """Return the policy's gain on the error or on its rate, over the feedback's own.

    It is the 99th percentile over `observations`, at the worst joint.
    """
    kind = policy.purpose.kind
    worst = 0.0
    for signal in KINDS[kind]:
        if signal == "error":
            size = _PERTURBATION_RAD
            feedback_gain = twins.stiffness
        else:
            size = _PERTURBATION_RAD_S
            feedback_gain = twins.damping
        for joint, column in enumerate(columns(kind, len(feedback_gain))[signal]):
            step = np.zeros(observations.shape[1])
            step[column] = size
            change = policy.residual(observations + step) - policy.residual(observations - step)
            ratio = np.abs(change[:, joint] / (2 * size)) / max(feedback_gain[joint], 1e-9)
            worst = max(worst, float(np.percentile(ratio, 99)))
    return worst


def error_rad(score: Score) -> float:
    """Count a run that stopped as one far off its reference, which also keeps ratios finite."""
    return 1.0 if score.stopped else score.rms_rad


def _as_actor(policy: Policy, twins: Environment) -> Callable[[Array], Array]:
    """Return the policy as a function from the twins' observations to their actions."""
    inputs = width(policy.purpose.kind, len(twins.bound))
    scale = twins.residual_scales[policy.purpose.unit]
    return lambda observation: scale * policy.residual(observation[:, :inputs])
