"""Fits an arm's twin to its logs: first each joint's mechanism, then a network for the rest."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from armtrim.arrays import Array, rms
from armtrim.errors import error_at
from armtrim.logs.log import Log
from armtrim.model.dynamics import Physics, torque_scale
from armtrim.model.twin import Joints, Twin
from armtrim.robot.robot import Robot
from armtrim_learn.twin import kernel
from armtrim_learn.twin.joints import implied_motors, implied_servos
from armtrim_learn.twin.mechanism import (
    Guess,
    best_guess,
    mechanism_search,
    motor_guess,
    servo_guesses,
)
from armtrim_learn.twin.network import NetworkFit, joined
from armtrim_learn.twin.recording import Recording, recording_of
from armtrim_learn.twin.simulate import apply_effects, apply_joint_effects

MECHANISM_STEPS = 60_000  # of the logs. A score of parameters need no more.
MIN_NETWORK_S = 10.0
_ITERATIONS = 20
REFIT_ITERATIONS = 6
_STEP_FRACTIONS = (1.0, 0.5, 0.2)
_LEAST_LOAD_FRACTION = 0.02  # of the torque limit, as the network's unit of load


def fit_twin(robot: Robot, logs: Sequence[Log], physics: Physics, learn: bool = True) -> Twin:
    """Fit the twin of an arm that takes torque or positions, as its profile says.

    Args:
        robot: The arm, with the logs' joints.
        logs: Recordings that hold the commands. Targets will do for an arm that takes positions.
        physics: The identified model, after `commanded`. It gives the links' inertias, and the
            terms from which the fit starts.
        learn: False for the mechanisms alone, with no network.

    Raises:
        InputError: If the logs do not hold the commands.
    """
    takes_positions = robot.drive.interface == "position"
    fit = TwinFit(robot, physics, takes_positions)
    recording = fit.recording(logs)
    fit.fit_mechanisms(recording)
    return fit.with_network(recording) if learn else fit.twin


class TwinFit:
    """The state of a fit, which can go on with more logs than it began with."""

    def __init__(self, robot: Robot, physics: Physics, takes_positions: bool) -> None:
        self._robot = robot
        self._physics = physics
        self._takes_positions = takes_positions
        if takes_positions:
            implied = implied_servos(robot, physics)
        else:  # The network takes the place of the finer friction terms.
            plain = replace(physics.actuators, refinements=None)
            implied = implied_motors(robot, replace(physics, actuators=plain))
        self._records = np.asarray(kernel.as_records(implied))
        self._guesses: list[Guess] = []

    @property
    def twin(self) -> Twin:
        """The mechanisms so far, without a network."""
        return Twin(_as_joints(self._records), None, self._physics.actuators.coefficients)

    def recording(self, logs: Sequence[Log]) -> Recording:
        """Return the logs as the fit takes them, or raise `InputError` if they lack commands."""
        recording = recording_of(self._robot, logs, self._physics, self._takes_positions)
        if recording is None:
            kind = "positions" if self._takes_positions else "torques"
            raise error_at(logs[0].source, None, f"needs the {kind} that were sent, for a twin")
        return recording

    def fit_mechanisms(self, recording: Recording, iterations: int = _ITERATIONS) -> None:
        """Fit every joint's mechanism. A later call goes on from where the last one ended."""
        joints = _as_joints(self._records)
        if joints.ripple_per_rad.any():
            apply_effects(recording, joints, None, recording.trace(joints))
        for joint, scale in enumerate(torque_scale(self._robot)):
            record = self._records[joint : joint + 1]
            part = recording.busiest(joint, MECHANISM_STEPS)
            if len(self._guesses) == joint:
                if self._takes_positions:
                    guesses = servo_guesses(part, joint, record, scale)
                    guess, record = best_guess(part, joint, guesses)
                else:
                    guess = motor_guess(record, scale)
                    record = guess.record
                self._guesses.append(guess)
            guess = self._guesses[joint]
            record = mechanism_search(part, joint, guess.ranges).improve(
                record, guess.record, iterations
            )
            whole = mechanism_search(recording, joint, guess.ranges)
            self._records[joint] = whole.without_idle_limits(record)[0]

    def with_network(self, recording: Recording) -> Twin:
        """Return the twin with a network, and with its mechanisms tuned to go with that."""
        if recording.duration_s < MIN_NETWORK_S:
            return self.twin
        records = self._records.copy()
        joints = _as_joints(records)
        apply_effects(recording, joints, None, recording.trace(joints))
        trace = recording.trace(joints)
        least_load = _LEAST_LOAD_FRACTION * torque_scale(self._robot)
        load_scale = np.maximum(2 * rms(trace[kernel.LOAD], axis=0), least_load)
        fits = []
        for joint, guess in enumerate(self._guesses):
            fit = NetworkFit(recording, joint, joints, trace, load_scale)
            _JointLearner(recording, joint, records, trace, fit).learn(guess)
            fits.append(fit)
        network = joined(fits, load_scale)
        apply_effects(recording, joints, None, trace)  # Later fits of the mechanisms start afresh.
        return replace(self.twin, joints=_as_joints(records), network=network)


class _JointLearner:
    """Fits one joint's network and its mechanism in turn. It changes `records` and `trace`."""

    def __init__(
        self, recording: Recording, joint: int, records: np.ndarray, trace: Array, fit: NetworkFit
    ) -> None:
        self._recording = recording
        self._joint = joint
        self._records = records
        self._record = records[joint : joint + 1]
        self._trace = trace
        self._fit = fit

    def learn(self, guess: Guess) -> None:
        """Fit the network if it helps on held-out data, and draw its ensemble in any case."""
        error = self._simulate()
        if self._fit.linearise(_as_joints(self._records), self._trace, error):
            self._descend(error)
            part = self._recording.busiest(self._joint, MECHANISM_STEPS)
            search = mechanism_search(part, self._joint, guess.ranges)
            refitted = search.improve(self._record, guess.record, REFIT_ITERATIONS)
            self._record[:] = search.without_idle_limits(refitted)
            error = self._simulate()
            self._fit.linearise(_as_joints(self._records), self._trace, error)
            error = self._descend(self._descend(error))
        self._fit.draw_members(error)

    def _descend(self, error: Array) -> Array:
        """Take as much of a Gauss-Newton step as lowers the error, and return the new error."""
        step = self._fit.step(error)
        for fraction in _STEP_FRACTIONS:
            self._fit.move(fraction * step)
            new_error = self._simulate()
            if new_error @ new_error < error @ error:
                return new_error
            self._fit.move(-fraction * step)
        return self._simulate()

    def _simulate(self) -> Array:
        """Renew the trace under the present weights. Return the measured less its angle."""
        recording = self._recording
        joint = self._joint
        joints = _as_joints(self._records)
        apply_joint_effects(recording, joint, joints, self._fit.network, self._trace)
        trace = recording.replay(joint, self._record, every_step=True)[..., 0]
        self._trace[..., joint] = trace
        angle = np.interp(recording.samples, np.arange(trace.shape[1]), trace[kernel.ANGLE])
        return recording.link_angle(joint) - angle


def _as_joints(records: np.ndarray) -> Joints:
    return Joints(*(records[name].copy() for name in Joints._fields))
