"""The schema of a robot profile: what a URDF does not say about an arm and its driver."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


def _refuse_booleans(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


Number = Annotated[float, BeforeValidator(_refuse_booleans)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Command(Section):
    kind: Literal["effort"]
    topic: str = Field(pattern=r"^/?[A-Za-z_][A-Za-z0-9_]*(/[A-Za-z_][A-Za-z0-9_]*)*$")
    robot_adds_gravity: bool


class Effort(Section):
    scale: Number | tuple[Number, ...]
    includes_gravity: bool


class Limits(Section):
    torque: tuple[Positive, ...]
    torque_rate: tuple[Positive, ...] | None = None
    velocity: tuple[Positive, ...] | None = None


class Safety(Section):
    on_fault: Literal["hold"]
    allow_effort: bool = False
    max_error_rad: Positive = 0.3
    state_timeout_s: Positive = 0.1


class Gains(Section):
    kp: tuple[Positive, ...]
    kd: tuple[NonNegative, ...]
    ki: tuple[NonNegative, ...]


class Profile(Section):
    """Only `urdf` is needed to study an arm; `DRIVE_KEYS` are needed to move it."""

    format: Literal[1] = 1
    urdf: str
    xacro_args: dict[str, str | bool | int | float] = {}
    joints: tuple[str, ...] | None = Field(default=None, min_length=1)
    locked: dict[str, Number] = {}
    coupling: dict[str, dict[str, Number]] = {}  # a joint's motor also turns with these joints
    gravity: tuple[Number, Number, Number] = (0.0, 0.0, -9.81)
    home: tuple[Number, ...] | None = None
    simulation_only: bool = False
    rate_hz: Annotated[Number, Field(ge=20, le=2000)] | None = None
    command: Command | None = None
    effort: Effort | None = None
    limits: Limits | None = None
    safety: Safety | None = None
    gains: Gains | None = None


DRIVE_KEYS = ("joints", "rate_hz", "command", "effort", "limits", "safety", "gains")
PER_JOINT_KEYS = (
    ("home",),
    ("effort", "scale"),
    ("limits", "torque"),
    ("limits", "torque_rate"),
    ("limits", "velocity"),
    ("gains", "kp"),
    ("gains", "kd"),
    ("gains", "ki"),
)
