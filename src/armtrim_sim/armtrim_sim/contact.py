"""A simulated arm with a probe and a wrist sensor, in front of a flat surface."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import mujoco
import numpy as np
import pinocchio as pin

from armtrim.arrays import Array, rms
from armtrim.force.admittance import BANDWIDTH_RAD_S, RAMP_N_S
from armtrim.force.tool import Tool
from armtrim.loop import Loop
from armtrim.robot.robot import Robot
from armtrim_sim.arm import SimulatedArms, quaternion_of
from armtrim_sim.parameters import PlantParameters

PROBE_RADIUS_M = 0.005
DAMPING_S = 0.002  # the surface's damping over its stiffness
# The wrist sensor, for forces and for moments.
NOISE, BIAS, DRIFT_PER_S = (np.repeat(x, 3) for x in ((0.3, 0.01), (3.0, 0.1), (0.01, 0.0005)))
GAIN_ERROR = 0.01
# At so low an impedance, MuJoCo's contact is a plain spring and damper.
_IMPEDANCE = 0.002


@dataclass(frozen=True)
class Surface:
    """A plate under the tip of the arm at home."""

    gap_m: float = 0.01
    tilt_rad: tuple[float, float] = (0.03, -0.04)  # about x and y
    stiffness_n_m: float = 20_000.0
    friction: float = 0.3
    half_width_m: float = 0.25

    @staticmethod
    def drawn(random: np.random.Generator) -> "Surface":
        tilt, heading = np.radians(random.uniform(2.0, 5.0)), random.uniform(-np.pi, np.pi)
        return Surface(
            gap_m=random.uniform(0.005, 0.015),
            tilt_rad=(tilt * np.cos(heading), tilt * np.sin(heading)),
            stiffness_n_m=float(np.exp(random.uniform(np.log(1e4), np.log(4e4)))),
            friction=random.uniform(0.2, 0.4),
        )


class ContactArm(SimulatedArms):
    """The sensor carries the last link and the payload, so it feels their weight and inertia."""

    def __init__(
        self, robot: Robot, surface: Surface, figures: PlantParameters | None = None, seed: int = 0
    ) -> None:
        self._tool, self._surface = Tool(robot), surface
        self._home_tip = self._tool.at(robot.home)[0].position
        super().__init__(robot, figures, seed=seed, furnish=self._furnish)
        self._model, self._data = model, data = self._arms[0]
        self._probe, self._link = model.geom("probe").id, model.geom("probe").bodyid[0]
        per_mass = model.body_invweight0[self._link, 0] * (1 - _IMPEDANCE)
        model.pair_solref[0] = -surface.stiffness_n_m * per_mass * np.array([1.0, DAMPING_S])
        mujoco.mj_forward(model, data)
        random = np.random.default_rng([seed, 7])
        self._gain = 1 + GAIN_ERROR * random.choice([-1.0, 1.0], 6)
        self._bias, self._drift = (x * random.uniform(-1, 1, 6) for x in (BIAS, DRIFT_PER_S))
        self._sensor_noise = random
        self.contact_force: Array = np.zeros(3)  # on the probe, along the base's axes

    @property
    def tip(self) -> Array:
        """Where the probe's centre truly is."""
        return self._data.geom_xpos[self._probe].copy()

    def push(self, force: Array) -> None:
        """Push the tip from now on, as a hand would."""
        lever = self.tip - self._data.xipos[self._link]
        self._data.xfrc_applied[self._link] = np.concatenate([force, np.cross(lever, force)])

    def sense(self) -> Array:
        """What the sensor would publish: the wrench on it, in its own frame."""
        offset = self._bias + self._drift * self._data.time
        noise = NOISE * self._sensor_noise.normal(size=6)
        return -self._gain * self._data.sensordata + offset + noise

    def _furnish(self, spec: mujoco.MjSpec, links: list) -> None:
        tool, surface, link = self._tool, self._surface, links[self._tool.body]
        spec.option.cone, spec.option.impratio = mujoco.mjtCone.mjCONE_ELLIPTIC, 10.0
        alone = {"contype": 0, "conaffinity": 0}
        ball = {"size": [PROBE_RADIUS_M, 0, 0], "pos": tool.tip.translation, "mass": 0.0}
        link.add_geom(name="probe", **ball, **alone)
        rotation = pin.exp3(np.array([*surface.tilt_rad, 0.0]))
        depth_m = 0.05
        centre = (
            self._home_tip - [0, 0, surface.gap_m] - (PROBE_RADIUS_M + depth_m) * rotation[:, 2]
        )
        size, box = [*[surface.half_width_m] * 2, depth_m], mujoco.mjtGeom.mjGEOM_BOX
        spec.worldbody.add_geom(
            name="plate", type=box, size=size, pos=centre, quat=quaternion_of(rotation), **alone
        )
        pair = spec.add_pair(geomname1="probe", geomname2="plate", condim=3)
        pair.friction[:2], pair.solimp[:2] = surface.friction, _IMPEDANCE
        frame = tool.tip * tool.sensor
        link.add_site(name="sensor", pos=frame.translation, quat=quaternion_of(frame.rotation))
        for kind in (mujoco.mjtSensor.mjSENS_FORCE, mujoco.mjtSensor.mjSENS_TORQUE):
            spec.add_sensor(type=kind, objtype=mujoco.mjtObj.mjOBJ_SITE, objname="sensor")

    def _integrate(self, drive: Array, motor: Array, compensated: bool) -> None:
        super()._integrate(drive, motor, compensated)
        model, data = self._model, self._data
        self.contact_force = np.zeros(3)
        if data.ncon:
            local, torque, contact = np.zeros(6), np.zeros(model.nv), data.contact[0]
            mujoco.mj_contactForce(model, data, 0, local)
            sign = 1.0 if contact.geom2 == self._probe else -1.0
            self.contact_force = force = sign * local[:3] @ contact.frame.reshape(3, 3)
            # The gears' load is a constraint force, and MuJoCo adds the contact's to it.
            mujoco.mj_applyFT(model, data, force, np.zeros(3), contact.pos, self._link, torque)
            self._state[0, 2] -= torque


# MERGED: Presses the simulated arm's probe on a surface and slides it along, through `Loop.force`.

SETTLE_S = 0.5
MAX_APPROACH_S, PRESS_S = 60.0, 1.0
STOP_S = 4.0
AIM_PERIOD_S = 0.01
DOWN = np.array([0.0, 0.0, -1.0])


def wipe(random: np.random.Generator, duration_s: float) -> Array:
    """A random looping path from rest to rest, (T, 3) every AIM_PERIOD_S, at about 3 cm/s."""
    time = np.arange(0.0, duration_s, AIM_PERIOD_S)[:, None, None]
    rate = 2 * np.pi * random.uniform([0.08, 0.18], [0.14, 0.3], (2, 2))
    phase = random.uniform(-np.pi, np.pi, (2, 2))
    velocity = (np.array([0.028, 0.014]) * np.cos(rate * time + phase)).sum(axis=-1)
    fade = np.sin(np.pi / 2 * np.minimum(np.minimum(time, duration_s - time), 0.5) / 0.5)[:, 0] ** 2
    path = AIM_PERIOD_S * np.cumsum(fade * velocity, axis=0)
    return np.column_stack([path, np.zeros(len(path))])


@dataclass(frozen=True, eq=False)
class Trace:
    """One row for each cycle."""

    time: Array
    state: np.ndarray
    sliding: np.ndarray
    force_n: Array  # MuJoCo's, along the pressing direction
    believed_n: Array  # the controller's
    tip: Array
    aimed: Array
    command: Array
    target_n: float
    fault: str | None

    @property
    def error_n(self) -> float:
        """RMS while it slides; infinite after a fault."""
        return np.inf if self.fault else float(rms(self.force_n[self.sliding] - self.target_n))

    @property
    def path_error_m(self) -> float:
        """RMS across the force, from the targets of one trailing time before."""
        rows = np.flatnonzero(self.sliding)
        late = round(2 / BANDWIDTH_RAD_S / (self.time[1] - self.time[0]))
        return float(rms(np.linalg.norm((self.tip[rows] - self.aimed[rows - late])[:, :2], axis=1)))

    @property
    def chatter_nm(self) -> float:
        return np.inf if self.fault else float(rms(np.diff(self.command[self.sliding], axis=0)))


class ContactTestbed:
    """One loop and one arm, a cycle at a time."""

    def __init__(self, loop: Loop, arm: ContactArm) -> None:
        self.loop, self.arm, self.time = loop, arm, 0.0
        self.sensor_on = True
        self.command: Array = np.zeros(0)
        self._rows: list[tuple] = []
        self._aimed, self._sliding = arm.tip, False

    def run(self, duration_s: float) -> None:
        loop, arm = self.loop, self.arm
        for _ in range(round(duration_s / arm.period_s)):
            if self.sensor_on:
                loop.force.sense(self.time, arm.sense())
            self.command = loop.step(self.time, arm.position[0], arm.velocity[0])
            believed = np.nan if (wrench := loop.force.wrench) is None else wrench[:3] @ DOWN
            forces = (-arm.contact_force @ DOWN, believed)
            row = (self.time, loop.force.state, self._sliding, *forces, arm.tip, self._aimed)
            self._rows.append((*row, self.command))
            arm.advance(self.command)
            self.time += arm.period_s

    def press(self, force_n: float, sensorless: bool = False) -> None:
        self.run(SETTLE_S)
        self.loop.force.start(sensorless=sensorless)
        self.loop.force.press(force_n * DOWN)
        while self.loop.force.state in ("zeroing", "approaching") and self.time < MAX_APPROACH_S:
            self.run(0.1)
        self.run(max(PRESS_S, 2 * force_n / RAMP_N_S))

    def slide(self, path: Array) -> Iterator[None]:
        """Yields after each target. It ends early on a fault."""
        start = self._rows[0][6]
        for offset in path:
            if self.loop.fault:
                break
            self._aimed, self._sliding = start + offset, True
            self.loop.force.aim(self._aimed)
            self.run(AIM_PERIOD_S)
            yield
        self._sliding = False

    def stop(self) -> None:
        self.loop.force.stop()
        deadline_s = self.time + STOP_S
        while self.loop.force.state != "off" and self.time < deadline_s:
            self.run(0.1)
        self.run(0.3)

    def trace(self, target_n: float) -> Trace:
        columns = [np.array(column) for column in zip(*self._rows, strict=True)]
        return Trace(*columns, target_n, self.loop.fault)  # type: ignore[call-arg, arg-type]


def demonstration(
    loop: Loop,
    seed: Sequence[int],
    force_n: float,
    slide_s: float,
    sensorless: bool = False,
    figures: PlantParameters | None = None,
    stiffness_n_m: float | None = None,
) -> tuple[Trace, Surface]:
    """Press, slide and let go, on a surface and along a path that `seed` draws."""
    random = np.random.default_rng(seed)
    surface = Surface.drawn(random)
    surface = replace(surface, stiffness_n_m=stiffness_n_m or surface.stiffness_n_m)
    bench = ContactTestbed(
        loop, ContactArm(loop.robot, surface, figures, int(random.integers(2**31)))
    )
    bench.press(force_n, sensorless)
    for _ in bench.slide(wipe(random, slide_s)):
        pass
    bench.stop()
    return bench.trace(force_n), surface
