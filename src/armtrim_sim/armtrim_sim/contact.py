"""Force control's simulation: an arm with a probe and a wrist sensor, which presses on a plate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import mujoco
import numpy as np
import pinocchio as pin

from armtrim.arrays import Array, rms
from armtrim.force.admittance import BANDWIDTH_RAD_S, RAMP_N_S
from armtrim.force.tool import Tool
from armtrim.loop import Loop
from armtrim.robot.robot import Robot
from armtrim_sim.arm import MujocoArm, SimulatedArms, quaternion_of
from armtrim_sim.parameters import PlantParameters

PROBE_RADIUS_M = 0.005
DAMPING_S = 0.002  # the surface's damping over its stiffness
_PLATE_HALF_DEPTH_M = 0.05
_IMPEDANCE = 0.002  # at so low an impedance, MuJoCo's contact is a plain spring and damper

# The wrist sensor's errors, for its three forces in N and its three moments in Nm.
NOISE = np.repeat((0.3, 0.01), 3)
BIAS = np.repeat((3.0, 0.1), 3)
DRIFT_PER_S = np.repeat((0.01, 0.0005), 3)
GAIN_ERROR = 0.01

# The phases of a trial.
SETTLE_S = 0.5
MAX_APPROACH_S = 60.0
PRESS_S = 1.0
STOP_S = 4.0
AIM_PERIOD_S = 0.01  # between the position targets of a slide
DOWN = np.array([0.0, 0.0, -1.0])
_FADE_S = 0.5  # at each end of a wiping path


@dataclass(frozen=True)
class Surface:
    """A plate that lies `gap_m` under the probe when the arm is at home."""

    gap_m: float = 0.01
    tilt_rad: tuple[float, float] = (0.03, -0.04)  # about x and y
    stiffness_n_m: float = 20_000.0
    friction: float = 0.3
    half_width_m: float = 0.25

    @staticmethod
    def drawn(random: np.random.Generator) -> "Surface":
        """Return a plate with a random gap, tilt, stiffness and friction."""
        tilt = np.radians(random.uniform(2.0, 5.0))
        heading = random.uniform(-np.pi, np.pi)
        return Surface(
            gap_m=random.uniform(0.005, 0.015),
            tilt_rad=(tilt * np.cos(heading), tilt * np.sin(heading)),
            stiffness_n_m=float(np.exp(random.uniform(np.log(1e4), np.log(4e4)))),
            friction=random.uniform(0.2, 0.4),
        )


class ContactArm(SimulatedArms):
    """One simulated arm with a ball probe at its TCP and a wrist sensor, above a plate.

    The sensor carries the last link and the payload, so it feels their weight and inertia.

    Attributes:
        contact_force: The plate's true force on the probe, along the base's axes.
    """

    def __init__(
        self,
        robot: Robot,
        surface: Surface,
        parameters: PlantParameters | None = None,
        seed: int = 0,
    ) -> None:
        self._tool = Tool(robot)
        self._surface = surface
        self._tcp_at_home = self._tool.at(robot.home)[0].position
        super().__init__(robot, parameters, seed=seed, extend_spec=self._add_probe_and_plate)
        self.contact_force: Array = np.zeros(3)

        self._model = self._arms[0].model
        self._data = self._arms[0].data
        self._probe = self._model.geom("probe").id
        self._link = self._model.geom("probe").bodyid[0]
        # A negative solref gives the contact's stiffness and damping, for each unit of mass.
        per_mass = self._model.body_invweight0[self._link, 0] * (1 - _IMPEDANCE)
        self._model.pair_solref[0] = -surface.stiffness_n_m * per_mass * np.array([1.0, DAMPING_S])
        mujoco.mj_forward(self._model, self._data)

        self._sensor_random = np.random.default_rng([seed, 7])
        self._gain = 1 + GAIN_ERROR * self._sensor_random.choice([-1.0, 1.0], 6)
        self._bias = BIAS * self._sensor_random.uniform(-1, 1, 6)
        self._drift = DRIFT_PER_S * self._sensor_random.uniform(-1, 1, 6)

    @property
    def tip(self) -> Array:
        """The true position of the probe's centre."""
        return self._data.geom_xpos[self._probe].copy()

    @property
    def penetration_m(self) -> float:
        """How deep the probe is in the plate."""
        return -self._data.contact[0].dist if self._data.ncon else 0.0

    def push(self, force: Array) -> None:
        """Push the probe from now on, as a hand would."""
        lever = self.tip - self._data.xipos[self._link]
        self._data.xfrc_applied[self._link] = np.concatenate([force, np.cross(lever, force)])

    def sense(self) -> Array:
        """Return what the sensor would publish: the wrench on it, in its own frame."""
        offset = self._bias + self._drift * self._data.time
        noise = NOISE * self._sensor_random.normal(size=6)
        return -self._gain * self._data.sensordata + offset + noise

    def _add_probe_and_plate(self, spec: mujoco.MjSpec, links: list) -> None:
        tool = self._tool
        surface = self._surface
        link = links[tool.body]
        spec.option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
        spec.option.impratio = 10.0

        # Neither shape collides with anything, except through the pair below.
        link.add_geom(
            name="probe",
            size=[PROBE_RADIUS_M, 0, 0],
            pos=tool.tip.translation,
            mass=0.0,
            contype=0,
            conaffinity=0,
        )
        rotation = pin.exp3(np.array([*surface.tilt_rad, 0.0]))
        first_touch = self._tcp_at_home - [0, 0, surface.gap_m]
        spec.worldbody.add_geom(
            name="plate",
            type=mujoco.mjtGeom.mjGEOM_BOX,
            size=[surface.half_width_m, surface.half_width_m, _PLATE_HALF_DEPTH_M],
            pos=first_touch - (PROBE_RADIUS_M + _PLATE_HALF_DEPTH_M) * rotation[:, 2],
            quat=quaternion_of(rotation),
            contype=0,
            conaffinity=0,
        )
        pair = spec.add_pair(geomname1="probe", geomname2="plate", condim=3)
        pair.friction[:2] = surface.friction
        pair.solimp[:2] = _IMPEDANCE

        frame = tool.tip * tool.sensor
        link.add_site(name="sensor", pos=frame.translation, quat=quaternion_of(frame.rotation))
        for kind in (mujoco.mjtSensor.mjSENS_FORCE, mujoco.mjtSensor.mjSENS_TORQUE):
            spec.add_sensor(type=kind, objtype=mujoco.mjtObj.mjOBJ_SITE, objname="sensor")

    def _step_mechanism(self, arm: MujocoArm) -> None:
        super()._step_mechanism(arm)
        if not self._data.ncon:
            self.contact_force = np.zeros(3)
            return
        contact = self._data.contact[0]
        local_wrench = np.zeros(6)
        mujoco.mj_contactForce(self._model, self._data, 0, local_wrench)
        sign = 1.0 if contact.geom2 == self._probe else -1.0
        force = sign * local_wrench[:3] @ contact.frame.reshape(3, 3)
        self.contact_force = force
        # The gears' load is a constraint force, and MuJoCo adds the contact's to it.
        torque = np.zeros(self._model.nv)
        no_moment = np.zeros(3)
        mujoco.mj_applyFT(
            self._model, self._data, force, no_moment, contact.pos, self._link, torque
        )
        arm.loads -= torque


@dataclass(frozen=True, eq=False)
class Trace:
    """The record of a trial. Each array has one row for each cycle."""

    time: Array
    state: np.ndarray  # of the force task
    sliding: np.ndarray
    force_n: Array  # the true force, along the pressing direction
    estimated_n: Array  # the controller's estimate of it
    tip: Array
    tip_target: Array  # the probe's target
    command: Array
    target_n: float
    fault: str | None

    @property
    def error_n(self) -> float:
        """The RMS force error while the probe slides. It is infinite after a fault."""
        if self.fault:
            return np.inf
        return float(rms(self.force_n[self.sliding] - self.target_n))

    @property
    def path_error_m(self) -> float:
        """The RMS distance in x and y from the target, allowing for the target filter's lag."""
        rows = np.flatnonzero(self.sliding)
        lag = round(2 / BANDWIDTH_RAD_S / (self.time[1] - self.time[0]))
        error = self.tip[rows] - self.tip_target[rows - lag]
        return float(rms(np.linalg.norm(error[:, :2], axis=1)))

    @property
    def chatter_nm(self) -> float:
        """The RMS change of the command between cycles of the slide, or infinity after a fault."""
        if self.fault:
            return np.inf
        return float(rms(np.diff(self.command[self.sliding], axis=0)))


class _Sample(NamedTuple):
    """One row of a Trace."""

    time: float
    state: str
    sliding: bool
    force_n: float
    estimated_n: float
    tcp: Array
    target: Array
    command: Array


class ContactTestbed:
    """Runs one loop's force control on one arm, and records every cycle.

    Attributes:
        sensor_on: Whether the loop is given the wrist sensor's readings.
        command: The loop's latest command.
    """

    def __init__(self, loop: Loop, arm: ContactArm) -> None:
        self.loop = loop
        self.arm = arm
        self.time = 0.0
        self.sensor_on = True
        self.command: Array = np.zeros(0)
        self._samples: list[_Sample] = []
        self._target = arm.tip
        self._sliding = False

    def run(self, duration_s: float) -> None:
        """Run the loop and the arm for this long."""
        arm = self.arm
        for _ in range(round(duration_s / arm.period_s)):
            if self.sensor_on:
                self.loop.force.sense(self.time, arm.sense())
            self.command = self.loop.step(self.time, arm.position[0], arm.velocity[0])
            self._record()
            arm.advance(self.command)
            self.time += arm.period_s

    def press(self, force_n: float, sensorless: bool = False) -> None:
        """Approach the plate, and press down on it until the force has built up."""
        self.run(SETTLE_S)
        self.loop.force.start(sensorless=sensorless)
        self.loop.force.press(force_n * DOWN)
        while self.loop.force.state in ("zeroing", "approaching") and self.time < MAX_APPROACH_S:
            self.run(0.1)
        self.run(max(PRESS_S, 2 * force_n / RAMP_N_S))

    def slide(self, path: Array) -> Iterator[None]:
        """Follow offsets from where the probe began, and yield after each. A fault ends it."""
        start = self._samples[0].target
        for offset in path:
            if self.loop.fault:
                break
            self._target = start + offset
            self._sliding = True
            self.loop.force.aim(self._target)
            self.run(AIM_PERIOD_S)
            yield
        self._sliding = False

    def stop(self) -> None:
        """End the force task, and run until the loop has let go."""
        self.loop.force.stop()
        deadline_s = self.time + STOP_S
        while self.loop.force.state != "off" and self.time < deadline_s:
            self.run(0.1)
        self.run(0.3)

    def trace(self, target_n: float) -> Trace:
        """Return all that has been recorded, to be judged against the force `target_n`."""
        samples = self._samples
        return Trace(
            time=np.array([sample.time for sample in samples]),
            state=np.array([sample.state for sample in samples]),
            sliding=np.array([sample.sliding for sample in samples]),
            force_n=np.array([sample.force_n for sample in samples]),
            estimated_n=np.array([sample.estimated_n for sample in samples]),
            tip=np.array([sample.tcp for sample in samples]),
            tip_target=np.array([sample.target for sample in samples]),
            command=np.array([sample.command for sample in samples]),
            target_n=target_n,
            fault=self.loop.fault,
        )

    def _record(self) -> None:
        wrench = self.loop.force.wrench
        sample = _Sample(
            time=self.time,
            state=self.loop.force.state,
            sliding=self._sliding,
            force_n=float(-self.arm.contact_force @ DOWN),
            estimated_n=np.nan if wrench is None else float(wrench[:3] @ DOWN),
            tcp=self.arm.tip,
            target=self._target,
            command=self.command,
        )
        self._samples.append(sample)


def wipe(random: np.random.Generator, duration_s: float) -> Array:
    """Return a random looping path in x and y, from rest to rest at about 3 cm/s.

    The path is (T, 3), with a point every AIM_PERIOD_S. Each axis's velocity is a sum of two
    sinusoids.
    """
    time = np.arange(0.0, duration_s, AIM_PERIOD_S)
    rate = 2 * np.pi * random.uniform([0.08, 0.18], [0.14, 0.3], (2, 2))
    phase = random.uniform(-np.pi, np.pi, (2, 2))
    amplitude_m_s = np.array([0.028, 0.014])
    velocity = (amplitude_m_s * np.cos(rate * time[:, None, None] + phase)).sum(axis=-1)
    from_an_end_s = np.minimum(time, duration_s - time)
    fade = np.sin(np.pi / 2 * np.minimum(from_an_end_s, _FADE_S) / _FADE_S) ** 2
    path = AIM_PERIOD_S * np.cumsum(fade[:, None] * velocity, axis=0)
    return np.column_stack([path, np.zeros(len(path))])


def demonstration(
    loop: Loop,
    seed: Sequence[int],
    force_n: float,
    slide_s: float,
    sensorless: bool = False,
    parameters: PlantParameters | None = None,
    stiffness_n_m: float | None = None,
) -> tuple[Trace, Surface]:
    """Press, slide and let go, on a surface and along a path that are drawn from `seed`."""
    random = np.random.default_rng(seed)
    surface = Surface.drawn(random)
    if stiffness_n_m:
        surface = replace(surface, stiffness_n_m=stiffness_n_m)
    arm = ContactArm(loop.robot, surface, parameters, seed=int(random.integers(2**31)))
    testbed = ContactTestbed(loop, arm)
    testbed.press(force_n, sensorless)
    for _ in testbed.slide(wipe(random, slide_s)):
        pass
    testbed.stop()
    return testbed.trace(force_n), surface
