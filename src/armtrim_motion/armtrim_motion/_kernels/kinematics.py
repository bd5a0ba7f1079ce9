"""Forward kinematics of a tree with mimic joints, and its transpose."""

from armtrim_motion._kernels.algebra import composed, cross, sine_and_cosine
from armtrim_motion._kernels.compiling import inner
from armtrim_motion._kernels.lanes import dot, get, join, put, split
from armtrim_motion._kernels.tables import Table


@inner
def place(bodies: Table, joints: Table) -> None:
    """From each joint's `q`: each body's `frame`, and the `screw` along which it moves."""
    for index in range(1, len(bodies)):
        body = bodies[index]
        position = get(joints[body.driver].q) * body.ratio + body.offset
        x, y, z, origin = split(composed(get(bodies[body.parent].frame), get(body.placement)))
        if body.prismatic:
            put(body.frame, join((x, y, z, origin + z * position)))
            put(body.screw, join((0.0, 0.0, 0.0, z)))
        else:
            s, c = sine_and_cosine(position)
            put(body.frame, join((x * c + y * s, y * c - x * s, z, origin)))
            put(body.screw, join((z, cross(origin, z))))


@inner
def pull_back(bodies: Table, joints: Table) -> None:
    """Adds to `by_q` the gradient that each body's `push` stands for, and clears the pushes."""
    for index in range(len(bodies) - 1, 0, -1):
        body = bodies[index]
        joint, parent, push = joints[body.driver], bodies[body.parent], get(body.push)
        put(joint.by_q, get(joint.by_q) + dot(get(body.screw), push) * body.ratio)
        put(parent.push, get(parent.push) + push)
        put(body.push, 0.0)
    put(bodies[0].push, 0.0)
