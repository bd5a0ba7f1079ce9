"""Small soft-body scenes for tests."""

import yaml

from armtrim_elastic import load_scene

BLOCK = {
    "shape": "box",
    "size_m": [0.04, 0.04, 0.02],
    "cells": [2, 2, 1],
    "position_m": [0, 0, 0.0109],
    "young_pa": 1e5,
}
GROUND = {"shape": "ground"}
FIBRES = [
    {"name": "long", "path_m": [[-0.02, 0, 0.005], [0.02, 0.01, 0.005]], "segments": 2,
     "reach_m": 0.015},
    {"name": "slant", "path_m": [[0.01, -0.02, 0.002], [0, 0.02, 0.02]], "reach_m": 0.015},
    {"name": "post", "path_m": [[0, 0, 0.002], [0, 0, 0.02]], "reach_m": 0.015},
]  # fmt: skip


def write_scene(folder, body=None, **keys):
    """Write a scene file and return its path. Its body is a block, unless `body` has a mesh."""
    base = {"young_pa": 1e5} if "mesh" in (body or {}) else BLOCK
    content = {"duration_s": 0.1, "body": base | (body or {}), **keys}
    path = folder / "scene.yaml"
    path.write_text(yaml.safe_dump(content, sort_keys=False))
    return path


def scene_of(folder, body=None, **keys):
    return load_scene(write_scene(folder, body, **keys))
