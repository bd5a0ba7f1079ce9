"""One version of a model, and whether it suits an arm."""

from dataclasses import dataclass
from typing import Literal

from armtrim._arrays import Array
from armtrim._errors import located
from armtrim._model.labels import SPACING_TOLERANCE_M, spacing_of
from armtrim._model.physics import Physics
from armtrim._model.policy import Policy
from armtrim._robot.robot import Robot

Arm = Literal["unseen", "recorded", "simulated"]


@dataclass(frozen=True, eq=False)
class Version:
    """Physical parameters, and one policy trained on top of exactly those."""

    joints: tuple[str, ...]
    bodies: tuple[str, ...]  # the joint that carries each row of `physics.inertias`
    spacing_m: Array  # from each of those joints to its parent's: it tells arms apart
    physics: Physics
    policy: Policy
    arm: Arm  # what it learned from; "unseen" is the URDF alone
    made_by: str
    # (n, 2): friction and backlash before any was learned online. None: as in `physics`.
    when_new: Array | None = None


def new_version(robot: Robot, physics: Physics, arm: Arm, made_by: str) -> Version:
    """A version whose policy adds nothing yet."""
    from armtrim._model.actor import silent_actor, to_policy  # onnx is slow to import

    policy = to_policy(silent_actor(robot), robot.joints)
    return Version(robot.joints, _bodies(robot), spacing_of(robot), physics, policy, arm, made_by)


def nominal_version(robot: Robot) -> Version:
    return new_version(robot, Physics.nominal(robot), "unseen", "urdf")


def require_fit(version: Version, robot: Robot, source: object) -> None:
    for kind, stored, described in (
        ("joints", version.joints, robot.joints),
        ("moving and mimic joints", version.bodies, _bodies(robot)),
    ):
        if stored != described:
            theirs = f"{robot._source.name} has {', '.join(described)}"
            raise located(source, None, f"is a model of the {kind} {', '.join(stored)}; {theirs}")
    for body, then, now in zip(version.bodies, version.spacing_m, spacing_of(robot), strict=True):
        if abs(then - now) > SPACING_TOLERANCE_M:
            cause = f"its {body} is {then:.3f} m from the joint before"
            theirs = f"in {robot._source.name}, {now:.3f} m"
            raise located(source, None, f"is a model of another arm: {cause}; {theirs}")
    if misfit := version.policy.purpose.misfit(robot):
        raise located(source, None, f"its policy {misfit}")


def _bodies(robot: Robot) -> tuple[str, ...]:
    return tuple(body.joint for body in robot._bodies)
