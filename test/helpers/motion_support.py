"""An arm of spheres, and a judge of motions that uses Pinocchio and coal, and none of armtrim."""

import coal
import numpy as np
import pinocchio as pin

from support import ROOT

# The built-in UR5e's links, as a few spheres each: x, y, z and radius.
_SPHERES = {
    "base_link": [(0, 0, 0.05, 0.07)],
    "upper_arm": [(-x, 0, 0.138, 0.06) for x in (0.1, 0.2, 0.3, 0.425)],
    "forearm": [(-x, 0, 0.007, 0.045) for x in (0.12, 0.21, 0.3, 0.39)],
    "wrist_2": [(0, 0, 0, 0.045)],
    "tool0": [(0, 0, 0, 0.04), (0, 0, 0.07, 0.03)],
}
LEFT, RIGHT = ([pan, -1.0, 1.5, -2.07, -1.57, 0.0] for pan in (-0.9, 0.9))
WALL = {"sides_m": (0.5, 0.04, 0.5), "pose": (0.65, 0.0, 0.2)}  # between those two


def write_sphere_arm(folder):
    from lxml import etree

    root = etree.parse(ROOT / "urdf" / "ur5e.urdf")
    etree.strip_elements(root, "collision")
    for name, spheres in _SPHERES.items():
        for x, y, z, radius in spheres:
            shape = f'<origin xyz="{x} {y} {z}"/><geometry><sphere radius="{radius}"/></geometry>'
            root.find(f"link[@name='{name}']").append(etree.XML(f"<collision>{shape}</collision>"))
    root.write(folder / "spheres.urdf")
    return folder / "spheres.urdf"


def write_without_shapes(folder, name):
    from lxml import etree

    root = etree.parse(ROOT / "urdf" / f"{name}.urdf")
    etree.strip_elements(root, "collision")
    root.write(folder / "bare.urdf")
    return folder / "bare.urdf"


class Judge:
    """Links collide unless fewer than three joints lie between them."""

    def __init__(self, urdf, payload_kg=0.0, boxes=(), own_links=True):
        self.model = model = pin.buildModelFromUrdf(str(urdf))
        tool = model.frames[model.getFrameId("tool0", pin.BODY)]
        point = pin.Inertia(payload_kg, np.zeros(3), np.zeros((3, 3)))
        model.appendBodyToJoint(tool.parentJoint, point, tool.placement)
        self.data = model.createData()
        self.shapes = shapes = pin.buildGeomFromUrdf(model, str(urdf), pin.COLLISION)
        joints = [shape.parentJoint for shape in shapes.geometryObjects]
        pairs = [(i, j) for i, a in enumerate(joints) for j, b in enumerate(joints) if b - a > 2]
        if not own_links:
            pairs = []
        for box in boxes:
            place, solid = pin.SE3(np.eye(3), np.array(box["pose"])), coal.Box(*box["sides_m"])
            added = shapes.addGeometryObject(pin.GeometryObject("box", 0, place, solid))
            pairs += [(i, added) for i, joint in enumerate(joints) if joint]
        for pair in pairs:
            shapes.addCollisionPair(pin.CollisionPair(*pair))
        self.found = pin.GeometryData(shapes)

    def clearance(self, positions):
        def least(q):
            nearest = pin.computeDistances(self.model, self.data, self.shapes, self.found, q)
            return self.found.distanceResults[nearest].min_distance

        return min(map(least, np.array(positions, float)))

    def pose(self, q, link="tool0"):
        pin.framesForwardKinematics(self.model, self.data, np.array(q, float))
        return self.data.oMf[self.model.getFrameId(link, pin.BODY)].homogeneous

    def peaks(self, positions, step_s=0.005):
        """Speed, acceleration, jerk and torque as shares of their limits, from positions alone."""
        model, q = self.model, positions[1:-1]
        v = (positions[2:] - positions[:-2]) / (2 * step_s)
        a, jerk = (np.diff(positions, order, axis=0) / step_s**order for order in (2, 3))
        torque = np.array([pin.rnea(model, self.data, *row) for row in zip(q, v, a, strict=True)])
        shares = (v / model.velocityLimit, a / 15, jerk / 500, torque / model.effortLimit)
        return np.array([np.abs(share).max() for share in shares])

    def approve(self, positions, at_rest=True):
        held = np.vstack([positions[[0] * 2 * at_rest], positions, positions[[-1, -1]]])
        assert (self.peaks(held) <= 1.002).all()
        assert (self.model.lowerPositionLimit <= positions).all()
        assert (positions <= self.model.upperPositionLimit).all()
        assert self.clearance(positions) >= 0


def write_wall(folder):
    (folder / "scene.yaml").write_text(
        "world:\n  collision_objects:\n    - id: wall\n"
        f"      primitives: [{{type: box, dimensions: {list(WALL['sides_m'])}}}]\n"
        f"      primitive_poses: [{{position: {list(WALL['pose'])}, orientation: [0, 0, 0, 1]}}]\n"
    )
    return folder / "scene.yaml"
