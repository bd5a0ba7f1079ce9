"""A simulated arm with a probe and a wrist sensor, in front of a flat surface."""

from dataclasses import dataclass

import mujoco
import numpy as np
import pinocchio as pin

from armtrim._arrays import Array
from armtrim._force.tool import Tool
from armtrim._robot.robot import Robot
from armtrim_sim._arm import SimulatedArms
from armtrim_sim._figures import Figures
from armtrim_sim._mechanism import quaternion_of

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
        self, robot: Robot, surface: Surface, figures: Figures | None = None, seed: int = 0
    ) -> None:
        self._tool, self._surface = Tool(robot), surface
        self._home_tip = self._tool.at(robot._home)[0].position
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
