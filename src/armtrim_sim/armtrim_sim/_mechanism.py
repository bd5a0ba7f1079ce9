"""The MuJoCo model of a robot whose gears have play."""

from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np
import pinocchio as pin

from armtrim._robot.robot import Robot
from armtrim_sim._figures import Figures

PAYLOAD_RADIUS_M = 0.05
PAYLOAD_REACH_M = 0.06  # along the last joint's axis
# With MuJoCo's default softness, dry friction creeps and gear teeth sink into each other.
_HARD_SOLIMP = (0.9999, 0.9999, 0.001, 0.5, 2.0)
_HARD_SOLREF = (0.002, 1.0)
Furnish = Callable[[Any, list], None]  # adds to the MjSpec, given its links


def true_inertias(robot: Robot, figures: Figures) -> list[pin.Inertia]:
    """Of each body, the payload included."""
    inertias = []
    for body, ratio in zip(robot._bodies, figures.mass_ratio, strict=True):
        parameters = body.inertia * ratio
        massive = parameters[0] > 0
        inertia = pin.Inertia.FromDynamicParameters(parameters) if massive else pin.Inertia.Zero()
        if body.driver == len(robot.joints) - 1:
            ball = pin.Inertia.FromSphere(figures.payload_kg, PAYLOAD_RADIUS_M)
            inertia += pin.SE3(np.eye(3), PAYLOAD_REACH_M * body.axis).act(ball)
        inertias.append(inertia)
    return inertias


def build_mechanism(
    robot: Robot, figures: Figures, step_s: float, furnish: Furnish | None = None
) -> mujoco.MjModel:
    """Each body hangs on two hinges in series: `motor<i>`, then `play<i>` within the backlash."""
    spec = mujoco.MjSpec()
    spec.compiler.degree = False
    spec.compiler.balanceinertia = True
    spec.compiler.boundmass, spec.compiler.boundinertia = 1e-3, 1e-6
    spec.option.timestep = step_s
    spec.option.gravity = robot._profile.gravity
    made: list = []
    for body, inertia in zip(robot._bodies, true_inertias(robot, figures), strict=True):
        link = (made[body.parent] if body.parent >= 0 else spec.worldbody).add_body()
        link.pos, link.quat = body.placement[:3, 3], quaternion_of(body.placement[:3, :3])
        moments, axes = np.linalg.eigh(inertia.inertia)
        link.explicitinertial, link.mass, link.ipos = True, inertia.mass, inertia.lever
        link.inertia, link.iquat = np.abs(moments), quaternion_of(axes * np.linalg.det(axes))
        motor = link.add_joint(name=f"motor{body.driver}", axis=body.axis)
        motor.armature = figures.rotor_inertia[body.driver]
        motor.frictionloss = figures.coulomb[body.driver]
        motor.solimp_friction, motor.solref_friction = _HARD_SOLIMP, _HARD_SOLREF
        play = link.add_joint(name=f"play{body.driver}", axis=body.axis, limited=True)
        play.range = (-figures.backlash_rad / 2, figures.backlash_rad / 2)
        play.solimp_limit, play.solref_limit = _HARD_SOLIMP, _HARD_SOLREF
        play.frictionloss = figures.bearing_friction
        play.solimp_friction, play.solref_friction = _HARD_SOLIMP, _HARD_SOLREF
        if figures.stiffness is not None:
            _make_elastic(spec, play, figures.stiffness[body.driver], figures.damping_s)
        made.append(link)
    if furnish:
        furnish(spec, made)
    return spec.compile()


def _make_elastic(spec: Any, play: Any, stiffness: float, damping_s: float) -> None:
    """A spring that is slack within the backlash takes the place of the hard stops."""
    play.limited = mujoco.mjtLimited.mjLIMITED_FALSE
    spring = spec.add_tendon(springlength=play.range, stiffness=stiffness)
    spring.wrap_joint(play.name, 1.0)
    # On the joint, damping is integrated implicitly, which keeps a light link stable.
    play.damping = np.eye(np.size(play.damping))[0].squeeze() * damping_s * stiffness


def quaternion_of(rotation: np.ndarray) -> np.ndarray:
    quaternion = np.zeros(4)
    mujoco.mju_mat2Quat(quaternion, np.ascontiguousarray(rotation).ravel())
    return quaternion
