"""Turn a depth image of a box on a floor into distances. Needs the `motion` extra."""

import numpy as np

from armtrim_motion import DistanceMap

intrinsics = np.array([[120, 0, 79.5], [0, 120, 59.5], [0, 0, 1]])
# The camera looks straight down from a height of 1.2 m.
camera_to_world = np.diag([1.0, -1.0, -1.0, 1.0])
camera_to_world[2, 3] = 1.2
depth_m = np.full((120, 160), 1.2)
depth_m[45:75, 65:95] = 0.9  # This is the top of a box that is 0.3 m high.

world = DistanceMap((-0.6, -0.5, -0.1), (0.6, 0.5, 0.8), 0.02)
world.add_depth(depth_m, intrinsics, camera_to_world)
over_box, over_floor = world.distance([[0.0, 0.0, 0.5], [0.45, 0.0, 0.1]])
print(f"Over the box: {over_box:.3f} m. Over the floor: {over_floor:.3f} m")
