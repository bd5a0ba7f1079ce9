"""The keys of a scene file, with their ranges and their defaults."""

from typing import Annotated, Literal

from pydantic import Field, StrictInt

from armtrim.robot.profile import Number, Section

Coordinate = Annotated[Number, Field(ge=-1e4, le=1e4)]
Vector = tuple[Coordinate, Coordinate, Coordinate]
Length = Annotated[Number, Field(ge=1e-6, le=1e3)]
NonNegative = Annotated[Number, Field(ge=0, le=1e9)]
Cells = Annotated[StrictInt, Field(ge=1, le=10_000)]
Name = Annotated[str, Field(min_length=1, max_length=60)]
Target = Annotated[Number, Field(ge=-1e9, le=1e9)]
ORIGIN = (0.0, 0.0, 0.0)
MAX_SEGMENTS = 300


class BodyKeys(Section):
    """The `body` of a scene: a mesh file or a generated shape, with its material."""

    mesh: str | None = None
    scale: Length = 1.0
    shape: Literal["box", "cylinder", "ellipsoid"] | None = None
    size_m: tuple[Length, Length, Length] | None = None
    cells: tuple[Cells, Cells, Cells] | None = None
    position_m: Vector = ORIGIN
    velocity_m_s: Vector = ORIGIN
    pinned_m: tuple[Vector, Vector] | None = None
    young_pa: Annotated[Number, Field(ge=1, le=1e12)]
    poisson: Annotated[Number, Field(ge=0, le=0.49)] = 0.4
    density_kg_m3: Annotated[Number, Field(ge=1e-3, le=1e6)] = 1000.0
    mass_damping_per_s: NonNegative = 0.0
    stiffness_damping_s: NonNegative = 0.005


class ObstacleKeys(Section):
    """One of a scene's `obstacles`. Its shape decides which of the sizes it needs."""

    shape: Literal["ground", "sphere", "capsule", "box"]
    name: Name | None = None
    position_m: Vector = ORIGIN
    rpy_rad: Vector = ORIGIN
    radius_m: Length | None = None
    length_m: Length | None = None
    size_m: tuple[Length, Length, Length] | None = None
    friction: Annotated[Number, Field(ge=0, le=10)] = 0.5
    path: tuple[tuple[NonNegative, Coordinate, Coordinate, Coordinate], ...] = Field(
        default=((0.0, *ORIGIN),), min_length=1
    )


class MuscleKeys(Section):
    """One of a scene's `muscles`: a fibre along a polyline."""

    name: Name
    path_m: tuple[Vector, ...] = Field(min_length=2)
    segments: Annotated[StrictInt, Field(ge=1, le=MAX_SEGMENTS)] = 1
    reach_m: Length
    shortening: Annotated[Number, Field(gt=0, le=0.6)] = 0.3


class GoalKeys(Section):
    """One of a scene's `goals`."""

    kind: Literal[
        "centre_of_mass_position",
        "centre_of_mass_velocity",
        "point_position",
        "point_velocity",
        "angular_momentum",
        "moment_of_inertia",
        "elastic_energy",
        "base_area",
    ]
    point_m: Vector | None = None
    target: Target | tuple[Target | None, Target | None, Target | None]
    within: Annotated[Number, Field(ge=1e-12)]
    during_s: tuple[NonNegative, NonNegative] = (0.0, 1e9)
    ramp_s: NonNegative = 0.0


class ControlKeys(Section):
    """The `control` of a scene: the penalties on the drives, and the limit of the search."""

    effort: Annotated[Number, Field(ge=1e-9, le=1e9)] = 0.1
    rate: NonNegative = 1.0
    iterations: Annotated[StrictInt, Field(ge=1, le=1000)] = 10


class SceneKeys(Section):
    """A whole scene file."""

    format: Literal[1] = 1
    duration_s: Annotated[Number, Field(gt=0, le=1e6)]
    step_s: Annotated[Number, Field(ge=1e-6, le=100)] = 0.025
    gravity: Vector = (0.0, 0.0, -9.81)
    contact_gap_m: Length = 1e-3
    body: BodyKeys
    obstacles: tuple[ObstacleKeys, ...] = Field(default=(), max_length=32)
    muscles: tuple[MuscleKeys, ...] = ()
    goals: tuple[GoalKeys, ...] = Field(default=(), max_length=100)
    control: ControlKeys = ControlKeys()
