"""Gives the simulated arm the mechanics of actuators that were fitted on a bench."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from armtrim._arrays import Array
from armtrim._errors import InputError, suggestion
from armtrim._files import expand_home
from armtrim._model.bench_actuator import BenchActuator, read_actuator
from armtrim._robot.robot import Robot
from armtrim_sim._figures import Figures, figures_for

_LEAST_BACKLASH_RAD = 1e-6  # MuJoCo needs a range
_LEAST_LAG_S = 1e-4


def read_assignments(assignments: Sequence[str]) -> dict[str, BenchActuator]:
    """From words such as "elbow=servo.json"."""
    found = {}
    for word in assignments:
        joint, _, path = word.partition("=")
        if not path:
            raise InputError(f"--actuator should be JOINT=JSON, not '{word}'")
        found[joint] = read_actuator(expand_home(path))
    return found


def fitted_figures(
    robot: Robot, actuators: Mapping[str, BenchActuator], random: np.random.Generator | None = None
) -> Figures:
    """The reference figures, with those of `actuators` on the joints that they name.

    With `random`, each is drawn from its ranges. Rotor inertia, Coulomb and viscous friction go
    by joint. The simulator has one value of the others for the whole arm, and takes their mean.
    """
    figures = figures_for(robot)
    for name in actuators.keys() - set(robot.joints):
        raise InputError(f"{robot.name} has no joint '{name}'; {suggestion(name, robot.joints)}")
    if not actuators:
        return figures
    drawn = [a.drawn(random) if random else a for a in actuators.values()]

    def by_joint(reference: Array, key: str) -> Array:
        values = reference.copy()
        values[[robot.joints.index(name) for name in actuators]] = [getattr(a, key) for a in drawn]
        return values

    def mean(key: str) -> float:
        return float(np.mean([getattr(a, key) for a in drawn]))

    lags_s = [1 / (2 * np.pi * a.bandwidth_hz) if a.bandwidth_hz else _LEAST_LAG_S for a in drawn]
    return replace(
        figures,
        rotor_inertia=by_joint(figures.rotor_inertia, "rotor_inertia_kgm2"),
        coulomb=by_joint(figures.coulomb, "coulomb_nm"),
        viscous=by_joint(figures.viscous, "viscous_nms"),
        # In steady motion the motor's torque and the load's are opposite and about equal.
        load_friction=mean("load_motor") + mean("load_external"),
        stribeck_peak=min(mean("stribeck_nm") / (mean("coulomb_nm") + 1e-12), 3.0),
        stribeck_rad_s=mean("stribeck_rad_s"),
        backlash_rad=max(mean("backlash_rad"), _LEAST_BACKLASH_RAD),
        delay_s=mean("delay_s"),
        drive_lag_s=float(np.mean(lags_s)),
    )
