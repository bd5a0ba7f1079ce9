"""The animation of `armtrim elastic`: one page that plays a soft body's frames.

The page's script draws in a space that is centred on the body's motion, and in which the diagonal
of the box around that motion is 1 long.
"""

import base64
from collections.abc import Sequence

import numpy as np

from armtrim.arrays import Array
from armtrim_cli.reports.templates import fill
from armtrim_elastic import Frame, Scene
from armtrim_elastic.mesh import generate
from armtrim_elastic.obstacles import Shape

MAX_SHOWN_NODES = 2_000_000  # over all the frames; a longer run is thinned
_GROUND_NODES = 17  # along each side of the patch of ground that is drawn
_OBSTACLE_CELLS = (8, 8, 8)


def animation(scene: Scene, frames: Sequence[Frame]) -> str:
    """Return the HTML page that plays `frames`, and plots their activations."""
    mesh = scene.world.body.mesh
    contact = scene.world.contact
    stride = 1 + len(frames) * len(mesh.surface_nodes) // MAX_SHOWN_NODES
    frames = frames[::stride]
    surface = np.array([frame.positions[mesh.surface_nodes] for frame in frames])
    low = surface.min(axis=(0, 1))
    high = surface.max(axis=(0, 1))
    centre = (low + high) / 2
    diagonal_m = float(np.linalg.norm(high - low))
    activations = np.array([frame.activations for frame in frames])

    offsets = np.array([contact.offsets(frame.time_s) for frame in frames])
    obstacles = []
    for index, obstacle in enumerate(contact.obstacles):
        drawing = _obstacle_drawing(obstacle.shape, centre, diagonal_m)
        drawing["offsets"] = (offsets[:, index] / diagonal_m).round(5).tolist()
        obstacles.append(drawing)

    data = {
        "times": [frame.time_s for frame in frames],
        "extent": ((high - low) / diagonal_m).tolist(),
        "nodes": _packed((surface - centre) / diagonal_m),
        "triangles": np.searchsorted(mesh.surface_nodes, mesh.triangles).tolist(),
        "tints": _packed(activations @ scene.muscles.weights[:, mesh.owners]),
        "activations": _packed(activations),
        "segments": scene.segments,
        "obstacles": obstacles,
    }
    source = f"Simulated: {len(mesh.elements)} elements, {len(scene.segments)} muscle segments."
    if any(_is_ground(obstacle.shape) for obstacle in contact.obstacles):
        source += f" The ground's squares are {1e3 * _tile_m(diagonal_m):g} mm wide."
    source += " Drag to turn, scroll to zoom."
    return fill("animation.html", scene.name, source, data=data)


def _packed(values: Array) -> str:
    """Return numbers from -1 to 1 as 16-bit integers, in Base64."""
    integers = np.round(32767 * values).astype("<i2")
    return base64.b64encode(integers.tobytes()).decode()


def _is_ground(shape: Shape) -> bool:
    return bool(np.isinf(shape.half).any())


def _tile_m(diagonal_m: float) -> float:
    """Return the width of the ground's squares: a twelfth of the view, to one digit."""
    return float(f"{diagonal_m / 12:.0e}")


def _obstacle_drawing(shape: Shape, centre: Array, diagonal_m: float) -> dict:
    """Return an obstacle's nodes and faces, in the script's space."""
    if _is_ground(shape):
        local_nodes, faces = _ground_mesh(shape, centre, _tile_m(diagonal_m))
    else:
        local_nodes, faces = _solid_mesh(shape)
    nodes = (shape.centre + local_nodes @ shape.axes - centre) / diagonal_m
    return {"ground": _is_ground(shape), "nodes": nodes.round(5).tolist(), "faces": faces.tolist()}


def _ground_mesh(shape: Shape, centre: Array, tile_m: float) -> tuple[Array, np.ndarray]:
    """Return the nodes and squares of a patch of ground under `centre`, in the shape's frame."""
    side = _GROUND_NODES
    middle_tile = np.round(shape.local(centre)[:2] / tile_m)
    tiles = np.indices((side, side)).reshape(2, -1).T - side // 2 + middle_tile
    nodes = np.column_stack([tiles * tile_m, np.zeros(len(tiles))])
    first_corners = np.arange(side * side).reshape(side, side)[:-1, :-1]
    squares = first_corners.reshape(-1, 1) + np.array([0, side, side + 1, 1])
    return nodes, squares


def _solid_mesh(shape: Shape) -> tuple[Array, np.ndarray]:
    """Return the surface nodes and triangles of a box, sphere or capsule, in its own frame."""
    if shape.radius:
        mesh = generate("ellipsoid", [2 * shape.radius] * 3, _OBSTACLE_CELLS)
        nodes = mesh.nodes[mesh.surface_nodes]
        # Pulling a sphere's halves apart makes it a capsule.
        nodes = nodes + np.sign(nodes.round(12)) * shape.half
    else:
        mesh = generate("box", 2 * shape.half, _OBSTACLE_CELLS)
        nodes = mesh.nodes[mesh.surface_nodes]
    return nodes, np.searchsorted(mesh.surface_nodes, mesh.triangles)
