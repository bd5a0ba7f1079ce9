"""What a new policy must show before it replaces the active one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from armtrim.arrays import Array, rms
from armtrim.loop import Loop
from armtrim.model.policy import KINDS, Policy, columns, unit_of
from armtrim.model.version import Version, new_version, nominal_version
from armtrim.robot.robot import Robot
from armtrim_learn.evaluation.testbed import (
    CHECKS,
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
TRIAL_S, TWINS, TWIN_MOTIONS, TWIN_S = 20.0, 64, 24, 3.9
_SLACK = 1.02  # what may count as no worse than without a policy
FAILED_RAD = 0.3
_NUDGE_RAD, _NUDGE_RAD_S = 1e-3, 1e-2


@dataclass(frozen=True)
class Check:
    name: str
    what: str
    found: float
    most: float

    @property
    def passed(self) -> bool:
        return self.found <= self.most


@dataclass(frozen=True)
class AcceptanceResult:
    before: Score
    after: Score
    checks: list[Check]
    on_twin: bool

    @property
    def passes(self) -> bool:
        return all(check.passed for check in self.checks)


def run_acceptance_checks(
    robot: Robot, active: Version, candidate: Version, seed: int
) -> AcceptanceResult:
    """The real loop runs on the stand. Then both policies run on twins that training never drew."""
    stand = Testbed(robot, active)
    motion = stand.motion(CHECKS, seed, TRIAL_S)

    def scores(condition: Condition, *versions: Version) -> list[Score]:
        lanes = stand.lanes([Loop(robot, version) for version in versions], condition, seed)
        return stand.scores(lanes, lanes.run_all(motion))

    bare = new_version(robot, active.physics, active.arm, "no policy")
    before, after, without, urdf = scores(
        Condition(), active, candidate, bare, nominal_version(robot)
    )
    late, late_without = scores(Condition(extra_delay_s=EXTRA_DELAY_S), candidate, bare)
    twins = Environment(robot, active, TWINS, (seed, CHECKS), "reactive", TWIN_MOTIONS)
    (varied_before, _), (varied, seen) = (
        run_twins(twins, _acting(v.policy, twins), seed) for v in (active, candidate)
    )
    # A run that stops counts as one far off its reference, which also keeps the figure finite.
    error, late_error = (1.0 if score.stopped else score.rms_rad for score in (after, late))
    # On a position arm any delay is lag, and so error, whatever the policy does.
    unavoidable = late_without.rms_rad / (after if unit_of(robot) == "rad" else without).rms_rad
    checks = [
        Check("error", "RMS, over the active model's", error / before.rms_rad, MAX_ERROR_RATIO),
        Check("varied", "the same on randomised twins", varied / varied_before, 1.0),
        Check(
            "chatter",
            "over the URDF's",
            after.chatter / urdf.chatter,
            max(MAX_CHATTER_RATIO, _SLACK * without.chatter / urdf.chatter),
        ),
        Check(
            "gain",
            "added, over the controller's own",
            added_gain(candidate.policy, twins, seen),
            MAX_ADDED_GAIN,
        ),
        Check(
            "delay",
            f"error with {1e3 * EXTRA_DELAY_S:g} ms more, over without",
            late_error / after.rms_rad,
            max(MAX_DELAYED_RATIO, _SLACK * unavoidable * (not late_without.stopped)),
        ),
    ]
    if learned_from_the_arm(active):
        checks.append(Check("learned", "real-arm policies that it replaces", 1, 0))
    return AcceptanceResult(before, after, checks, stand.is_twin)


def learned_from_the_arm(version: Version) -> bool:
    """Whether the policy may hold torque that the real arm needs, and that no twin has."""
    online = version.arm == "recorded" and version.learned_online
    return online and not version.policy.silent


def run_twins(twins: Environment, act: Callable[[Array], Array], seed: int) -> tuple[float, Array]:
    """The RMS error, and some of the observations. The same seed gives the same twins.

    A twin that breaks a limit or collides counts as FAILED_RAD off from then on.
    """
    twins.reset(np.random.default_rng([seed, CHECKS]))
    errors, seen, failed = [], [], np.zeros(twins.count, bool)
    for _ in range(round(TWIN_S / twins.step_s)):
        seen.append(twins.observe())
        failed |= twins.step(act(seen[-1]))[2]
        errors.append(np.where(failed[:, None], FAILED_RAD, twins.last_error))
    settled = len(errors) // 4
    return float(rms(np.array(errors[settled:]))), np.concatenate(seen[settled::10])


def _acting(policy: Policy, twins: Environment) -> Callable[[Array], Array]:
    inputs, scale = sum(policy.labels.layout.values()), twins.per_unit[policy.purpose.unit]
    return lambda seen: scale * policy.residual(seen[:, :inputs])


def added_gain(policy: Policy, twins: Environment, seen: Array) -> float:
    """How hard the policy answers an error and its rate, as a share of the feedback's answer: the
    99th percentile over `seen`, at the worst joint."""
    kind, worst = policy.purpose.kind, 0.0
    gains = {"error": (_NUDGE_RAD, twins.stiffness), "error_rate": (_NUDGE_RAD_S, twins.damping)}
    for name in KINDS[kind]:
        nudge, own = gains[name]
        for joint, column in enumerate(columns(kind, len(own))[name]):
            step = nudge * (np.arange(seen.shape[1]) == column)
            slope = (policy.residual(seen + step) - policy.residual(seen - step)) / (2 * nudge)
            share = np.abs(slope[:, joint]) / max(own[joint], 1e-9)
            worst = max(worst, float(np.percentile(share, 99)))
    return worst
