"""Seeded random effects that real arms have, and that armtrim's physical model has no term for."""

from dataclasses import dataclass

import numpy as np

from armtrim.arrays import Array

WAVES = 3  # the number of sines in a coupling torque, and in a friction profile
RIPPLE_ORDERS = (1.0, 2.0)  # multiples of the gears' own ripple frequency
_COUPLED_JOINTS = 2  # besides the joint itself


@dataclass(frozen=True, eq=False)
class Effects:
    """What an arm does beyond rigid-body dynamics and uniform friction.

    With q the motors' angles, v joint i's speed and r the frequency of its ripple:

        torque += sum over k of coupling[i, k] sin(coupling_per_rad[i, k] . q + phase)
        torque += |load| * sum over k of load_ripple[i, k] sin(RIPPLE_ORDERS[k] r q[i] + phase)
        dry friction *= 1 + sum over k of friction_wave[i, k] sin(per_rad[i, k] q[i] + phase)
        viscous friction *= |v| ** (viscous_exponent[i] - 1)

    Arrays are (n, WAVES), except that `coupling_per_rad` is (n, WAVES, n), the ripple's are
    (n, 2), and `viscous_exponent` is (n,).
    """

    coupling: Array
    coupling_per_rad: Array
    coupling_phase: Array
    friction_wave: Array
    friction_wave_per_rad: Array
    friction_wave_phase: Array
    load_ripple: Array
    load_ripple_phase: Array
    viscous_exponent: Array

    @classmethod
    def none(cls, joints: int) -> "Effects":
        """Return effects that change nothing."""
        waves = np.zeros((joints, WAVES))
        ripples = np.zeros((joints, len(RIPPLE_ORDERS)))
        return cls(
            coupling=waves,
            coupling_per_rad=np.zeros((joints, WAVES, joints)),
            coupling_phase=waves,
            friction_wave=waves,
            friction_wave_per_rad=waves,
            friction_wave_phase=waves,
            load_ripple=ripples,
            load_ripple_phase=ripples,
            viscous_exponent=np.ones(joints),
        )

    @classmethod
    def drawn(cls, coulomb: Array, random: np.random.Generator) -> "Effects":
        """Draw effects for an arm, in proportion to its joints' Coulomb friction, (n,)."""
        joints = len(coulomb)
        waves = (joints, WAVES)
        ripples = (joints, len(RIPPLE_ORDERS))
        return cls(
            coupling=coulomb[:, None] * random.uniform(0.15, 0.35, waves),
            coupling_per_rad=_wave_vectors(joints, random),
            coupling_phase=random.uniform(-np.pi, np.pi, waves),
            friction_wave=random.uniform(0.08, 0.2, waves),
            friction_wave_per_rad=random.uniform(2.0, 12.0, waves),
            friction_wave_phase=random.uniform(-np.pi, np.pi, waves),
            load_ripple=random.uniform(0.02, 0.05, ripples),
            load_ripple_phase=random.uniform(-np.pi, np.pi, ripples),
            viscous_exponent=random.uniform(0.55, 0.85, joints),
        )


def _wave_vectors(joints: int, random: np.random.Generator) -> Array:
    """Draw (n, WAVES, n) frequencies. Each wave depends on its own joint and on some others."""
    vectors = np.zeros((joints, WAVES, joints))
    for joint in range(joints):
        others = np.delete(np.arange(joints), joint)
        for wave in range(WAVES):
            involved = [joint, *random.permutation(others)[:_COUPLED_JOINTS]]
            signs = random.choice([-1.0, 1.0], len(involved))
            vectors[joint, wave, involved] = signs * random.uniform(0.7, 3.0, len(involved))
    return vectors
