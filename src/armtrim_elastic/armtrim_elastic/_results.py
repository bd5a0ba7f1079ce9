"""What is kept of a run."""

import csv
import io
from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from armtrim_elastic._inverse import Frame
from armtrim_elastic._scene import Scene

FORMAT = 1


def activations_csv(scene: Scene, frames: Sequence[Frame]) -> str:
    text = io.StringIO()
    rows = ([f"{frame.time_s:.9g}", *frame.activations.tolist()] for frame in frames)
    csv.writer(text, lineterminator="\n").writerows([["time", *scene.segments], *rows])
    return text.getvalue()


def frames_npz(scene: Scene, frames: Sequence[Frame]) -> bytes:
    content = io.BytesIO()
    arrays = {key: np.array([vars(frame)[key] for frame in frames]) for key in vars(frames[0])}
    np.savez(content, format=FORMAT, elements=scene._world.body.mesh.elements, **arrays)  # type: ignore[arg-type]
    return content.getvalue()


def summary(scene: Scene, frames: Sequence[Frame]) -> dict:
    body, obstacles = scene._world.body, scene._world.contact.obstacles
    positions = np.array([frame.positions for frame in frames])
    centres = np.average(positions, axis=1, weights=body.masses)
    length = np.ptp(body.mesh.nodes, axis=0).max()
    arms = positions - centres[:, None]
    turns = map(Rotation.align_vectors, arms[1:], arms[:-1], [body.masses] * (len(arms) - 1))
    forces = np.linalg.norm([frame.contact_forces for frame in frames[1:]], axis=2).max(axis=0)
    return {
        "steps": len(frames) - 1,
        "elements": len(body.volumes),
        "segments": len(scene.segments),
        "travel_m": (centres[-1] - centres[0]).tolist(),
        "travel_lengths": float(np.linalg.norm(centres[-1] - centres[0]) / length),
        "rise_m": float((centres[:, 2] - centres[0, 2]).max()),
        "turn_rad": float(sum(turn[0].as_rotvec()[2] for turn in turns)),
        "least_volume": float(min((body.mesh.volumes(x) / body.volumes).min() for x in positions)),
        "peak_force_n": {x.name: float(force) for x, force in zip(obstacles, forces, strict=True)},
        "unconverged_frames": sum(not frame.converged for frame in frames),
    }
