"""One servo actuator as it was fitted on a bench, and its JSON file. BAM's files are read too."""

from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from armtrim.documents import read_object, validated
from armtrim.errors import error_at, later_format, suggestion
from armtrim.files import MEGABYTE

Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]


class BenchActuator(BaseModel):
    """The parameters of a position servo, at its output shaft and in SI units.

    For a linear axis, read m for rad, N for N m and kg for kg m².

    e = target - encoder, after the delay, the speed limit and the bandwidth, less the dead band
    voltage drive: torque = kt / R (supply clip(gain kp e, max_duty) - kt v)
    current drive: torque = kt (gain kp e - damping sqrt(kp) v), within what the supply gives

    Friction holds with up to  coulomb + |load_motor M - load_external E| + viscous |v|
    + exp(-|v / stribeck_rad_s|^exponent) (stribeck + |stribeck_motor M - stribeck_external E|
    + quadratic), for the motor's torque M and the load's E. This is BAM's model M6, which contains
    M1 to M5.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    format: Literal[1] = 1
    name: str = ""
    drive: Literal["voltage", "current"] = "voltage"
    encoder: Literal["output", "motor"] = "output"
    supply_v: Positive = 12.0  # This and `firmware_kp` are used if a log states none.
    firmware_kp: Positive = 1.0
    gain: Positive
    damping: NonNegative = 0.0
    max_duty: Positive = 1.0
    dead_band_rad: NonNegative = 0.0
    torque_constant: Positive
    resistance_ohm: Positive | None = None
    torque_limit_nm: Positive | None = None
    speed_limit_rad_s: Positive | None = None
    bandwidth_hz: Positive | None = None
    delay_s: NonNegative = 0.0
    rotor_inertia_kgm2: Positive
    backlash_rad: NonNegative = 0.0
    coulomb_nm: NonNegative = 0.0
    viscous_nms: NonNegative = 0.0
    load_motor: NonNegative = 0.0
    load_external: NonNegative = 0.0
    stribeck_nm: NonNegative = 0.0
    stribeck_motor: NonNegative = 0.0
    stribeck_external: NonNegative = 0.0
    quadratic_motor: NonNegative = 0.0
    quadratic_external: NonNegative = 0.0
    stribeck_rad_s: Positive = 0.5
    stribeck_exponent: Positive = 1.5
    offset_nm: float = 0.0
    zero_rad: float = 0.0  # the pendulum's angle from hanging down when the encoder reads zero
    ranges: dict[str, tuple[float, float]] = {}  # for domain randomisation

    def changed(self, **values: Any) -> "BenchActuator":
        """Return a copy with the given parameters replaced."""
        return self.model_copy(update=values)

    def drawn(self, random: np.random.Generator) -> "BenchActuator":
        """Return a copy with each parameter that has a range drawn uniformly from it."""
        values = {key: random.uniform(min(ends), max(ends)) for key, ends in self.ranges.items()}
        return self.changed(**values)


# The firmware settings that BAM keeps in its code and not in its files
# (Duclusaud et al., Rhoban/bam).
_MX = {"gain": 0.158, "max_duty": 0.9625, "supply_v": 15.0, "firmware_kp": 32.0}
_STS = {"gain": 0.166, "max_duty": 0.97, "supply_v": 7.4, "firmware_kp": 32.0}
_EROB = {"drive": "current", "gain": 1.0, "damping": 2.0, "supply_v": 48.0, "firmware_kp": 10.0}
FIRMWARE: dict[str, dict[str, Any]] = {
    "mx64": _MX,
    "mx106": _MX,
    "xl320": {"gain": 0.05048, "supply_v": 7.5, "firmware_kp": 32.0},
    "xl330": {"gain": 4096 / (2 * np.pi) / (256 * 885), "supply_v": 7.5, "firmware_kp": 400.0},
    "sts3215": _STS,
    "sts3032": {**_STS, "supply_v": 6.0},
    "erob80_50": _EROB,
    "erob80_100": _EROB,
}
_EROB_AMPERES = 12.0
# Each of BAM's parameters, and those of ours that take its value.
_BAM_NAMES = {
    "kt": ["torque_constant"],
    "R": ["resistance_ohm"],
    "armature": ["rotor_inertia_kgm2"],
    "q_offset": ["zero_rad"],
    "command_delay": ["delay_s"],
    "max_velocity": ["speed_limit_rad_s"],
    "friction_base": ["coulomb_nm"],
    "friction_viscous": ["viscous_nms"],
    "friction_stribeck": ["stribeck_nm"],
    "dtheta_stribeck": ["stribeck_rad_s"],
    "alpha": ["stribeck_exponent"],
    "load_friction_base": ["load_motor", "load_external"],
    "load_friction_motor": ["load_motor"],
    "load_friction_external": ["load_external"],
    "load_friction_stribeck": ["stribeck_motor", "stribeck_external"],
    "load_friction_motor_stribeck": ["stribeck_motor"],
    "load_friction_external_stribeck": ["stribeck_external"],
    "load_friction_motor_quad": ["quadratic_motor"],
    "load_friction_external_quad": ["quadratic_external"],
}


def read_actuator(path: Path) -> BenchActuator:
    """Read an actuator file in armtrim's format or in BAM's."""
    document = read_object(path, MEGABYTE)
    if "format" not in document:
        document = _from_bam(path, document)
    cause = later_format(document)
    if cause:
        raise error_at(path, None, cause)
    for key in document:
        if key not in BenchActuator.model_fields:
            hint = suggestion(key, BenchActuator.model_fields)
            raise error_at(path, None, f"unknown key {key!r:.100}; {hint}")
    actuator = validated(BenchActuator, document, path)
    if actuator.drive == "voltage" and actuator.resistance_ohm is None:
        raise error_at(path, None, "a voltage drive needs 'resistance_ohm'")
    for key, ends in actuator.ranges.items():
        try:
            for end in ends:
                BenchActuator.model_validate({**document, key: end})
        except ValidationError:
            raise error_at(path, None, f"'ranges.{key}' is no range of a parameter") from None
    return actuator


def _from_bam(path: Path, document: dict) -> dict:
    """Translate the contents of a BAM file to armtrim's keys."""
    name = str(document.get("actuator", ""))
    if not name:
        raise error_at(path, None, "has neither armtrim's 'format' nor BAM's 'actuator'")
    if name not in FIRMWARE:
        hint = suggestion(name, FIRMWARE)
        raise error_at(path, None, f"the firmware of actuator '{name}' is unknown; {hint}")
    values = {"name": name, **FIRMWARE[name]}
    for key in sorted(document.keys() - {"model", "actuator"}):
        value = document[key]
        if type(value) not in (int, float) or abs(value) > 1e100:
            raise error_at(path, None, f"'{key}' should be a number, not {value!r:.40}")
        if key == "error_gain_ratio":
            values["gain"] *= value
        elif key in _BAM_NAMES:
            values.update(dict.fromkeys(_BAM_NAMES[key], value))
        else:
            raise error_at(path, None, f"unknown key '{key}'; {suggestion(key, _BAM_NAMES)}")
    if values.get("drive") == "current" and "kt" in document:
        values["torque_limit_nm"] = _EROB_AMPERES * document["kt"]
    return values
