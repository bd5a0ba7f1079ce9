"""A drive for an arm that has only a description, so that it can be simulated."""

from dataclasses import replace

from armtrim._model.physics import torque_scale
from armtrim._model.version import Version
from armtrim._robot.profile import Command, Effort, Limits, Safety
from armtrim._robot.robot import Robot
from armtrim._setup.draft import ASSUMED_RATE_HZ
from armtrim._setup.gains import (
    ASSUMED_DELAY_S,
    draft_gains,
    guess_rotor_inertia,
    identified_drives,
    mass_matrices,
)


def with_assumed_drive(robot: Robot, version: Version) -> Robot:
    """It takes raw torque, under the gains that `armtrim init` would draft from this model."""
    limit, (rotor, delay_s) = torque_scale(robot), identified_drives(version)
    mass = mass_matrices(robot, guess_rotor_inertia(limit) if rotor is None else rotor)
    drive = {
        "joints": robot.joints,
        "rate_hz": ASSUMED_RATE_HZ,
        "simulation_only": True,
        "command": Command(kind="effort", topic="unused", robot_adds_gravity=False),
        "effort": Effort(scale=1.0, includes_gravity=True),
        "limits": Limits.model_construct(torque=tuple(limit)),
        "safety": Safety(on_fault="hold", allow_effort=True),
        "gains": draft_gains(mass, (delay_s or ASSUMED_DELAY_S) + 1 / ASSUMED_RATE_HZ),
    }
    profile = robot._profile.model_copy(update=drive)
    return replace(robot, _profile=profile, _limits=replace(robot._limits, torque=limit))
