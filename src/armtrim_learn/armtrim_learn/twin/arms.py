"""Twins behind a driver's interface. Each may have its own parameters, and restart alone."""

import itertools
import math

import numpy as np
import torch

from armtrim.arrays import Array, Mask
from armtrim.model.friction import WIDTHS_RAD, refinement_basis
from armtrim.model.rigid_body import RigidBody
from armtrim.robot.robot import Robot, drive_of
from armtrim.signals import Motion
from armtrim_dynamics import Dynamics, Parameters
from armtrim_learn.twin.kernel import State, advance
from armtrim_learn.twin.plant import Joints, Plant
from armtrim_sim.arm import MAX_STEP_S, Reading

MAX_DELAY_S = 0.25
MASS_MATRIX_PERIOD_S = 0.02
_DIRECTION_RAD_S = 0.01


class Twins:
    """Arrays are (arms, n). It has the part of `SimulatedArms` that a rollout uses."""

    def __init__(self, robot: Robot, plant: Plant, count: int = 1) -> None:
        self.period_s, self._robot, self._plant = drive_of(robot).period_s, robot, plant
        self.dynamics, shape = Dynamics(robot), (count, len(robot.joints))
        self._steps = math.ceil(self.period_s / MAX_STEP_S - 1e-9)
        self.joints = Joints(*np.zeros((len(Joints._fields), *shape)))
        self._state = State(*np.zeros((len(State._fields), *shape)))
        self._inertias = np.zeros((count, len(robot.bodies), 10))
        self._parameters = Parameters(torch.from_numpy(self._inertias))
        self._commands = np.zeros((math.ceil(MAX_DELAY_S / self.period_s) + 2, *shape))
        self._slip = np.zeros((*shape, len(WIDTHS_RAD)))
        # The kernel works on the motors' angles, which are coupling @ q.
        self._to_motors = np.eye(shape[1]) if plant.coupling is None else plant.coupling.T
        self._to_joints = np.linalg.inv(self._to_motors)
        self._cycle, self._zero = 0, np.zeros(shape)
        self._fresh, self._mass_due = np.ones(count, bool), 0
        self.position, self.velocity = np.zeros((2, *shape))  # as the encoders give them
        self.restart(self._fresh, plant, self._zero + robot.home, self._zero)

    def restart(self, which: Mask, plant: Plant, position: Array, velocity: Array) -> None:
        """Those arms start again, as if their first command had long been in force."""
        self.change(which, plant)
        motors = (position @ self._to_motors, velocity @ self._to_motors)
        starts: tuple[Array | float, ...] = (*motors, *motors, 0.0, 0.0, 0.0)
        for values, start in zip(self._state, starts, strict=True):
            values[which] = start
        self._slip[which] = np.sign(motors[1])[..., None]
        self.position, self.velocity = self.position.copy(), self.velocity.copy()
        self.position[which], self.velocity[which] = position, velocity
        self._fresh = self._fresh | which

    def change(self, which: Mask, plant: Plant) -> None:
        for values, new in zip(self.joints, plant.joints, strict=True):
            values[which] = new
        np.minimum(self.joints.delay_s, MAX_DELAY_S, out=self.joints.delay_s)
        self._inertias[which], self._mass_due = plant.inertias, 0

    @property
    def true_position(self) -> Array:
        return self._state.angle @ self._to_joints

    @property
    def true_velocity(self) -> Array:
        return self._state.speed @ self._to_joints

    def read(self) -> Reading:
        return Reading(self.position, self.velocity, np.full_like(self._zero, np.nan))

    def advance(self, command: Array, interface: str = "") -> None:
        """Run one control period with `command` held, on the profile's interface."""
        state, to_torques = self._state, self._to_joints.T
        q, v = torch.from_numpy(self.true_position), torch.from_numpy(self.true_velocity)
        if self._cycle >= self._mass_due:
            self._mass_due = self._cycle + round(MASS_MATRIX_PERIOD_S / self.period_s)
            links = self.dynamics.mass_matrix(q, self._parameters).numpy()
            self.mass = links + np.einsum(
                "ik,ak,jk->aij", self._to_motors, self.joints.rotor, self._to_motors
            )
            self._mobility = np.linalg.inv(
                self._to_joints @ links @ to_torques + 1e-6 * np.eye(q.shape[1])
            )
        rest = torch.from_numpy(self._zero)
        bias = self.dynamics.inverse(q, v, rest, self._parameters).numpy() @ to_torques
        added = self._zero
        if self._plant.adds_gravity:
            added = self.dynamics.inverse(q, rest, rest).numpy() @ to_torques
        newest = self._cycle % len(self._commands)
        self._commands[newest] = command @ to_torques
        if self._fresh.any():
            self._open_brakes(self._commands[newest], bias, added)
        finer = self._plant.refinements
        outside = self._zero if finer is None else self._refinements(finer)
        timing = (newest, self.period_s, self._steps)
        advance(state, self.joints, self._mobility, bias, added, outside, self._commands, *timing)
        tick, before = self._plant.tick_rad, self.position
        self.position = np.rint(self.true_position / tick) * tick
        self.velocity = (self.position - before) / self.period_s
        self._cycle += 1

    def _open_brakes(self, command: Array, bias: Array, added: Array) -> None:
        fresh, state, servo = self._fresh, self._state, self.joints.servo_kp > 0
        self._commands[:, fresh], state.load[fresh] = command[fresh], bias[fresh]
        state.drive[fresh] = np.where(servo, self.joints.feels_load * bias, command + added)[fresh]
        state.integral[fresh] = ((self.joints.servo_integral_per_s > 0) * (bias - added))[fresh]
        self._fresh = np.zeros_like(fresh)

    def _refinements(self, weights: Array) -> Array:
        """The model's finer terms, on the twin's own state. Presliding is a set of springs here."""
        state = self._state
        travel = state.motor_speed[..., None] * self.period_s / WIDTHS_RAD
        self._slip = np.clip(self._slip + travel, -1.0, 1.0)
        direction = np.tanh(state.motor_speed / _DIRECTION_RAD_S)
        motors = Motion(self._zero[:, 0], state.motor_angle, state.motor_speed, self._zero)
        basis = refinement_basis(motors, direction, state.load, self._slip + direction[..., None])
        return np.einsum("ank,nk->an", basis, weights)


# MERGED: What ends an episode: a broken limit, or a collision of the arm with itself or its table.
#
# Links count as capsules from joint to joint. Nothing else of the arm's surroundings is known.

RADIUS_SHARE = 0.04  # of the arm's length
NEAR_RAD = 0.02  # an arm this close to its reference collides only where the reference does
_POINTS = np.linspace(0.0, 1.0, 9)[:, None]


class Termination:
    def __init__(self, robot: Robot) -> None:
        self._limits, self._rigid = robot.limits, RigidBody(robot)
        self._max_error_rad = drive_of(robot).safety.max_error_rad
        bodies = robot.bodies
        self._starts = [index if b.parent < 0 else b.parent for index, b in enumerate(bodies)]
        length_m = sum(np.linalg.norm(b.placement[:3, 3]) for b in bodies if b.parent >= 0)
        self._radius_m = RADIUS_SHARE * length_m
        self._pairs = (
            np.array(list(itertools.combinations(range(len(bodies)), 2)), int).reshape(-1, 2).T
        )
        # Neighbours, and the base on its table, touch in every pose.
        self._watched = self._gaps_m(robot.home[None])[0] > self._radius_m

    def broken(self, position: Array, velocity: Array, target: Array) -> Mask:
        """(arms, n) each -> (arms,). What the reference itself asks for is no fault."""
        limits, error = self._limits, np.abs(target - position).max(axis=1)
        lower, upper = np.minimum(limits.lower, target), np.maximum(limits.upper, target)
        within = (position >= lower) & (position <= upper) & (np.abs(velocity) <= limits.velocity)
        broken = ~(within.all(axis=1) & (error <= self._max_error_rad))
        if (astray := ~broken & (error > NEAR_RAD)).any():
            broken[astray] = self.collides(position[astray]) & ~self.collides(target[astray], 2.0)
        return broken

    def collides(self, position: Array, fatter: float = 1.0) -> Mask:
        gaps_m = self._gaps_m(position)[:, self._watched]
        return np.asarray((gaps_m < (fatter - 1) * self._radius_m).any(axis=1))

    def _gaps_m(self, position: Array) -> Array:
        """(arms, pairs of links + links): between their skins, then from each to the table."""
        ends = self._rigid.origins(position)
        starts = ends[:, self._starts]
        first, second = self._pairs
        points = starts[:, first, None] + _POINTS * (ends - starts)[:, first, None]
        offset, axis = points - starts[:, second, None], (ends - starts)[:, second, None]
        along = (offset * axis).sum(-1, keepdims=True) / (
            np.square(axis).sum(-1, keepdims=True) + 1e-12
        )
        apart_m = np.linalg.norm(offset - np.clip(along, 0, 1) * axis, axis=-1).min(axis=-1)
        return np.hstack([apart_m - 2 * self._radius_m, ends[..., 2] - self._radius_m])
