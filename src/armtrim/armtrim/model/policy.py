"""The residual policy: what it observes, what its file says about it, and how it is run.

Training, the control loop, the online learners and `armtrim predict` all build their observations
here, so they cannot disagree.
"""

import json
from collections.abc import Callable, Sequence
from typing import Annotated, Generic, Literal, Protocol, TypeVar

import numpy as np
import onnxruntime
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from armtrim.arrays import Array
from armtrim.errors import InputError
from armtrim.model.context import DEFLECTIONS, TAPS_S, VELOCITIES, context_of
from armtrim.model.dynamics import torque_scale
from armtrim.model.friction import PRESLIDING_WIDTHS_RAD
from armtrim.robot.robot import Robot
from armtrim.robot.tree import WORLD
from armtrim.signals import Motion

# An observation starts with these parts. Each has one column for each joint.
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
PAYLOAD = "payload_kg"  # This one column follows them.
# Then comes the context, with one column for each joint in each part. A policy of the first format
# does not see it. `a[t]` is the mean acceleration between now and t seconds from now, less `a`.
SPEEDS_RAD_S = (0.01, 0.15, 0.6)
SPEED_PARTS = tuple(f"tanh(v / {speed:g})" for speed in SPEEDS_RAD_S)
DIRECTION_PARTS = tuple(f"tanh(v[{tap_s:g}] / 0.005)" for tap_s in TAPS_S)
ACCELERATION_PARTS = tuple(f"a[{tap_s:g}]" for tap_s in TAPS_S)
PRESLIDING_PARTS = tuple(f"presliding[{width_rad:g}]" for width_rad in PRESLIDING_WIDTHS_RAD)
CONTEXT = (
    "q",
    "abs(model_torque)",
    "tanh(a / 0.06)",
    "settled",  # It rises from -1 to 1 over the first 20 mrad after a reversal.
    *SPEED_PARTS,
    *DIRECTION_PARTS,
    *ACCELERATION_PARTS,
    *PRESLIDING_PARTS,
)
# Last come the signals that each kind of policy measures. Zeros there give its feedforward part.
KINDS: dict[str, tuple[str, ...]] = {
    "feedforward": (),
    "reactive": ("error", "error_rate"),
}
LEAD_S = 0.02  # how far ahead the policy sees a reversal

PLAIN_FORMAT = "1"  # a network alone, without the context
POLICY_FORMAT = "2"
SPACING_TOLERANCE_M = 0.01  # A calibrated URDF is still the same arm.
GAIN_TOLERANCE = 0.1
TEST_TOLERANCE = 1e-3  # as a fraction of the bound

# These two are fractions of the torque limit.
RESIDUAL_BOUND = 0.15  # about twice a geared joint's Coulomb friction
RESIDUAL_LIMIT = 0.3  # On the bare URDF a policy must also supply viscous friction and the rotors.
VELOCITY_RESIDUAL_RAD = 0.02  # the error that a residual of velocity can cause, at the most

Unit = Literal["N m", "rad", "rad/s"]
Positive = Annotated[float, Field(gt=0)]


def observe(
    motion: Motion, model_torque: Array, payload_kg: ArrayLike = 0.0, context: Array | None = None
) -> Array:
    """Return the feedforward observation, (T, columns).

    It holds no tracking error, so by itself it adds no feedback gain.

    Args:
        motion: The reference.
        model_torque: The torque that the physical model gives for it, (T, n).
        payload_kg: The estimated mass beyond the version's links, as one number or (T,).
        context: The motion's past and future. By default they are read from the motion itself.
    """
    if context is None:
        context = context_of(motion)
    velocity = motion.velocity
    direction = np.tanh(velocity / 0.002)
    around = context[VELOCITIES]
    deflections = context[DEFLECTIONS]
    parts = (
        np.sin(motion.position),
        np.cos(motion.position),
        velocity,
        motion.acceleration,
        direction,
        np.tanh(velocity / 0.04),
        np.tanh((velocity + LEAD_S * motion.acceleration) / 0.002),
        model_torque,
        np.broadcast_to(payload_kg, len(velocity))[:, None],
        motion.position,
        np.abs(model_torque),
        np.tanh(motion.acceleration / 0.06),
        deflections[2] * direction,
        *(np.tanh(velocity / speed) for speed in SPEEDS_RAD_S),
        *np.tanh(around / 0.005),
        *((around - velocity) / TAPS_S[:, None, None] - motion.acceleration),
        *deflections,
    )
    return np.concatenate(parts, axis=-1, dtype=np.float32)


def layout(kind: str, joints: int, context: bool = True) -> dict[str, int]:
    """Return the width of each part of an observation, in order."""
    return {
        **dict.fromkeys(PER_JOINT, joints),
        PAYLOAD: 1,
        **dict.fromkeys(CONTEXT if context else (), joints),
        **dict.fromkeys(KINDS[kind], joints),
    }


def columns(kind: str, joints: int, context: bool = True) -> dict[str, np.ndarray]:
    """Return the column indices of each part of an observation."""
    indices = {}
    start = 0
    for name, size in layout(kind, joints, context).items():
        indices[name] = np.arange(start, start + size)
        start += size
    return indices


def width(kind: str, joints: int, context: bool = True) -> int:
    """Return the number of columns in an observation."""
    return sum(layout(kind, joints, context).values())


def context_columns(joints: int) -> slice:
    """Return the columns of an observation that a policy of the first format does not see."""
    return slice(width("feedforward", joints, context=False), width("feedforward", joints))


def unit_of(robot: Robot) -> Unit:
    """Return the unit of the residual that this robot's controller adds to its command."""
    command = robot.profile.command
    if command is None or command.hardware_interface == "effort":
        return "N m"
    return "rad" if command.hardware_interface == "position" else "rad/s"


def residual_bound(robot: Robot) -> Array:
    """Return the bound in N m, (n,), of a policy that is trained on top of an identified model."""
    return RESIDUAL_BOUND * torque_scale(robot)


def residual_limit(robot: Robot) -> Array:
    """Return the most that any policy may add to the command, (n,), in `unit_of(robot)`."""
    if unit_of(robot) == "rad" and robot.profile.limits:
        return np.full(len(robot.joints), robot.profile.limits.max_static_offset_rad)
    if unit_of(robot) == "rad/s" and robot.profile.gains:
        return VELOCITY_RESIDUAL_RAD * np.maximum(robot.profile.gains.kp, 1e-6)
    return RESIDUAL_LIMIT * torque_scale(robot)


def learned_bound(robot: Robot) -> Array:
    """Return the bound of a policy on top of an identified model, (n,), in `unit_of(robot)`."""
    return residual_bound(robot) if unit_of(robot) == "N m" else residual_limit(robot) / 2


def spacing_of(robot: Robot) -> Array:
    """Return the distance from each body's joint to its parent's, which tells arms apart.

    It is zero for a joint on the base, because where the arm is mounted does not matter.
    """
    spacing_m = np.zeros(len(robot.bodies))
    for index, body in enumerate(robot.bodies):
        if body.parent != WORLD:
            spacing_m[index] = np.linalg.norm(body.placement[:3, 3])
    return spacing_m


def fingerprint(robot: Robot) -> dict[str, float]:
    """Return `spacing_of` by joint name, as a policy file stores it."""
    joints = [body.joint for body in robot.bodies]
    return dict(zip(joints, spacing_of(robot).round(4).tolist(), strict=True))


class Purpose(BaseModel):
    """What a policy is for. It stays the same when the weights change.

    Attributes:
        kind: One of `KINDS`.
        unit: The unit of the output, which is a torque or an offset to a position or a velocity.
        rate_hz: The control rate at which it was trained, or None if it was not trained at one.
        fingerprint: The geometry of the arm.
        gains: The kp and then the kd against which a reactive policy was checked.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    kind: str
    unit: Unit
    rate_hz: Positive | None
    fingerprint: dict[str, float]
    gains: tuple[float, ...] = ()

    @staticmethod
    def untrained(robot: Robot) -> "Purpose":
        """Return the purpose of a feedforward torque policy that suits any control rate."""
        return Purpose(kind="feedforward", unit="N m", rate_hz=None, fingerprint=fingerprint(robot))

    @staticmethod
    def trained(robot: Robot, kind: str) -> "Purpose":
        """Return the purpose of a policy that was trained with this robot's controller."""
        return Purpose(
            kind=kind,
            unit=unit_of(robot),
            rate_hz=robot.profile.rate_hz,
            fingerprint=fingerprint(robot),
            gains=_feedback_gains(robot) if KINDS[kind] else (),
        )

    def misfit(self, robot: Robot) -> str | None:
        """Return why the policy does not suit `robot`, or None if it does.

        A bare URDF states no rate, interface or gains, so only its geometry is compared.
        """
        profile = robot.profile
        name = robot.source.name
        for joint, actual_m in fingerprint(robot).items():
            stored_m = self.fingerprint.get(joint, np.inf)
            if not abs(stored_m - actual_m) <= SPACING_TOLERANCE_M:
                place = f"its {joint} is {stored_m:.3f} m from the joint before"
                return f"is for another arm: {place}; in {name}, {actual_m:.3f} m"
        if self.rate_hz and profile.rate_hz and self.rate_hz != profile.rate_hz:
            rates = f"{self.rate_hz:g} Hz, and {name} runs at {profile.rate_hz:g} Hz"
            return f"was trained at {rates}; identify again, then train"
        if self.unit != "N m" and profile.command and unit_of(robot) != self.unit:
            offsets = "position offsets" if self.unit == "rad" else "velocity offsets"
            return f"gives {offsets}, and {name} sends {profile.command.hardware_interface}"
        gains = _feedback_gains(robot)
        if self.gains and gains and not _similar_gains(self.gains, gains):
            return f"reacts to errors, and was checked under other gains than {name}'s"
        return None


def _feedback_gains(robot: Robot) -> tuple[float, ...]:
    gains = robot.profile.gains
    return (*gains.kp, *gains.kd) if gains and unit_of(robot) == "N m" else ()


def _similar_gains(stored: tuple[float, ...], actual: tuple[float, ...]) -> bool:
    return len(stored) == len(actual) and np.allclose(actual, stored, rtol=GAIN_TOLERANCE)


class Labels(Purpose):
    """The metadata of a policy file. Each field is one ONNX metadata entry, as JSON."""

    joints: tuple[str, ...]
    layout: dict[str, int]
    bound: tuple[Positive, ...]
    test_inputs: list[list[float]] = Field(min_length=1)
    test_outputs: list[list[float]]

    def entries(self) -> dict[str, str]:
        """Return the ONNX metadata entries."""
        entries = {name: json.dumps(value) for name, value in self.model_dump().items()}
        return {"format": POLICY_FORMAT if self.sees_context else PLAIN_FORMAT, **entries}

    @property
    def sees_context(self) -> bool:
        """Whether the policy's input holds the `CONTEXT`."""
        return CONTEXT[0] in self.layout

    @property
    def purpose(self) -> Purpose:
        """The labels that do not change with the weights."""
        return Purpose(**{name: getattr(self, name) for name in Purpose.model_fields})


def read_labels(entries: dict[str, str], joints: tuple[str, ...]) -> Labels:
    """Parse ONNX metadata, and raise `InputError` unless it describes a policy for `joints`."""
    labels = _parse_labels(entries)
    if labels.joints != joints:
        names = f"{json.dumps(labels.joints)}, not {json.dumps(joints)}"
        raise InputError(f"is a policy for other joints, or another order: {names}")
    if labels.kind not in KINDS:
        raise InputError(f"is of the kind '{labels.kind}'; this release runs {', '.join(KINDS)}")
    expected = layout(labels.kind, len(joints), context=entries["format"] == POLICY_FORMAT)
    if list(labels.layout.items()) != list(expected.items()):
        raise InputError("observes other inputs than this release gives it; train it again")
    inputs = sum(expected.values())
    if (
        len(labels.bound) != len(joints)
        or len(labels.test_inputs) != len(labels.test_outputs)
        or any(len(row) != inputs for row in labels.test_inputs)
        or any(len(row) != len(joints) for row in labels.test_outputs)
    ):
        raise InputError("has a bound or test vectors of the wrong size")
    return labels


def _parse_labels(entries: dict[str, str]) -> Labels:
    found = entries.get("format")
    if found is None:
        raise InputError("is not one of armtrim's policies: its metadata has no 'format'")
    if found not in (PLAIN_FORMAT, POLICY_FORMAT):
        formats = f"format {found:.20}; this release reads up to format {POLICY_FORMAT}"
        raise InputError(f"has policy {formats}")
    names = [name for name in Labels.model_fields if name in entries]
    try:
        return Labels.model_validate({name: json.loads(entries[name]) for name in names})
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"has a bad label '{first['loc'][0]}': {first['msg']}") from None
    except (ValueError, RecursionError):
        raise InputError("has a label that is not JSON") from None


class Labelled(Protocol):
    """The labels that a `Network` needs in order to test itself."""

    @property
    def bound(self) -> Sequence[float]:
        """The largest magnitude of each output."""

    @property
    def test_inputs(self) -> Sequence[Sequence[float]]:
        """Observations whose outputs are known."""

    @property
    def test_outputs(self) -> Sequence[Sequence[float]]:
        """The output for each of `test_inputs`."""


Label = TypeVar("Label", bound=Labelled)


class Network(Generic[Label]):
    """An ONNX actor that has reproduced its own test vectors.

    Args:
        content: The ONNX file.
        read: Parses and checks the file's metadata.
    """

    def __init__(self, content: bytes, read: Callable[[dict[str, str]], Label]) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.inter_op_num_threads = 1
        options.log_severity_level = 4
        self.content = content
        try:
            self.session = onnxruntime.InferenceSession(
                content, options, ["CPUExecutionProvider"], enable_fallback=False
            )
            self.labels = read(self.session.get_modelmeta().custom_metadata_map)
            inputs = np.array(self.labels.test_inputs)
            self._width = inputs.shape[1]
            outputs = self._run("residual", inputs)
            self._run("features", np.vstack([inputs, inputs]))  # This refuses a fixed batch size.
        except InputError:
            raise
        except Exception:  # onnxruntime's errors have no common base class.
            raise InputError("is not an ONNX policy that can run") from None
        self._check_test_outputs(outputs)

    def residual(self, observation: Array) -> Array:
        """Return the output, (T, n), for observations, (T, inputs).

        Measured inputs that are left out count as zero. An output that a NaN in the observation
        has spoiled is zero.
        """
        output = self._run("residual", self._inputs(observation))
        return np.where(np.isfinite(output), output, 0.0)

    def features(self, observation: Array) -> Array:
        """Return the input of the last layer, (T, hidden), for observations, (T, inputs)."""
        return self._run("features", self._inputs(observation))

    def _inputs(self, observation: Array) -> Array:
        """Return what the graph takes of an observation."""
        missing = self._width - observation.shape[1]
        if missing > 0:
            return np.hstack([observation, np.zeros((len(observation), missing))])
        return observation

    def _run(self, output: str, inputs: Array) -> Array:
        feed = {"observation": np.asarray(inputs, np.float32)}
        return self.session.run([output], feed)[0].astype(float)

    def _check_test_outputs(self, outputs: Array) -> None:
        expected = np.array(self.labels.test_outputs)
        bound = np.array(self.labels.bound)
        tolerance = TEST_TOLERANCE * bound
        if outputs.shape != expected.shape or not (np.abs(outputs - expected) <= tolerance).all():
            raise InputError("fails its own test vectors: its weights or its scaling were changed")
        if (np.abs(outputs) > bound + tolerance).any():
            raise InputError("gives more than the bound that it states")


class Policy(Network[Labels]):
    """A network that gives a residual for each of `joints`, in `purpose.unit`."""

    def __init__(self, content: bytes, joints: tuple[str, ...]) -> None:
        super().__init__(content, lambda entries: read_labels(entries, joints))
        self.purpose = self.labels.purpose
        self._unseen = None if self.labels.sees_context else context_columns(len(joints))

    @property
    def silent(self) -> bool:
        """Whether the policy's output is zero, as it is before any training."""
        return not np.any(self.labels.test_outputs)

    def torque(self, observation: Array) -> Array:
        """Return the residual if it is a torque, and zeros if it is an offset, (T, n)."""
        if self.purpose.unit != "N m":
            return np.zeros((len(observation), len(self.labels.joints)))
        return self.residual(observation)

    def _inputs(self, observation: Array) -> Array:
        if self._unseen is not None:
            observation = np.delete(observation, self._unseen, axis=1)
        return super()._inputs(observation)
