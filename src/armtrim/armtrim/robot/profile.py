"""The schema of a robot profile: what a URDF does not say about an arm and its driver."""

import math
import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field


def _refuse_booleans(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _refuse_empty(value: object) -> object:
    if value == []:
        raise ValueError("has too few values")
    return value


def _require_ros_name(name: str) -> str:
    if not re.fullmatch(r"/?[A-Za-z_][A-Za-z0-9_]*(/[A-Za-z_][A-Za-z0-9_]*)*", name):
        raise ValueError("is not a valid ROS topic name")
    return name


STATIC_OFFSET_RAD = 0.1  # of a profile that states no offset

Number = Annotated[float, BeforeValidator(_refuse_booleans)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Fraction = Annotated[Number, Field(ge=0, le=1)]
Vector = tuple[Number, Number, Number]
# A stiffness, where .inf means rigid.
Spring = Annotated[float, Field(ge=0, allow_inf_nan=True), BeforeValidator(_refuse_booleans)]
RosName = Annotated[str, AfterValidator(_require_ros_name)]
OneOrMoreNames = Annotated[RosName | tuple[RosName, ...], BeforeValidator(_refuse_empty)]


class Section(BaseModel):
    """The base of the YAML schemas. It is immutable, and refuses unknown keys, NaN and inf."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Command(Section):
    """The command mode: what armtrim sends to which controller, and what the robot adds to it."""

    kind: Literal["trajectory", "position", "velocity", "effort"]
    topic: RosName  # <controller>/commands or <controller>/joint_trajectory
    interface: Literal["position", "effort"] | None = None  # what a trajectory controller commands
    replaces: tuple[RosName, ...] = ()  # controllers that give way to it while armtrim is enabled
    robot_adds_gravity: bool | None = None
    robot_adds_coulomb: Fraction | tuple[Fraction, ...] | None = None
    robot_adds_viscous: Fraction | tuple[Fraction, ...] | None = None
    robot_stops_itself: bool = False  # whether it brakes and holds once no controller is active
    stiffness: tuple[Positive, ...] | None = None  # of position servos, until it is identified

    @property
    def hardware_interface(self) -> str:
        """The command interface that reaches the hardware: effort, position or velocity."""
        return self.interface if self.kind == "trajectory" and self.interface else self.kind


class Topics(Section):
    """The names under which the driver publishes and serves."""

    states: RosName = "joint_states"
    description: RosName | None = None  # on hardware, its URDF replaces the file's
    speed_scaling: RosName | None = None  # std_msgs/Float64
    full_speed: Positive = 1.0  # the value there that means no scaling
    running: RosName | None = None  # std_msgs/Bool: false while the robot ignores commands
    controller_manager: RosName = "controller_manager"


class Effort(Section):
    """What the driver means by `JointState.effort`."""

    scale: Number | tuple[Number, ...]  # N m for each unit of effort
    includes_gravity: bool
    link_side: bool = False  # measured beyond the gears, whose friction it never shows


class Limits(Section):
    """The limits on commands. Each list has one value for each joint."""

    torque: tuple[Positive, ...]
    torque_rate: tuple[Positive, ...] | None = None
    velocity: tuple[Positive, ...] | None = None
    acceleration: tuple[Positive, ...] | None = None
    jerk: tuple[Positive, ...] | None = None
    deceleration: tuple[Positive, ...] | None = None  # when braking
    offset_rad: Positive = 0.4  # the most that a position command may differ from the reference
    static_offset_rad: Positive | None = None  # the most of it which is not for the servos' lag

    @property
    def max_static_offset_rad(self) -> float:
        """The bound on the offset at rest, on a policy's residual, and on the bias on enabling."""
        if self.static_offset_rad is not None:
            return min(self.static_offset_rad, self.offset_rad)
        return self.offset_rad if "offset_rad" in self.model_fields_set else STATIC_OFFSET_RAD


class Safety(Section):
    """What counts as a fault, and what happens to the arm after one."""

    on_fault: Literal["hold", "hand_back"]
    # The trajectory controller to hand the arm back to, or candidates for it, in order.
    stock_controller: OneOrMoreNames | None = None
    stock_interface: Literal["position", "effort"] | None = None
    on_collision: Literal["warn", "hold"] = "warn"
    allow_effort: bool = False
    allow_velocity: bool = False
    max_error_rad: Positive = 0.3
    deadband_rad: Positive = 0.03  # the largest motion that backlash and stiction may swallow
    state_timeout_s: Positive = 0.1


class Gains(Section):
    """The gains of the PID feedback, with one value for each joint."""

    kp: tuple[Positive, ...]
    kd: tuple[NonNegative, ...]
    ki: tuple[NonNegative, ...]


class Force(Section):
    """The tool, the force sensor and the limits for force control."""

    tool: str  # a link
    tip_m: Vector = (0.0, 0.0, 0.0)  # in that link's frame
    sensor_topic: RosName | None = None  # geometry_msgs/WrenchStamped; without: joint torques
    sensor_link: str | None = None  # the frame that it reports in, if not the tool's
    sensed_mass_kg: NonNegative = 0.0  # beyond the sensor, unless its driver takes that out
    sensed_centre_m: Vector = (0.0, 0.0, 0.0)
    sensor_timeout_s: Annotated[Positive, Field(le=0.2)] = 0.05
    target_timeout_s: Positive = 0.5  # a target from a topic expires unless it is repeated
    stiffness: tuple[Spring, Spring, Spring, Spring, Spring, Spring] = (math.inf,) * 6
    max_force_n: Positive = 50.0
    max_moment_nm: Positive = 10.0
    max_speed_m_s: Annotated[Positive, Field(le=0.25)] = 0.1
    approach_m_s: Annotated[Positive, Field(le=0.05)] = 0.01
    max_travel_m: Positive = 0.05
    max_turn_rad: Positive = 0.3
    max_step_m: Positive = 0.25
    policy: str | None = None  # an ONNX file, relative to the profile


class Profile(Section):
    """A whole profile file.

    Only `urdf` is needed to study an arm. `Robot.drive` checks what moving it needs.
    """

    format: Literal[1] = 1
    urdf: str
    xacro_args: dict[str, str | bool | int | float] = {}
    # A file names joints and links without these two. A `Robot`'s profile has the full names.
    prefix: str = ""
    suffix: str = ""  # of joints only
    joints: tuple[str, ...] | None = Field(default=None, min_length=1)
    locked: dict[str, Number] = {}
    coupling: dict[str, dict[str, Number]] = {}  # a joint's motor also turns with these joints
    gravity: tuple[Number, Number, Number] = (0.0, 0.0, -9.81)
    home: tuple[Number, ...] | None = None
    simulation_only: bool = False
    simulator: Literal["reference", "ur", "franka", "kinova", "dynamixel", "feetech"] = "reference"
    topics: Topics = Topics()
    rate_hz: Annotated[Number, Field(ge=20, le=2000)] | None = None
    command: Command | None = None
    effort: Effort | None = None
    limits: Limits | None = None
    safety: Safety | None = None
    gains: Gains | None = None
    force: Force | None = None


# The keys whose lists have one value for each joint.
PER_JOINT_KEYS = (
    ("home",),
    ("command", "robot_adds_coulomb"),
    ("command", "robot_adds_viscous"),
    ("command", "stiffness"),
    ("effort", "scale"),
    ("limits", "acceleration"),
    ("limits", "deceleration"),
    ("limits", "jerk"),
    ("limits", "torque"),
    ("limits", "torque_rate"),
    ("limits", "velocity"),
    ("gains", "kp"),
    ("gains", "kd"),
    ("gains", "ki"),
)
