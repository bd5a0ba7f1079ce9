"""The two stages that run ahead of the controller: the model's torque, then the policy's residual.

Both depend only on the reference and on slow estimates. So they are computed a window at a time,
before they are due, and the hop from one node to the next costs the feedback no phase margin.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

import numpy as np

from armtrim.arrays import Array, resample
from armtrim.control.flexible_joints import SpringLead
from armtrim.model.context import ContextTracker
from armtrim.model.dynamics import Physics, TorqueModel
from armtrim.model.friction import Presliding
from armtrim.model.payload import StatedLoad, carrying
from armtrim.model.policy import Policy, observe, unit_of
from armtrim.model.servo import COMPLIANCE, Servos
from armtrim.model.version import Version
from armtrim.robot.robot import Robot
from armtrim.signals import Motion
from armtrim.timing import FADE_S, PAUSE_S, TOLERANCE_S, WINDOW_S, WINDOWS_AHEAD, Schedule, tick

Setting = TypeVar("Setting")


@dataclass(frozen=True, eq=False)
class ModelWindow:
    """The dynamics stage's result for one window.

    Attributes:
        motion: At each of its times, the reference one actuator delay later.
        torque: The torque that this motion needs, (T, n).
        payload_kg: The mass that the torque carries beyond the links, (T, 1).
        context: The motion's past and future (`model/context.py`). If it is None, they are read
            from this window alone.
    """

    motion: Motion
    torque: Array
    payload_kg: Array | float = 0.0
    context: Array | None = None

    def observation(self) -> Array:
        """Return the policy's input for each time of the window."""
        return observe(self.motion, self.torque, np.ravel(self.payload_kg), self.context)

    def part(self, rows: slice) -> "ModelWindow":
        """Return some rows of the window, as views of its arrays."""
        payload_kg = np.broadcast_to(self.payload_kg, (len(self.torque), 1))
        context = None if self.context is None else self.context[:, rows]
        return ModelWindow(self.motion.part(rows), self.torque[rows], payload_kg[rows], context)


class CrossFade(Generic[Setting]):
    """Blends the output of one setting into that of the next, so that no change is a step."""

    def __init__(self) -> None:
        self._settings: list[tuple[float, Setting]] = []  # each with the time that it began

    def output(self, time: Array, setting: Setting, evaluate: Callable[[Setting], Array]) -> Array:
        """Return `evaluate(setting)`, (T, n), blended with the settings of the last `FADE_S`."""
        start_s = float(time[0])
        if not self._settings or self._settings[-1][1] is not setting:
            self._settings.append((start_s, setting))
        # A window may be issued again, and must then find the same blend as before.
        while len(self._settings) > 1:
            if -PAUSE_S <= start_s - self._settings[1][0] < FADE_S + PAUSE_S:
                break
            del self._settings[0]
        faded_in = sum(start_s - since_s >= FADE_S for since_s, _ in self._settings[1:])
        output = evaluate(self._settings[faded_in][1])
        for since_s, later in self._settings[faded_in + 1 :]:
            weight = np.clip((time - since_s) / FADE_S, 0.0, 1.0)[:, None]
            output = output + weight * (evaluate(later) - output)
        return output


class _Dynamics:
    """A physical model, ready to be evaluated."""

    def __init__(self, robot: Robot, physics: Physics) -> None:
        self.physics = physics
        self._robot = robot
        self._models: dict[bytes, TorqueModel] = {}

    def carrying(self, load: Array) -> TorqueModel:
        """Return the torque model with a stated load, (4,)."""
        key = load.tobytes()
        if key not in self._models:
            inertias = carrying(self.physics, load).loaded(self._robot)
            self._models = dict(list(self._models.items())[-1:])  # keeps the load before this one
            self._models[key] = TorqueModel(self._robot, inertias)
        return self._models[key]


class DynamicsStage:
    """The dynamics node's logic: inverse dynamics plus the actuator model, along the reference.

    Friction comes from the reference's velocity, since the measured one would chatter at rest.

    Attributes:
        trim: False to use the URDF alone.
        estimates: The physical model, without the friction that the robot adds itself.
        stated: The load that a program has stated. It counts at once, whatever `trim` is.
    """

    def __init__(self, robot: Robot, version: Version) -> None:
        self.trim = True
        self.estimates = Schedule(version.physics)
        self.stated = StatedLoad()
        self._robot = robot
        self._nominal = _Dynamics(robot, Physics.nominal(robot))
        self._trimmed = _Dynamics(robot, version.physics)
        # A command stays on for a whole cycle, so on average it acts half a cycle late.
        self._hold_delay_s = robot.drive.period_s / 2
        self._fade: CrossFade[_Dynamics] = CrossFade()
        self._presliding = Presliding()
        self._context = ContextTracker()
        self._in_flight: dict[int, Motion] = {}  # by their numbers

    def process(self, window: Motion, span_s: float = WINDOW_S) -> ModelWindow:
        """Return the torque for the first `span_s` of a window that runs on for one delay more."""
        start_s = float(window.time[0])
        self._keep(window)
        physics = self.estimates.at(start_s)
        if physics is not self._trimmed.physics:
            self._trimmed = _Dynamics(self._robot, physics)
        dynamics = self._trimmed if self.trim else self._nominal
        time = window.time[window.time <= start_s + span_s + TOLERANCE_S]
        slip = None
        if physics.actuators.refinements is not None:
            slip = self._presliding.along(physics.actuators.motors(window))

        ahead = self._ahead(time, dynamics)
        motion = Motion(
            time,
            resample(ahead, window.time, window.position),
            resample(ahead, window.time, window.velocity),
            resample(ahead, window.time, window.acceleration),
        )
        evaluate = partial(self._torque_and_payload, window, time, slip)
        blended = self._fade.output(time, dynamics, evaluate)
        context = self._context.along(window, ahead)
        return ModelWindow(motion, blended[:, :-1], payload_kg=blended[:, -1:], context=context)

    def process_again(self, from_s: float) -> list[tuple[Motion, ModelWindow]]:
        """Return the windows in flight from `from_s` on, each with its torque as it is now."""
        windows = [each for each in self._in_flight.values() if each.time[-1] >= from_s]
        return [(window, self.process(window)) for window in windows]

    @property
    def latest_request_s(self) -> float:
        """The start of the window that the controller is in, or zero before the first."""
        return (max(self._in_flight, default=WINDOWS_AHEAD) - WINDOWS_AHEAD) * WINDOW_S

    def _keep(self, window: Motion) -> None:
        number = tick(float(window.time[0]), WINDOW_S)
        self._in_flight[number] = window
        near = range(number - WINDOWS_AHEAD, number + WINDOWS_AHEAD + 1)
        self._in_flight = {key: self._in_flight[key] for key in near if key in self._in_flight}

    def _ahead(self, time: Array, dynamics: _Dynamics) -> Array:
        """Return when a command that is sent at each time acts on each joint, (T, n)."""
        return time[:, None] + dynamics.physics.actuators.delay_s + self._hold_delay_s

    def _torque_and_payload(
        self, window: Motion, time: Array, slip: Array | None, dynamics: _Dynamics
    ) -> Array:
        """Return (T, n + 1), with the payload's mass last so that it fades with its torque."""
        needed = np.empty_like(window.position)
        mass_kg = np.empty(len(time))
        for since_s, load in self.stated.during(window.time[0], window.time[-1]):
            loaded = window.time + TOLERANCE_S >= since_s
            model = dynamics.carrying(load)
            needed[loaded] = model.torque(window, dynamics.physics.actuators, slip)[loaded]
            mass_kg[loaded[: len(time)]] = dynamics.physics.payload[0] + load[0]
        torque = resample(self._ahead(time, dynamics), window.time, needed)
        return np.column_stack([torque, mass_kg])


def residual_scales(robot: Robot, physics: Physics) -> dict[str, Array | float]:
    """Return what to multiply a policy's output by, for each unit that a policy may have.

    On an arm that takes positions, a torque becomes an offset through the servos' compliance. An
    arm that takes velocities has no use for a torque.
    """
    if unit_of(robot) == "N m":
        return {"N m": 1.0}
    if unit_of(robot) == "rad/s":
        return {"N m": 0.0, "rad/s": 1.0}
    servos = physics.servos or Servos.nominal(robot)
    return {"N m": servos.coefficients[:, COMPLIANCE], "rad": 1.0}


@dataclass(frozen=True, eq=False)
class _ScaledPolicy:
    """A policy, and the factor from its output to the command's unit."""

    policy: Policy
    scale: Array | float


class PolicyStage:
    """The policy node's logic: it runs the ONNX policy over each window of the model's torque.

    Attributes:
        trim: False for no residual.
    """

    def __init__(self, robot: Robot, version: Version) -> None:
        self.trim = True
        self._robot = robot
        # No version that is promoted while the arm runs may have other springs.
        self._springs = SpringLead(robot, version.physics)
        self._newest = self._scaled(version)
        self._policies = Schedule(self._newest)
        self._fade: CrossFade[_ScaledPolicy | None] = CrossFade()

    def set_version(self, version: Version, effective_s: float) -> None:
        """Fade to this version's policy from `effective_s` on, unless it changes nothing."""
        scaled = self._scaled(version)
        same_policy = scaled.policy.content == self._newest.policy.content
        if not (same_policy and np.array_equal(scaled.scale, self._newest.scale)):
            self._newest = scaled
            self._policies.put(effective_s, scaled)

    def process(self, window: ModelWindow) -> Array:
        """Return the residual at each of the window's times, (T, n): a torque or an offset."""
        time = window.motion.time
        observation = window.observation()
        spring_lead = self._springs.offset(window.motion, window.torque)

        def residual(scaled: _ScaledPolicy | None) -> Array:
            if scaled is None:
                return np.zeros_like(window.torque)
            return spring_lead + scaled.scale * scaled.policy.residual(observation)

        in_force = self._policies.at(float(time[0]))
        return self._fade.output(time, in_force if self.trim else None, residual)

    def _scaled(self, version: Version) -> _ScaledPolicy:
        scales = residual_scales(self._robot, version.physics)
        return _ScaledPolicy(version.policy, scales[version.policy.purpose.unit])
