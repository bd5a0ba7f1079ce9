"""A soft body's frames as one page that plays them. It loads nothing."""

import base64
from collections.abc import Sequence

import numpy as np

from armtrim.arrays import Array
from armtrim_cli.reports.templates import fill
from armtrim_elastic import Frame, Scene
from armtrim_elastic.mesh import generate
from armtrim_elastic.obstacles import Shape

MAX_SHOWN_NODES = 2_000_000  # over all the frames; a longer run is thinned


def animation(scene: Scene, frames: Sequence[Frame]) -> str:
    mesh, contact = scene.world.body.mesh, scene.world.contact
    frames = frames[:: 1 + len(frames) * len(mesh.skin) // MAX_SHOWN_NODES]
    skin = np.array([frame.positions[mesh.skin] for frame in frames])
    low, high = skin.min(axis=(0, 1)), skin.max(axis=(0, 1))
    centre, span = (low + high) / 2, float(np.linalg.norm(high - low))
    activations = np.array([frame.activations for frame in frames])
    offsets = np.array([contact.offsets(frame.time_s) for frame in frames])
    data = {
        "times": [frame.time_s for frame in frames],
        "extent": ((high - low) / span).tolist(),
        "nodes": _packed((skin - centre) / span),
        "triangles": np.searchsorted(mesh.skin, mesh.triangles).tolist(),
        "tints": _packed(activations @ scene.muscles.weights[:, mesh.owners]),
        "activations": _packed(activations),
        "segments": scene.segments,
        "obstacles": [
            {**_drawn(x.shape, centre, span), "offsets": (offsets[:, i] / span).round(5).tolist()}
            for i, x in enumerate(contact.obstacles)
        ],
    }
    source = f"Simulated: {len(mesh.elements)} elements, {len(scene.segments)} muscle segments."
    if any(np.isinf(x.shape.half).any() for x in contact.obstacles):
        source += f" The ground's squares are {1e3 * _tile_m(span):g} mm wide."
    source += " Drag to turn, scroll to zoom."
    return fill("animation.html", scene.name, source, data=data)


def _packed(values: Array) -> str:
    """From -1 to 1, in 16 bits."""
    return base64.b64encode(np.round(32767 * values).astype("<i2").tobytes()).decode()


def _tile_m(span: float) -> float:
    return float(f"{span / 12:.0e}")


def _drawn(shape: Shape, centre: Array, span: float) -> dict:
    if ground := bool(np.isinf(shape.half).any()):
        middle = np.round(shape.local(centre)[:2] / _tile_m(span))
        grid = (np.indices((17, 17)).reshape(2, -1).T - 8 + middle) * _tile_m(span)
        local = np.column_stack([grid, np.zeros(len(grid))])
        corners = np.arange(17 * 17).reshape(17, 17)[:-1, :-1]
        faces = corners.reshape(-1, 1) + np.array([0, 17, 18, 1])
    else:
        kind, size = (
            ("ellipsoid", [2 * shape.radius] * 3) if shape.radius else ("box", 2 * shape.half)
        )
        mesh = generate(kind, size, (8, 8, 8))
        local = mesh.nodes[mesh.skin]
        local = local + np.sign(local.round(12)) * shape.half * bool(shape.radius)
        faces = np.searchsorted(mesh.skin, mesh.triangles)
    nodes = (shape.centre + local @ shape.axes - centre) / span
    return {"ground": ground, "nodes": nodes.round(5).tolist(), "faces": faces.tolist()}
