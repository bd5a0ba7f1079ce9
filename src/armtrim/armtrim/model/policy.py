"""The residual policy, as the loop runs it."""

import json
from collections.abc import Callable, Sequence
from typing import Annotated, Generic, Literal, Protocol, TypeVar

import numpy as np
import onnxruntime
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from armtrim.arrays import Array
from armtrim.errors import InputError
from armtrim.model.dynamics import torque_scale
from armtrim.robot.robot import Robot
from armtrim.robot.tree import WORLD
from armtrim.signals import Motion

# MERGED: What a policy observes. Training, the loop, the learners and `predict` all build it here.

LEAD_S = 0.02
# Each of these has one column for each joint.
PER_JOINT = (
    "sin(q)",
    "cos(q)",
    "v",
    "a",
    "tanh(v / 0.002)",
    "tanh(v / 0.04)",
    "tanh((v + 0.02 a) / 0.002)",
    "model_torque",
)
PAYLOAD = "payload_kg"
# What each kind measures, after all of the above. Zeros there give its feedforward part.
KINDS: dict[str, tuple[str, ...]] = {
    "feedforward": (),
    "reactive": ("error", "error_rate"),
}


def observe(motion: Motion, model_torque: Array, payload_kg: ArrayLike = 0.0) -> Array:
    """(..., 8 n + 1). It holds no tracking error, so by itself it adds no feedback gain.

    `payload_kg`, one number or (...), is the estimated mass beyond the version's links.
    """
    q, v, a = motion.position, motion.velocity, motion.acceleration
    signs = (np.tanh(v / 0.002), np.tanh(v / 0.04), np.tanh((v + LEAD_S * a) / 0.002))
    payload = np.broadcast_to(payload_kg, q.shape[:-1])[..., None]
    parts = (np.sin(q), np.cos(q), v, a, *signs, model_torque, payload)
    return np.concatenate(parts, axis=-1, dtype=np.float32)


def layout(kind: str, joints: int) -> dict[str, int]:
    """The width of each part of an observation, in order."""
    return {**dict.fromkeys(PER_JOINT, joints), PAYLOAD: 1, **dict.fromkeys(KINDS[kind], joints)}


def columns(kind: str, joints: int) -> dict[str, np.ndarray]:
    """Where each part is."""
    widths = layout(kind, joints)
    ends = np.cumsum(list(widths.values()))
    return {k: np.arange(end - widths[k], end) for k, end in zip(widths, ends, strict=True)}


def width(kind: str, joints: int) -> int:
    return sum(layout(kind, joints).values())


# MERGED: What a policy file says about itself, and whether that suits an arm.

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
        unit, rate_hz = unit_of(robot), robot.profile.rate_hz
        gains = _gains(robot) if KINDS[kind] else ()
        return Purpose(
            kind=kind, unit=unit, rate_hz=rate_hz, fingerprint=fingerprint(robot), gains=gains
        )

    def misfit(self, robot: Robot) -> str | None:
        """Why the policy does not suit `robot`. A bare URDF states no rate and no interface."""
        profile, name = robot.profile, robot.source.name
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
    gains = robot.profile.gains
    return (*gains.kp, *gains.kd) if gains and unit_of(robot) == "N m" else ()


def _close(then: tuple[float, ...], now: tuple[float, ...]) -> bool:
    return len(then) == len(now) and np.allclose(now, then, rtol=GAIN_TOLERANCE)


def unit_of(robot: Robot) -> Unit:
    """Of the residual that the robot's controller adds."""
    command = robot.profile.command
    return "rad" if command and command.hardware_interface == "position" else "N m"


def spacing_of(robot: Robot) -> Array:
    """From each joint to its parent's. Zero on the base: where it is mounted does not matter."""
    bodies = robot.bodies
    return np.array([np.linalg.norm(b.placement[:3, 3]) * (b.parent != WORLD) for b in bodies])


def fingerprint(robot: Robot) -> dict[str, float]:
    joints = (body.joint for body in robot.bodies)
    return dict(zip(joints, spacing_of(robot).round(4).tolist(), strict=True))


RESIDUAL_SHARE = 0.15  # of the torque limit: about twice a geared joint's Coulomb friction
MAX_RESIDUAL_SHARE = 0.3  # on the bare URDF, it must also supply viscous friction and the rotors
TEST_TOLERANCE = 1e-3  # of the bound


def residual_bound(robot: Robot) -> Array:
    """Of a policy on top of an identified model, in N m."""
    return RESIDUAL_SHARE * torque_scale(robot)


def residual_limit(robot: Robot) -> Array:
    """The most that any policy may add: on an arm that takes positions, in radians."""
    if unit_of(robot) == "rad" and robot.profile.limits:
        return np.full(len(robot.joints), robot.profile.limits.offset_rad)
    return MAX_RESIDUAL_SHARE * torque_scale(robot)


class Labelled(Protocol):
    @property
    def bound(self) -> Sequence[float]: ...
    @property
    def test_inputs(self) -> Sequence[Sequence[float]]: ...
    @property
    def test_outputs(self) -> Sequence[Sequence[float]]: ...


Label = TypeVar("Label", bound=Labelled)


class Network(Generic[Label]):
    """An ONNX actor that passed its own test vectors. `read` parses and checks its metadata."""

    def __init__(self, content: bytes, read: Callable[[dict[str, str]], Label]) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        self.content = content
        try:
            self.session = onnxruntime.InferenceSession(
                content, options, ["CPUExecutionProvider"], enable_fallback=False
            )
            self.labels = read(self.session.get_modelmeta().custom_metadata_map)
            inputs = np.array(self.labels.test_inputs)
            self._width = inputs.shape[1]
            found = self._run("residual", inputs)
            self.features(np.vstack([inputs, inputs]))  # a batch of one fixed size will not do
        except InputError:
            raise
        except Exception:  # onnxruntime's errors have no common root
            raise InputError("is not an ONNX policy that can run") from None
        expected, bound = np.array(self.labels.test_outputs), np.array(self.labels.bound)
        slack = TEST_TOLERANCE * bound
        if found.shape != expected.shape or not (np.abs(found - expected) <= slack).all():
            raise InputError("fails its own test vectors: its weights or its scaling were changed")
        if (np.abs(found) > bound + slack).any():
            raise InputError("gives more than the bound that it states")

    def residual(self, observation: Array) -> Array:
        """(T, inputs) -> (T, n); zero where a NaN in the observation spoils it.

        Measured inputs that are left out count as zero.
        """
        output = self._run("residual", observation)
        return np.where(np.isfinite(output), output, 0.0)

    def features(self, observation: Array) -> Array:
        """(T, inputs) -> (T, 256): the input of the last layer."""
        return self._run("features", observation)

    def _run(self, output: str, observation: Array) -> Array:
        if (missing := self._width - observation.shape[1]) > 0:
            observation = np.hstack([observation, np.zeros((len(observation), missing))])
        inputs = {"observation": np.asarray(observation, np.float32)}
        return self.session.run([output], inputs)[0].astype(float)


class Policy(Network[Labels]):
    """A residual for each of `joints`, in `purpose.unit`."""

    def __init__(self, content: bytes, joints: tuple[str, ...]) -> None:
        super().__init__(content, lambda entries: read_labels(entries, joints))
        self.purpose = self.labels.purpose

    @property
    def silent(self) -> bool:
        return not np.any(self.labels.test_outputs)

    def torque(self, observation: Array) -> Array:
        """The residual if it is a torque. A position offset says nothing about effort."""
        return self.residual(observation) * (self.purpose.unit == "N m")
