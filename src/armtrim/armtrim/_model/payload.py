"""What the tool carries beyond the link inertias: m, then m c in the frame of the last joint.

The mass is negative when the links were identified with a load that has since gone.
"""

import numpy as np

from armtrim._arrays import Array, frozen
from armtrim._robot.robot import Robot
from armtrim._robot.tree import WORLD

PAYLOAD_TERMS = ("mass_kg", "moment_x_kgm", "moment_y_kgm", "moment_z_kgm")
NO_PAYLOAD = frozen(np.zeros(len(PAYLOAD_TERMS)))
MAX_LEVER_M = 0.5
_INERTIA_ORDER = ([0, 0, 1, 0, 1, 2], [0, 1, 1, 2, 2, 2])


def carrier(robot: Robot) -> int:
    """The body that holds the tool: the one behind most turning joints. Fingers do not count."""
    depth = {WORLD: 0.0}
    for index, body in enumerate(robot._bodies):
        depth[index] = depth[body.parent] + (body.joint in robot.joints and not body.prismatic)
    # Where nothing turns after it, a sliding joint is an axis of the arm only if it has no twin.
    parents = [body.parent for body in robot._bodies]
    return max(range(len(parents)), key=lambda k: (depth[k], parents.count(parents[k]) == 1, k))


def centre_m(payload: Array) -> Array:
    """(3,). It shrinks to zero with the mass, where m c alone says little."""
    mass, moment = payload[0], payload[1:]
    return moment * mass / max(mass**2, moment @ moment / MAX_LEVER_M**2, 1e-18)


def with_payload(robot: Robot, inertias: Array, payload: Array) -> Array:
    """(bodies, 10), with the payload as a point mass."""
    moment, centre = payload[1:], centre_m(payload)
    turning = moment @ centre * np.eye(3) - np.outer(moment, centre)
    loaded = np.array(inertias, dtype=float)
    loaded[carrier(robot)] += np.concatenate([payload, turning[_INERTIA_ORDER]])
    return loaded
