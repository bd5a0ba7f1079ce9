"""Fits an arm's twin to its logs: first each joint's mechanism, then a network for the rest."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from armtrim.arrays import Array, rms
from armtrim.errors import error_at
from armtrim.logs.log import Log
from armtrim.model.dynamics import Physics, torque_scale
from armtrim.model.twin import NO_LIMIT, ActuatorNetwork, Joints, Twin
from armtrim.robot.robot import Robot
from armtrim_learn.twin import kernel
from armtrim_learn.twin.hidden_layer import RIPPLE_PEAKS, HiddenLayer, ripple_peaks
from armtrim_learn.twin.joints import implied_motors, implied_servos
from armtrim_learn.twin.mechanism import (
    Guess,
    best_guess,
    mechanism_search,
    motor_guess,
    servo_guesses,
)
from armtrim_learn.twin.network import LinearProblem, OutputLayer, linearise
from armtrim_learn.twin.recording import Recording, recording_of
from armtrim_learn.twin.search import Search
from armtrim_learn.twin.simulate import apply_effects, apply_joint_effects

MECHANISM_STEPS = 40_000  # of the logs, for all but the last few iterations
MIN_NETWORK_S = 10.0
_LONG_S = 100.0  # Shorter logs would be learned by heart in a further round.
_ITERATIONS = 20
REFIT_ITERATIONS = 6
_JOINT_ITERATIONS = 4  # of the mechanism together with the network, in each round
_STEP_FRACTIONS = (1.0, 0.4, 0.0)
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
        _inputs(recording, self.twin.joints)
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
            if part is not recording:  # A joint at rest shows what it takes to break away.
                record = whole.improve(record, guess.record, _JOINT_ITERATIONS)
            self._records[joint] = whole.without_idle_limits(record)[0]

    def with_network(self, recording: Recording) -> Twin:
        """Return the twin with a network, and with its mechanisms tuned to go with that."""
        if recording.duration_s < MIN_NETWORK_S:
            return self.twin
        records = self._records.copy()
        inputs = _inputs(recording, _as_joints(records))
        least_load = _LEAST_LOAD_FRACTION * torque_scale(self._robot)
        load_scale = np.maximum(2 * rms(inputs[kernel.LOAD], axis=0), least_load)
        learners = [
            _JointLearner(recording, joint, records, guess, inputs, load_scale)
            for joint, guess in enumerate(self._guesses)
        ]
        ripples = self._physics.actuators.ripple_per_rad
        weights = [learner.learn(known) for learner, known in zip(learners, ripples, strict=True)]
        network = ActuatorNetwork(
            frequencies=np.array([learner.layer.frequencies for learner in learners]),
            phases=np.array([learner.layer.phases for learner in learners]),
            weights=np.stack(weights, axis=1, dtype=np.float32),
            load_scale=load_scale,
            ripple_per_rad=np.array([learner.ripple_per_rad for learner in learners]),
        )
        _inputs(recording, self.twin.joints)  # This takes the network out of the recording again.
        return replace(self.twin, joints=_as_joints(records), network=network)


def _inputs(recording: Recording, joints: Joints) -> Array:
    """Leave only the ripple in a recording, and return the network's inputs along it.

    They are the twin's own speeds and loads, but the measured angles. A twin that is a few
    milliradians off would otherwise get a ripple's phase wrong.
    """
    inputs = np.zeros((3, *recording.logged.shape[::-1]))
    inputs[kernel.ANGLE] = recording.logged.angle.T
    apply_effects(recording, joints, None, inputs)
    inputs[1:] = recording.trace(joints)[1:]
    return inputs


class _JointLearner:
    """Fits one joint's network together with its mechanism. It changes `records` and `inputs`."""

    def __init__(
        self,
        recording: Recording,
        joint: int,
        records: np.ndarray,
        guess: Guess,
        inputs: Array,
        load_scale: Array,
    ) -> None:
        self._recording = recording
        self._joint = joint
        self._records = records
        self._record = records[joint : joint + 1]
        self._guess = guess
        self._inputs = inputs
        self._load_scale = load_scale
        self._hidden = HiddenLayer(recording, joint, records[joint]["servo_kp"] > 0)
        self._fixed = self._hidden.fixed_groups()
        self.layer = OutputLayer(self._fixed, joint, load_scale)
        self.ripple_per_rad: Array = np.zeros(RIPPLE_PEAKS)
        self._simulate()

    def learn(self, known_ripple_per_rad: float) -> Array:
        """Return each member's weights. Their mean is zero if the network is of no help."""
        problem = self._linearise()
        if problem.helps:
            self._improve(problem)
        self.ripple_per_rad = ripple_peaks(
            self._recording, self._joint, self._record[0], self._trace, known_ripple_per_rad
        )
        problem = self._grow(problem)
        if problem.helps:
            self._improve(problem)
        if problem.helps and self._recording.duration_s > _LONG_S:
            problem = self._grow(problem)
            self._improve(problem)
        seconds = self._recording.samples * self._recording.step_s
        spread = problem.spread(self._error, seconds, np.random.default_rng(self._joint))
        return self.layer.table(self.layer.weights + spread)

    def _grow(self, problem: LinearProblem) -> LinearProblem:
        """Find the units that depend on the logs, in what the joint's own inputs leave."""
        old = self.layer
        own_groups = len(self._fixed) - 1  # The last one is random, and gives way to trained units.
        others = np.where(old.group_of >= own_groups, old.weights, 0.0)
        error = self._error + problem.jacobian @ others.astype(np.float32)
        known = problem.jacobian[:, old.group_of < own_groups]
        speed = self._trace[kernel.MOTOR_SPEED]
        if problem.helps:
            pose = self._hidden.pose_group(self._record[0], speed, error, known)
        else:  # Trained units would only learn the logs by heart.
            pose = self._hidden.empty_pose_group()
        groups = [*self._fixed, pose, *self._hidden.ripple_groups(self.ripple_per_rad)]
        self.layer = OutputLayer(groups, self._joint, self._load_scale)
        is_trained = pose.frequencies.any()
        self.layer.inherit(old, own_groups if is_trained else len(self._fixed))
        self._simulate()
        return self._linearise()

    def _linearise(self) -> LinearProblem:
        return linearise(self._recording, self.layer, self._record[0], self._inputs, self._error)

    def _improve(self, problem: LinearProblem) -> None:
        """Improve the weights, and the mechanism for whatever the weights cannot make up."""
        self._descend(problem)
        recording = self._recording
        measured = recording.link_angle(self._joint)[:, None]

        def simulate(candidates: np.ndarray) -> Array:
            errors = measured - recording.replay(self._joint, candidates)[kernel.ANGLE]
            return problem.left_over(self.layer.weights, np.nan_to_num(errors, nan=1.0).clip(-1, 1))

        # A limit that was lifted stays so.
        ranges = {n: r for n, r in self._guess.ranges.items() if self._record[n] < NO_LIMIT}
        search = Search(simulate, ranges, recording.duration_s)
        record = self._record.copy()
        weights = self.layer.weights
        cost = self._cost(problem)
        self._record[:] = search.improve(record, self._guess.record, _JOINT_ITERATIONS)
        self._simulate()
        self._descend(problem)
        if not self._cost(problem) <= cost:  # The step went too far, or even diverged.
            self._record[:] = record
            self.layer.weights = weights
            self._simulate()
        self._descend(problem)

    def _descend(self, problem: LinearProblem) -> None:
        """Take as much of a Gauss-Newton step as lowers the error."""
        weights = self.layer.weights
        step = problem.step(weights, self._error[:, None])[:, 0]
        before = self._cost(problem)
        for fraction in _STEP_FRACTIONS:
            self.layer.weights = weights + fraction * step
            self._simulate()
            if self._cost(problem) < before:
                return

    def _cost(self, problem: LinearProblem) -> float:
        return float(self._error @ self._error + problem.precisions @ np.square(self.layer.weights))

    def _simulate(self) -> None:
        """Renew the joint's trace and its error under the present weights."""
        recording = self._recording
        joint = self._joint
        joints = _as_joints(self._records)
        apply_joint_effects(recording, joint, joints, self.layer.network, self._inputs)
        self._trace = recording.replay(joint, self._record, every_step=True)[..., 0]
        self._inputs[1:, :, joint] = self._trace[1:]
        angle = self._trace[kernel.ANGLE]
        simulated = np.interp(recording.samples, np.arange(len(angle)), angle)
        self._error = recording.link_angle(joint) - simulated


def _as_joints(records: np.ndarray) -> Joints:
    return Joints(*(records[name].copy() for name in Joints._fields))
