"""What a policy file says about itself, and whether that suits an arm."""

import json
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from armtrim._arrays import Array
from armtrim._errors import InputError
from armtrim._model.observation import KINDS, layout, width
from armtrim._robot.robot import Robot
from armtrim._robot.tree import WORLD

POLICY_FORMAT = "1"
SPACING_TOLERANCE_M = 0.01  # a calibrated URDF is still the same arm
GAIN_TOLERANCE = 0.1
Unit = Literal["N m", "rad"]
Positive = Annotated[float, Field(gt=0)]


class Purpose(BaseModel):
    """What a policy is for. It stays the same when its weights change."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    kind: str
    unit: Unit  # of its output: a torque, or an offset to a position command
    rate_hz: Positive | None  # None: it was not trained at any one rate
    fingerprint: dict[str, float]
    gains: tuple[float, ...] = ()  # kp then kd, against which a reactive policy was checked

    @staticmethod
    def untrained(robot: Robot) -> "Purpose":
        return Purpose(kind="feedforward", unit="N m", rate_hz=None, fingerprint=fingerprint(robot))

    @staticmethod
    def trained(robot: Robot, kind: str) -> "Purpose":
        unit, rate_hz = unit_of(robot), robot._profile.rate_hz
        gains = _gains(robot) if KINDS[kind] else ()
        return Purpose(
            kind=kind, unit=unit, rate_hz=rate_hz, fingerprint=fingerprint(robot), gains=gains
        )

    def misfit(self, robot: Robot) -> str | None:
        """Why the policy does not suit `robot`. A bare URDF states no rate and no interface."""
        profile, name = robot._profile, robot._source.name
        for joint, now in fingerprint(robot).items():
            if not abs((then := self.fingerprint.get(joint, np.inf)) - now) <= SPACING_TOLERANCE_M:
                place = f"its {joint} is {then:.3f} m from the joint before"
                return f"is for another arm: {place}; in {name}, {now:.3f} m"
        if self.rate_hz and profile.rate_hz and self.rate_hz != profile.rate_hz:
            rates = f"{self.rate_hz:g} Hz, and {name} runs at {profile.rate_hz:g} Hz"
            return f"was trained at {rates}; identify again, then train"
        if self.unit == "rad" and profile.command and unit_of(robot) != "rad":
            return f"gives position offsets, and {name} sends {profile.command.hardware_interface}"
        if self.gains and (gains := _gains(robot)) and not _close(self.gains, gains):
            return f"reacts to errors, and was checked under other gains than {name}'s"
        return None


class Labels(Purpose):
    """In the ONNX file, each field is one metadata entry, as JSON."""

    joints: tuple[str, ...]
    layout: dict[str, int]
    bound: tuple[Positive, ...]
    test_inputs: list[list[float]] = Field(min_length=1)
    test_outputs: list[list[float]]

    def entries(self) -> dict[str, str]:
        return {"format": POLICY_FORMAT, **{k: json.dumps(v) for k, v in self.model_dump().items()}}

    @property
    def purpose(self) -> Purpose:
        return Purpose(**{name: getattr(self, name) for name in Purpose.model_fields})


def read_labels(entries: dict[str, str], joints: tuple[str, ...]) -> Labels:
    if "format" not in entries:
        raise InputError("is not one of armtrim's policies: its metadata has no 'format'")
    if (found := entries["format"]) != POLICY_FORMAT:
        raise InputError(
            f"has policy format {found:.20}; this release reads format {POLICY_FORMAT}"
        )
    try:
        known = (name for name in Labels.model_fields if name in entries)
        labels = Labels.model_validate({name: json.loads(entries[name]) for name in known})
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"has a bad label '{first['loc'][0]}': {first['msg']}") from None
    except (ValueError, RecursionError):
        raise InputError("has a label that is not JSON") from None
    if labels.joints != joints:
        found, needed = json.dumps(labels.joints), json.dumps(joints)
        raise InputError(f"is a policy for other joints, or another order: {found}, not {needed}")
    if labels.kind not in KINDS:
        raise InputError(f"is of the kind '{labels.kind}'; this release runs {', '.join(KINDS)}")
    if list(labels.layout.items()) != list(layout(labels.kind, len(joints)).items()):
        raise InputError("observes other inputs than this release gives it; train it again")
    outputs, inputs = [labels.bound, *labels.test_outputs], width(labels.kind, len(joints))
    if (
        len(labels.test_inputs) != len(labels.test_outputs)
        or any(len(row) != inputs for row in labels.test_inputs)
        or any(len(row) != len(joints) for row in outputs)
    ):
        raise InputError("has a bound or test vectors of the wrong size")
    return labels


def _gains(robot: Robot) -> tuple[float, ...]:
    gains = robot._profile.gains
    return (*gains.kp, *gains.kd) if gains and unit_of(robot) == "N m" else ()


def _close(then: tuple[float, ...], now: tuple[float, ...]) -> bool:
    return len(then) == len(now) and np.allclose(now, then, rtol=GAIN_TOLERANCE)


def unit_of(robot: Robot) -> Unit:
    """Of the residual that the robot's controller adds."""
    command = robot._profile.command
    return "rad" if command and command.hardware_interface == "position" else "N m"


def spacing_of(robot: Robot) -> Array:
    """From each joint to its parent's. Zero on the base: where it is mounted does not matter."""
    bodies = robot._bodies
    return np.array([np.linalg.norm(b.placement[:3, 3]) * (b.parent != WORLD) for b in bodies])


def fingerprint(robot: Robot) -> dict[str, float]:
    joints = (body.joint for body in robot._bodies)
    return dict(zip(joints, spacing_of(robot).round(4).tolist(), strict=True))
