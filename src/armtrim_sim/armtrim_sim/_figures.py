"""What the simulated arm has that its URDF does not mention."""

from dataclasses import dataclass, replace

import numpy as np

from armtrim._arrays import Array
from armtrim._errors import located
from armtrim._robot.robot import Robot

_BIG_JOINT_NM, _WRIST_NM = 150.0, 28.0


@dataclass(frozen=True, eq=False)
class Figures:
    """Arrays have one entry for each joint, except `mass_ratio`, which has one for each body."""

    rotor_inertia: Array
    coulomb: Array
    viscous: Array
    ripple: Array
    ripple_phase: Array
    torque_noise: Array
    torque_constant: Array
    mass_ratio: Array
    payload_kg: float
    load_friction: float = 0.05
    stribeck_peak: float = 0.3
    stribeck_rad_s: float = 0.03
    warm_viscous_drop: float = 0.15
    warm_up_s: float = 60.0  # the time constant, in seconds of motion
    ripple_per_rad: float = 2 * 101.0
    backlash_rad: float = 0.3e-3
    delay_s: float = 0.004
    drive_lag_s: float = 0.003
    encoder_bits: int = 18

    def worn(self) -> "Figures":
        return replace(
            self,
            coulomb=1.6 * self.coulomb,
            viscous=1.6 * self.viscous,
            load_friction=1.6 * self.load_friction,
            backlash_rad=3 * self.backlash_rad,
        )


def reference_figures(robot: Robot) -> Figures:
    """A UR5e's figures, for its big joints and wrists. Others scale with their torque limit."""
    limit = robot._limits.torque
    if any(body.prismatic or body.joint not in robot.joints for body in robot._bodies):
        raise located(robot._source, None, "the simulator drives only revolute joints, no mimics")
    size = np.log(limit / _WRIST_NM) / np.log(_BIG_JOINT_NM / _WRIST_NM)

    def sized(big: float, wrist: float) -> Array:
        return wrist * (big / wrist) ** size

    random = np.random.default_rng(0)
    return Figures(
        rotor_inertia=sized(1.9, 0.21),
        coulomb=sized(8.0, 2.2),
        viscous=sized(12.0, 2.8),
        ripple=sized(1.0, 0.25),
        ripple_phase=random.uniform(-np.pi, np.pi, len(limit)),
        torque_noise=sized(0.5, 0.15),
        torque_constant=1 + random.choice([-0.05, 0.05], len(limit)),
        mass_ratio=1 + random.choice([-0.1, 0.1], len(robot._bodies)),
        payload_kg=1.5 * float(limit.max()) / _BIG_JOINT_NM,
    )
