"""Keeps a running arm's recent tracking, and proposes a policy that would have tracked better."""

from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from armtrim.arrays import Mask, rms
from armtrim.distillation.acceptance import REQUIRED_RATIO, AcceptanceResult
from armtrim.distillation.basis_fit import fit_basis, learning_actor
from armtrim.distillation.stretches import (
    AFTER_S,
    BEFORE_S,
    STRETCH_S,
    Stretch,
    StretchMaker,
    Tracking,
)
from armtrim.distillation.tracking_data import TrackingData, feedforward_of, without_outliers
from armtrim.estimation.blocks import Sample
from armtrim.estimation.priors import rated_payload
from armtrim.model.basis import Terms
from armtrim.model.dynamics import Physics
from armtrim.model.onnx_graph import Actor, to_policy
from armtrim.model.policy import Policy
from armtrim.model.version import Version
from armtrim.registry.gate import HeldOutErrors
from armtrim.robot.robot import Robot

# These count stretches, of about a second of motion each.
KEPT = 300
MIN_FITTED = 12
MIN_HELD_OUT = 6
MAX_HELD_OUT = 20
HELD_OUT_FRACTION = 0.2
REFIT_GROWTH = 0.15  # A fit takes seconds, so it waits for this fraction of new stretches.

MAX_CHATTER_RATIO = 1.25  # on any joint, over that with no policy
MODEL_KEPT_S = 60.0  # Stretches count from one physical model for this long.
PAYLOAD_STEP = 0.15  # of the rated payload: a change that is more than the estimate's own noise
PAYLOAD_FOUND_S = 2.0  # how long the estimator takes to notice one
SUSPECT_MARGIN_S = 1.0  # on each side of a collision or a sensor's fault


@dataclass(frozen=True, eq=False)
class Proposal:
    """A policy that passed on held-out tracking, or else the one in force.

    Attributes:
        policy: The policy.
        result: Whether it is a new one, and why or why not.
        errors: The held-out errors, if there was a fit to judge.
    """

    policy: Policy
    result: AcceptanceResult
    errors: HeldOutErrors | None = None


class TrackingMemory:
    """Cuts the stream of samples into stretches, and keeps the latest.

    Attributes:
        stretches: The stretches, oldest first.
        added: How many there have been in all.
    """

    def __init__(self, robot: Robot, version: Version) -> None:
        self._maker = StretchMaker(robot, version)
        self.stretches: deque[Stretch] = deque(maxlen=KEPT)
        self.added = 0
        self._payload_step_kg = PAYLOAD_STEP * rated_payload(robot)[0]
        self._samples: deque[Sample] = deque()
        self._start_s = 0.0  # of the next stretch
        self._suspect_until_s = -np.inf
        self._models: list[tuple[float, Physics]] = []  # each with the time of its first use
        self._model: Physics | None = None

    def add(self, sample: Sample, estimates: Physics) -> None:
        """Take a sample that has a target and a command, and the estimates that are in force."""
        samples = self._samples
        if samples and sample.time == samples[-1].time:
            return
        if not samples or not 0 < sample.time - samples[-1].time < STRETCH_S:
            samples.clear()
            self._start_s = sample.time + BEFORE_S
            self._suspect_until_s = min(self._suspect_until_s, sample.time + SUSPECT_MARGIN_S)
        samples.append(sample)
        if sample.time >= self._start_s + STRETCH_S + AFTER_S:
            self._cut(self._model_for(sample.time, estimates))

    def distrust(self, start_s: float, end_s: float) -> None:
        """Learn nothing from around this span, in which something other than the arm acted."""
        self._forget_since(start_s - SUSPECT_MARGIN_S)
        self._suspect_until_s = end_s + SUSPECT_MARGIN_S

    def _cut(self, physics: Physics) -> None:
        samples = self._samples
        if self._start_s >= self._suspect_until_s:
            tracking = Tracking(
                np.array([sample.time for sample in samples]),
                np.array([sample.target for sample in samples]),
                np.array([sample.position for sample in samples]),
                np.array([sample.command for sample in samples]),
            )
            stretch = self._maker.make(tracking, self._start_s, physics)
            if stretch is not None:
                self.stretches.append(stretch)
                self.added += 1
        self._start_s += self._maker.duration_s
        while len(samples) > 1 and samples[1].time < self._start_s - BEFORE_S:
            samples.popleft()

    def _model_for(self, time: float, estimates: Physics) -> Physics:
        """Return recent estimates that have the present payload.

        The latest would do harm, since they follow in part the very effects that are to be learned.
        """
        models = [entry for entry in self._models if 0 <= time - entry[0] < MODEL_KEPT_S]
        mass_kg = estimates.payload[0]
        fitting = [
            model for _, model in models if abs(model.payload[0] - mass_kg) < self._payload_step_kg
        ]
        if self._model in fitting:
            return self._model
        if not fitting:
            fitting = [replace(estimates)]
            models.append((time, fitting[0]))
        if self._model and abs(self._model.payload[0] - mass_kg) >= self._payload_step_kg:
            self._forget_since(time - PAYLOAD_FOUND_S)
            self._suspect_until_s = max(self._suspect_until_s, time - STRETCH_S)
        self._models = models
        self._model = fitting[0]
        return self._model

    def _forget_since(self, time: float) -> None:
        while self.stretches and 0 < self.stretches[-1].time[-1] - time < MODEL_KEPT_S:
            self.stretches.pop()


class TrackingLearner:
    """Fits the basis layer to the memory, and judges it on the newest part, which it leaves out.

    Each fit starts again from the same policy, so that an early fit to little data leaves no trace.
    That policy is renewed only once the memory has turned over, and so keeps what was learned on
    earlier tasks.

    Attributes:
        memory: The recent tracking. The caller adds to it.
    """

    def __init__(self, robot: Robot, version: Version) -> None:
        self.memory = TrackingMemory(robot, version)
        self._robot = robot
        self._start: Actor | None = None
        self._started_at = 0  # This and the next are values of `memory.added`.
        self._fitted_at = 0
        self._fit: Actor | None = None
        self._own: deque[int] = deque(maxlen=64)  # hashes of the policies that come from `_start`

    def propose(self, in_force: Version) -> Proposal:
        """Return a policy that would track clearly better than that of `in_force`, if any."""
        present = learning_actor(self._robot, in_force)
        self._choose_start(in_force.policy, present)
        stretches = list(self.memory.stretches)
        if len(stretches) >= MIN_FITTED + MIN_HELD_OUT:
            stretches = without_outliers(self._data(stretches), present)
        count = int(np.clip(HELD_OUT_FRACTION * len(stretches), MIN_HELD_OUT, MAX_HELD_OUT))
        if len(stretches) < MIN_FITTED + count:
            cause = "there is too little clean motion along a reference to fit the policy to"
            return Proposal(in_force.policy, AcceptanceResult(False, cause))
        if self._fit is None or self.memory.added - self._fitted_at > REFIT_GROWTH * len(stretches):
            assert self._start is not None
            self._fit = fit_basis(self._start, self._data(stretches[:-count]))
            self._fitted_at = self.memory.added
        actor, result, errors = judge_tracking(present, self._fit, self._data(stretches[-count:]))
        if not result.passed:
            return Proposal(in_force.policy, result, errors)
        policy = to_policy(actor, self._robot.joints)
        self._own.append(hash(policy.content))
        return Proposal(policy, result, errors)

    def _choose_start(self, policy: Policy, present: Actor) -> None:
        turned_over = self.memory.added - self._started_at >= 2 * KEPT
        if hash(policy.content) in self._own and not turned_over:
            return
        self._start = present
        self._started_at = self.memory.added
        self._fit = None
        self._own.clear()
        self._own.append(hash(policy.content))

    def _data(self, stretches: list[Stretch]) -> TrackingData:
        # A velocity command takes nothing from the estimates.
        estimated = self._robot.drive.interface != "velocity"
        return TrackingData(self._robot, stretches, estimated)


def judge_tracking(
    present: Actor, fitted: Actor, held_out: TrackingData
) -> tuple[Actor, AcceptanceResult, HeldOutErrors]:
    """Return the fitted actor on the joints that gain by it, and whether that is gain enough."""
    with_present = feedforward_of(present, held_out.observation)
    with_fitted = feedforward_of(fitted, held_out.observation)
    before = held_out.rms_error_rad(with_present)
    quiet = held_out.chatter_ratio(with_fitted, with_present) < MAX_CHATTER_RATIO
    actor = _on_joints(fitted, present, quiet & (held_out.rms_error_rad(with_fitted) < before))
    after = held_out.rms_error_rad(feedforward_of(actor, held_out.observation))
    ratio = float(rms(after)) / max(float(rms(before)), 1e-12)
    errors = HeldOutErrors("tracking", "mrad", 1e3 * after, active=1e3 * before)
    evidence = {"held_out_tracking_ratio": ratio}
    if not ratio < REQUIRED_RATIO:
        found = f"a new policy's held-out tracking error is {ratio:.2f} times the active one's"
        cause = f"{found}, and must be under {REQUIRED_RATIO:g}"
        return actor, AcceptanceResult(False, cause, evidence), errors
    if not rms(after) < rms(held_out.measured_rms_rad()):  # as it does under a repeat correction
        cause = "the arm already tracks better than it would with a new policy alone"
        return actor, AcceptanceResult(False, cause, evidence), errors
    falls = f"falls from {1e3 * rms(before):.3g} to {1e3 * rms(after):.3g} mrad"
    return actor, AcceptanceResult(True, f"the held-out tracking error {falls}", evidence), errors


def _on_joints(fitted: Actor, present: Actor, joints: Mask) -> Actor:
    """Return the fitted actor on the joints in a mask, and the present one on the others."""
    assert fitted.basis is not None
    parts = [fitted.basis.terms[joints[fitted.basis.terms.joint]]]
    if present.basis is not None:
        parts.append(present.basis.terms[~joints[present.basis.terms.joint]])
    return replace(fitted, basis=replace(fitted.basis, terms=Terms.joined(parts)))
